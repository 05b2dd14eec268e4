//! `gmp::sync`.

use crate::support::{HANG, eventually, jam, limited, runtime, scaled, single_thread};
use crate::waiting::{complaint, on_one_and_two_procs, start, until_it_waits};
use gmp::context::{Context, Error};
use gmp::sync::{Condvar, ErrGroup, Mutex, Once, OnceState, RwLock, Semaphore, WaitGroup};
use gmp::sync::{MutexGuard, RwLockUpgradableReadGuard, RwLockWriteGuard};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

const BRIEF: Duration = Duration::from_micros(200);

/// Runs `task` on `count` goroutines and threads, and waits for them.
fn crowd<S: Send + Sync + 'static>(count: usize, shared: S, task: fn(usize, &S)) -> S {
    let shared = Arc::new(shared);
    let members: Vec<_> = (vec![shared.clone(); count].into_iter().enumerate())
        .map(|(id, shared)| start(id, move || task(id, &shared)))
        .collect();
    members.into_iter().for_each(|join| join());
    Arc::into_inner(shared).unwrap()
}

#[test]
fn a_mutex_excludes_goroutines_and_threads_across_waits() {
    on_one_and_two_procs(|| {
        let total = crowd(8, Mutex::new(0), |id, total| {
            for round in 0..1000 {
                let mut total = match id % 3 {
                    0 => std::iter::repeat_with(|| total.try_lock_for(BRIEF))
                        .flatten()
                        .next()
                        .unwrap(),
                    _ => total.lock(),
                };
                let seen = *total;
                if round % 16 == 0 {
                    gmp::yield_now();
                }
                *total = seen + 1;
            }
        });
        assert_eq!(total.into_inner(), 8000);
    });
}

#[test]
fn a_waiter_overtakes_a_goroutine_that_relocks_in_a_tight_loop() {
    const SECTION: Duration = Duration::from_micros(100);
    limited(|| {
        for procs in [1, 2] {
            // Each section lasts at least `SECTION`, so their number bounds the wait without a clock.
            let sections = Arc::new(Mutex::new((0, false)));
            let (runtime, shared) = (runtime(procs), sections.clone());
            let mut guard = sections.lock();
            let waiter = until_it_waits(&runtime, move || shared.lock().1 = true);
            runtime.run(|| {
                while !guard.1 {
                    guard.0 += 1;
                    let start = Instant::now();
                    while start.elapsed() < SECTION {}
                    drop(guard);
                    guard = sections.lock();
                }
                assert!(guard.0 <= 10, "it waited for {} sections", guard.0);
            });
            waiter.join().unwrap();
        }
    });
}

#[test]
fn a_waiter_is_not_passed_over_for_long_when_quick_sections_turn_slow() {
    static MUTEX: Mutex<()> = Mutex::new(());
    /// `None` if the quick sections were slow enough for a hand-over.
    fn slow_sections() -> Option<usize> {
        let (runtime, mut guard) = (single_thread(), MUTEX.try_lock());
        let waiter = until_it_waits(&runtime, || drop(MUTEX.lock()));
        let release = jam(&runtime);
        for _ in 0..65 {
            drop(guard);
            guard = MUTEX.try_lock();
        }
        release.set();
        let mut sections = 0;
        while guard.is_some() {
            sections += 1;
            gmp::sleep(5 * BRIEF);
            // The waiter has a turn during each section, and none between two.
            runtime.run(|| ());
            let release = jam(&runtime);
            drop(guard);
            guard = MUTEX.try_lock();
            release.set();
        }
        waiter.join().unwrap();
        (sections > 0).then_some(sections)
    }
    limited(|| {
        let sections = std::iter::repeat_with(slow_sections)
            .flatten()
            .next()
            .unwrap();
        assert!(sections <= 2, "it waited for {sections} slow sections");
    });
}

#[test]
fn timed_locks_give_up_and_leave_the_lock_usable() {
    on_one_and_two_procs(|| {
        let (mutex, lock) = (Mutex::new(()), RwLock::new(()));
        let (held, start) = (mutex.lock(), Instant::now());
        assert!(mutex.try_lock_for(BRIEF).is_none() && start.elapsed() >= BRIEF);
        drop(held);
        assert!(mutex.try_lock_for(Duration::MAX).is_some());

        let reading = lock.read();
        assert!(lock.try_write_for(BRIEF).is_none() && lock.try_write().is_none());
        assert!(lock.try_read().is_some());
        drop(reading);
        let writing = lock.write();
        assert!(lock.try_read_for(BRIEF).is_none());
        drop(writing);
        assert!(!lock.is_locked());
    });
}

#[test]
fn a_writer_gets_in_although_readers_always_overlap() {
    on_one_and_two_procs(|| {
        crowd(
            7,
            (RwLock::new(false), AtomicUsize::new(0)),
            |id, (written, reads)| {
                if id == 0 {
                    eventually(|| reads.load(SeqCst) > 20);
                    return *written.write() = true;
                }
                while let guard = written.read()
                    && !*guard
                {
                    reads.fetch_add(1, SeqCst);
                    gmp::sleep(BRIEF * id as u32);
                }
            },
        );
    });
}

#[test]
fn readers_never_see_half_a_write() {
    on_one_and_two_procs(|| {
        let pair = crowd(6, RwLock::new((0, 0)), |id, pair| {
            for _ in 0..200 {
                let mut writing = match id % 3 {
                    0 => RwLockUpgradableReadGuard::upgrade(pair.upgradable_read()),
                    _ => pair.write(),
                };
                writing.0 += 1;
                gmp::yield_now();
                writing.1 += 1;
                let written = *writing;
                assert_eq!(*RwLockWriteGuard::downgrade(writing), written);
                let reading = pair.read();
                gmp::yield_now();
                assert_eq!(pair.read_recursive().0, reading.1);
            }
        });
        assert_eq!(pair.into_inner(), (1200, 1200));
    });
}

#[test]
fn a_condvar_passes_a_turn_round_and_times_out() {
    on_one_and_two_procs(|| {
        let (turn, changed) = crowd(4, (Mutex::new(0), Condvar::new()), |id, (turn, changed)| {
            for _ in 0..100 {
                let mut turn = turn.lock();
                changed.wait_while(&mut turn, |turn| *turn % 4 != id);
                *turn += 1;
                changed.notify_all();
            }
        });
        let mut turn = turn.lock();
        assert!(changed.wait_for(&mut turn, BRIEF).timed_out());
        assert!(
            !changed
                .wait_while_for(&mut turn, |turn| *turn != 400, HANG)
                .timed_out()
        );
        assert_eq!((changed.notify_one(), changed.notify_all()), (false, 0));
    });
}

#[test]
fn once_runs_one_closure_and_holds_the_others_until_it_is_done() {
    on_one_and_two_procs(|| {
        crowd(6, (Once::new(), AtomicUsize::new(0)), |_, (once, runs)| {
            once.call_once(|| {
                gmp::sleep(BRIEF * 10);
                runs.fetch_add(1, SeqCst);
            });
            assert_eq!(runs.load(SeqCst), 1);
        });
    });
    static ONCE: Once = Once::new();
    complaint(|| ONCE.call_once(|| panic!("first")));
    assert!(complaint(|| ONCE.call_once(|| ())).contains("poisoned"));
    ONCE.call_once_force(|state| assert!(state.poisoned()));
    assert_eq!(ONCE.state(), OnceState::Done);
}

#[test]
fn a_semaphore_admits_no_more_than_its_permits() {
    on_one_and_two_procs(|| {
        let (semaphore, _) = crowd(
            8,
            (Semaphore::new(3), AtomicUsize::new(0)),
            |_, (gate, inside)| {
                for _ in 0..50 {
                    let _permit = gate.acquire();
                    assert!(inside.fetch_add(1, SeqCst) < 3);
                    gmp::yield_now();
                    inside.fetch_sub(1, SeqCst);
                }
            },
        );
        let all = [(); 3].map(|()| semaphore.try_acquire().unwrap());
        assert!(semaphore.try_acquire_for(BRIEF).is_none());
        drop(all);
        assert_eq!(semaphore.available_permits(), 3);
    });
}

#[test]
fn a_wait_group_may_be_freed_or_used_again_the_moment_that_it_wakes() {
    on_one_and_two_procs(|| {
        let (reused, finished) = (WaitGroup::new(), Arc::new(AtomicUsize::new(0)));
        for round in 1..=scaled(5000, 300) {
            let group = if round % 2 == 0 {
                WaitGroup::new()
            } else {
                reused.clone()
            };
            for finished in [finished.clone(), finished.clone()] {
                group.go(move || _ = finished.fetch_add(1, SeqCst));
            }
            group.wait();
            drop(group);
            assert_eq!(finished.load(SeqCst), 2 * round);
        }
    });
}

#[test]
fn a_scope_may_be_freed_the_moment_that_its_owner_wakes() {
    #[inline(never)]
    fn run_scope() {
        let finished = AtomicUsize::new(0);
        gmp::scope(|scope| (0..2).for_each(|_| _ = scope.go(|| finished.fetch_add(1, SeqCst))));
        assert_eq!(finished.into_inner(), 2);
    }
    /// Covers the stack where the scope was. A late write shows, and a late read finds no waker.
    #[inline(never)]
    fn reuse_its_memory() {
        let mut canary = [0xA5_u8; 2048];
        std::hint::black_box(&mut canary);
        gmp::yield_now();
        assert!(*std::hint::black_box(&canary) == [0xA5; 2048]);
    }
    on_one_and_two_procs(|| {
        for owner in 0..scaled(100, 10) {
            start(owner, || {
                for _ in 0..50 {
                    run_scope();
                    reuse_its_memory();
                }
                // The owner's stack and waker go too.
                run_scope();
            })();
        }
    });
}

#[test]
fn a_wait_group_counts_a_panic_as_done_and_refuses_one_done_too_many() {
    limited(|| {
        let group = WaitGroup::new();
        group.go(|| panic!("a member fails"));
        group.add(1);
        group.clone().done();
        group.wait();
        assert!(complaint(|| group.done()).contains("negative `WaitGroup` counter"));
        assert!(complaint(|| group.add(usize::MAX)).contains("overflowed"));
        group.wait();
    });
}

#[test]
fn the_goroutines_of_a_dropped_runtime_get_no_lock_or_permit() {
    static MUTEX: Mutex<()> = Mutex::new(());
    static LOCKS: [RwLock<()>; 2] = [const { RwLock::new(()) }; 2];
    static GATE: Semaphore = Semaphore::new(1);
    static SIGNAL: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
    limited(|| {
        let held = (
            MUTEX.lock(),
            LOCKS[0].read(),
            LOCKS[1].write(),
            GATE.acquire(),
        );
        let doomed = runtime(1);
        let waits: [fn(); 5] = [
            || drop(MUTEX.lock()),
            || drop(LOCKS[0].write()),
            || drop(LOCKS[1].read()),
            || drop(GATE.acquire()),
            || SIGNAL.1.wait(&mut SIGNAL.0.lock()),
        ];
        waits
            .into_iter()
            .for_each(|wait| drop(until_it_waits(&doomed, wait)));
        drop(doomed);
        let survivor = runtime(1);
        let heir = until_it_waits(&survivor, || drop(MUTEX.lock()));
        drop(held);
        heir.join().unwrap();
        assert!(LOCKS.iter().all(|lock| lock.try_write().is_some()));
        assert!(GATE.try_acquire().is_some() && !SIGNAL.1.notify_one());
    });
}

#[test]
fn an_err_group_keeps_its_limit_and_its_first_error_cancels_the_rest() {
    on_one_and_two_procs(|| {
        let (group, inside) = (
            ErrGroup::<()>::new().limit(2),
            Arc::new(AtomicUsize::new(0)),
        );
        for inside in vec![inside; 20] {
            group.go(move |_| {
                assert!(inside.fetch_add(1, SeqCst) < 2);
                gmp::sleep(BRIEF);
                inside.fetch_sub(1, SeqCst);
                Ok(())
            });
        }
        let context = group.context().clone();
        assert_eq!(
            (group.wait(), context.err()),
            (Ok(()), Some(Error::Canceled))
        );

        let group = ErrGroup::with_context(&Context::background());
        group.go(|context| context.done().recv().map_err(|_| "second"));
        group.go(|_| Err("first"));
        assert_eq!(group.wait(), Err("first"));
    });
}

#[test]
fn an_err_group_resumes_a_panic_after_the_others_have_stopped() {
    static STOPPED: AtomicBool = AtomicBool::new(false);
    limited(|| {
        let group = ErrGroup::new();
        group.go(|context| {
            context
                .done()
                .recv()
                .map_err(|_| STOPPED.store(true, SeqCst))
        });
        group.go(|_| panic!("a member fails"));
        assert_eq!(complaint(|| group.wait()), "a member fails");
        assert!(STOPPED.load(SeqCst));
        assert!(complaint(|| ErrGroup::<()>::new().limit(0)).contains("must not be zero"));
    });
}

/// `wake` ends the wait of `doomed`, whose runtime is dropped before it can run. `heir` waits behind
/// it in another runtime, and must finish.
fn abandon_once_woken(doomed: fn(), heir: fn(), wake: impl FnOnce()) {
    let (first, second) = (single_thread(), runtime(1));
    until_it_waits(&first, doomed);
    let heir = until_it_waits(&second, heir);
    let release = jam(&first);
    wake();
    drop(first);
    release.set();
    heir.join().unwrap();
}

#[test]
fn a_mutex_passes_over_a_waiter_that_is_abandoned_once_woken() {
    static MUTEX: Mutex<()> = Mutex::new(());
    limited(|| {
        let unlocks: [fn(MutexGuard<'_, ()>); 3] = [
            |guard| drop(guard),
            |guard| MutexGuard::unlock_fair(guard),
            |guard| {
                drop(guard);
                MutexGuard::unlock_fair(MUTEX.lock());
            },
        ];
        for unlock in unlocks {
            let (guard, lock) = (MUTEX.lock(), || drop(MUTEX.lock()));
            abandon_once_woken(lock, lock, || unlock(guard));
            assert!(MUTEX.try_lock().is_some());
        }
    });
}

#[test]
fn a_rwlock_passes_over_a_waiter_that_is_abandoned_once_woken() {
    static LOCK: RwLock<()> = RwLock::new(());
    limited(|| {
        let (read, write): (fn(), fn()) = (|| drop(LOCK.read()), || drop(LOCK.write()));
        for (doomed, heir) in [(read, write), (write, write)] {
            let guard = LOCK.write();
            abandon_once_woken(doomed, heir, || drop(guard));
        }
        for heir in [read, write] {
            let guard = LOCK.read();
            abandon_once_woken(write, heir, || drop(guard));
        }
        assert!(LOCK.try_write().is_some());
    });
}

#[test]
fn a_once_passes_over_a_waiter_that_is_abandoned_once_woken() {
    static ONCE: Once = Once::new();
    limited(|| {
        let (runtime, (finish, finished)) = (runtime(1), gmp::chan::bounded::<()>(0));
        let first = until_it_waits(&runtime, move || ONCE.call_once(|| _ = finished.recv()));
        let call = || ONCE.call_once(|| unreachable!());
        abandon_once_woken(call, call, || {
            drop(finish);
            first.join().unwrap();
        });
    });
}

#[test]
fn a_semaphore_passes_over_a_waiter_that_is_abandoned_once_woken() {
    static GATE: Semaphore = Semaphore::new(0);
    limited(|| {
        let acquire = || drop(GATE.acquire());
        abandon_once_woken(acquire, acquire, || GATE.add_permits(1));
        assert_eq!(GATE.available_permits(), 1);
    });
}

#[test]
fn a_notification_passes_over_a_waiter_that_is_abandoned_once_woken() {
    static SIGNAL: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
    limited(|| {
        let wait = || SIGNAL.1.wait(&mut SIGNAL.0.lock());
        abandon_once_woken(wait, wait, || assert!(SIGNAL.1.notify_one()));
    });
}

#[test]
fn a_drop_at_any_moment_neither_doubles_nor_strands_a_waiters_permit() {
    limited(|| {
        for round in 0..scaled(300, 50) {
            let (doomed, gate) = (runtime(1), Arc::new(Semaphore::new(0)));
            let (own, kept) = (gate.clone(), Arc::new(AtomicUsize::new(0)));
            let count = kept.clone();
            until_it_waits(&doomed, move || {
                std::mem::forget(own.acquire());
                count.fetch_add(1, SeqCst);
            });
            gate.add_permits(1);
            let start = Instant::now();
            while start.elapsed() < BRIEF * (round as u32 % 50) / 50 {}
            drop(doomed);
            // A waiter that had resumed goes on without its runtime.
            eventually(|| gate.available_permits() + kept.load(SeqCst) > 0);
            gmp::sleep(BRIEF);
            assert_eq!(gate.available_permits() + kept.load(SeqCst), 1);
        }
    });
}
