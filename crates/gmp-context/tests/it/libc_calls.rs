//! libc takes a context for a thread.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::{mem, ptr, thread};

use gmp_context::{adopt_thread, prepare_thread};

use crate::support::{Task, finish, in_child, in_context, isolated, pause, racing, scaled, this};

/// A pthread mutex that is never freed.
#[derive(Clone, Copy)]
struct CMutex(usize);

impl CMutex {
    fn new(
        configure: unsafe extern "C" fn(*mut libc::pthread_mutexattr_t, i32) -> i32,
        value: i32,
    ) -> Self {
        // SAFETY: each object is initialised before it is used.
        unsafe {
            let (mutex, mut attributes) = (Box::into_raw(Box::new(mem::zeroed())), mem::zeroed());
            libc::pthread_mutexattr_init(&mut attributes);
            assert_eq!(configure(&mut attributes, value), 0);
            assert_eq!(libc::pthread_mutex_init(mutex, &attributes), 0);
            Self(mutex.expose_provenance())
        }
    }

    fn call(self, function: unsafe extern "C" fn(*mut libc::pthread_mutex_t) -> i32) -> i32 {
        // SAFETY: the mutex is valid, and of a kind that checks its owner.
        unsafe { function(ptr::with_exposed_provenance_mut(self.0)) }
    }
}

fn adopted<T>(f: impl FnOnce() -> T) -> T {
    // SAFETY: we run in `this()`, and the tests do not pause in `f`.
    unsafe { adopt_thread(this(), true) };
    let result = f();
    // SAFETY: as above.
    unsafe { adopt_thread(this(), false) };
    result
}

#[test]
fn a_mutex_that_knows_its_owner_belongs_to_the_context() {
    let kinds = [
        CMutex::new(
            libc::pthread_mutexattr_settype,
            libc::PTHREAD_MUTEX_RECURSIVE,
        ),
        CMutex::new(
            libc::pthread_mutexattr_settype,
            libc::PTHREAD_MUTEX_ERRORCHECK,
        ),
        CMutex::new(
            libc::pthread_mutexattr_setrobust,
            libc::PTHREAD_MUTEX_ROBUST,
        ),
    ];
    for mutex in kinds {
        let holder = Task::new(move || {
            assert_eq!(mutex.call(libc::pthread_mutex_lock), 0);
            pause();
            adopted(|| ());
            assert_eq!(mutex.call(libc::pthread_mutex_unlock), 0);
        });
        holder.step();
        assert_eq!(mutex.call(libc::pthread_mutex_trylock), libc::EBUSY);
        in_context(move || assert_eq!(mutex.call(libc::pthread_mutex_trylock), libc::EBUSY));
        thread::spawn(move || finish(&[holder])).join().unwrap();
        assert_eq!(
            (
                mutex.call(libc::pthread_mutex_trylock),
                mutex.call(libc::pthread_mutex_unlock)
            ),
            (0, 0)
        );
    }
}

#[test]
fn an_adopted_thread_has_affinity_and_priority_inheritance() {
    let mutex = CMutex::new(
        libc::pthread_mutexattr_setprotocol,
        libc::PTHREAD_PRIO_INHERIT,
    );
    in_context(move || {
        adopted(|| {
            // SAFETY: the set is valid for its size, and the first word of a mutex is its futex.
            let has_waiter = unsafe {
                let mut set: libc::cpu_set_t = mem::zeroed();
                assert_eq!(
                    libc::pthread_getaffinity_np(libc::pthread_self(), size_of_val(&set), &mut set),
                    0
                );
                assert_eq!(
                    libc::pthread_setaffinity_np(libc::pthread_self(), size_of_val(&set), &set),
                    0
                );
                || ptr::with_exposed_provenance::<i32>(mutex.0).read_volatile() < 0
            };
            assert_eq!(mutex.call(libc::pthread_mutex_lock), 0);
            let waiter = thread::spawn(move || {
                (
                    mutex.call(libc::pthread_mutex_lock),
                    mutex.call(libc::pthread_mutex_unlock),
                )
            });
            while !has_waiter() {
                thread::yield_now();
            }
            assert_eq!(mutex.call(libc::pthread_mutex_unlock), 0);
            assert_eq!(waiter.join().unwrap(), (0, 0));
        });
    });
}

#[test]
fn a_context_signals_and_names_itself() {
    static CAUGHT: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: libc::c_int) {
        CAUGHT.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler is valid, the buffer is large enough, and the process is this test's.
    let body = || unsafe {
        libc::signal(libc::SIGUSR1, count as *const () as usize);
        assert_eq!(
            (
                libc::raise(libc::SIGUSR1),
                libc::pthread_kill(libc::pthread_self(), libc::SIGUSR1)
            ),
            (0, 0)
        );
        assert_eq!(CAUGHT.load(Relaxed), 2);
        let mut name = [0u8; 16];
        assert_eq!(
            libc::pthread_setname_np(libc::pthread_self(), c"renamed".as_ptr()),
            0
        );
        assert_eq!(
            libc::pthread_getname_np(libc::pthread_self(), name.as_mut_ptr().cast(), name.len()),
            0
        );
        assert!(name.starts_with(b"renamed\0"));
    };
    isolated(|| in_context(body));
}

#[test]
fn abort_in_a_context_ends_the_process() {
    let (status, _) = in_child(&[], || in_context(|| std::process::abort()));
    assert_eq!(status.signal(), Some(libc::SIGABRT));
}

#[test]
fn a_context_knows_the_cpu_that_it_is_on() {
    // SAFETY: the sets are valid for their size, and the process is this test's.
    let body = || unsafe {
        let mut allowed: libc::cpu_set_t = mem::zeroed();
        assert_eq!(
            libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed),
            0
        );
        for cpu in (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &allowed)) {
            let mut one = mem::zeroed();
            libc::CPU_SET(cpu, &mut one);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&one), &one), 0);
            assert_eq!(libc::sched_getcpu(), cpu as i32);
        }
    };
    isolated(|| in_context(body));
}

#[test]
fn even_a_tiny_stack_is_described_to_stacker() {
    static LEFT: AtomicUsize = AtomicUsize::new(0);
    // The fast backend gives at least 32 KiB, and the rest of the pages that it starts with.
    finish(&[Task::with_stack(8 << 10, || {
        LEFT.store(stacker::remaining_stack().unwrap(), Relaxed)
    })]);
    assert!(
        (4 << 10..scaled(44 << 10, 256 << 10)).contains(&LEFT.load(Relaxed)),
        "{LEFT:?}"
    );
}

fn set_ids() {
    // SAFETY: they set the ids to what they are.
    unsafe {
        assert_eq!(libc::setuid(libc::getuid()), 0);
        assert_eq!(libc::setegid(libc::getegid()), 0);
    }
}

#[test]
fn setuid_returns_while_other_threads_are_in_contexts() {
    isolated(|| {
        let parked = Task::many(scaled(100_000, 100), |_| pause());
        let barrier = Arc::new(Barrier::new(3));
        let inside = |adopt: bool| {
            let barrier = barrier.clone();
            let stay = move || (0..2).for_each(|_| _ = barrier.wait());
            thread::spawn(move || {
                let _prepared = adopt.then(|| prepare_thread().unwrap());
                in_context(move || if adopt { adopted(stay) } else { stay() });
            })
        };
        let threads = [inside(false), inside(true)];
        barrier.wait();
        set_ids();
        in_context(set_ids);
        in_context(|| adopted(set_ids));
        barrier.wait();
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        finish(&parked[..10]);
    });
}

/// Makes, runs and retires a few contexts.
fn churn() {
    finish(&Task::many(8, |number| {
        pause();
        assert_eq!(number.to_string().len(), 1);
    }));
}

#[test]
fn setuid_races_with_creation_switching_and_retirement() {
    isolated(|| racing(churn, || in_context(|| (0..100).for_each(|_| set_ids()))));
}

#[test]
fn fork_races_with_creation_and_retirement() {
    thread_local!(static MINE: std::cell::Cell<i32> = const { std::cell::Cell::new(0) });
    fn fork_and_wait() {
        MINE.set(17);
        // SAFETY: the child makes only calls that glibc keeps working after a fork.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::free(std::hint::black_box(libc::malloc(100)));
                // It walks the list of threads, under the lock that a creator may have held.
                libc::_exit(MINE.get() + libc::setuid(libc::getuid()));
            }
            let mut status = 0;
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
            assert_eq!(std::process::ExitStatus::from_raw(status).code(), Some(17));
        }
    }
    isolated(|| {
        racing(churn, || {
            for _ in 0..50 {
                fork_and_wait();
                in_context(fork_and_wait);
            }
        });
    });
}

#[test]
fn a_context_starts_programs_and_threads() {
    in_context(|| {
        assert_eq!(
            Command::new("sh")
                .args(["-c", "echo hello"])
                .output()
                .unwrap()
                .stdout,
            b"hello\n"
        );
        assert_ne!(
            thread::spawn(|| thread::current().id()).join().unwrap(),
            thread::current().id()
        );
    });
}

/// Made twice, this `setuid` would also set the real id, since the first makes the thread root.
/// Without root's rights the ids are all the user's own, and only their agreement is shown.
#[test]
fn setuid_in_a_context_takes_effect_once_on_every_thread() {
    isolated(|| {
        // SAFETY: no preconditions, and the process is this test's.
        let (user, saved) = unsafe {
            let saved = libc::geteuid();
            let user = if saved == 0 { 65534 } else { saved };
            assert_eq!(libc::setresuid(user, user, saved), 0);
            (user, saved)
        };
        let ids = || {
            let [mut real, mut effective, mut saved] = [0; 3];
            // SAFETY: each is written.
            unsafe { libc::getresuid(&mut real, &mut effective, &mut saved) };
            [real, effective, saved]
        };
        let barrier = Arc::new(Barrier::new(2));
        let other = barrier.clone();
        let check = move |barrier: &Barrier| {
            barrier.wait();
            assert_eq!(ids(), [user, saved, saved]);
        };
        let bystander = thread::spawn(move || {
            in_context(move || {
                other.wait();
                check(&other);
            });
        });
        in_context(move || {
            barrier.wait();
            // SAFETY: as above.
            let status = unsafe { libc::setuid(saved) };
            check(&barrier);
            assert_eq!(status, 0);
        });
        bystander.join().unwrap();
    });
}
