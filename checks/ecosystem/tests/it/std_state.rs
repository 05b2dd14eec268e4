//! What `std` and libc keep for each thread belongs to the goroutine.

use crate::support::{OnDrop, eventually, is_fast, isolated, run_on, scaled};
use crate::{crowd, wait};
use std::backtrace::Backtrace;
use std::cell::RefCell;
use std::hint::black_box;
use std::io::{self, Write};
use std::panic::resume_unwind;
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{mem, thread};

thread_local! {
    static SHARED: Rc<RefCell<usize>> = Rc::default();
}

#[test]
fn a_thread_local_that_is_borrowed_or_cloned_across_a_wait_is_seen_by_nobody_else() {
    crowd(scaled(500, 50), |id| {
        let own = SHARED.with(Rc::clone);
        let mut borrowed = own.borrow_mut();
        *borrowed = id;
        for _ in 0..10 {
            wait();
            assert_eq!((*borrowed, Rc::strong_count(&own)), (id, 2));
            assert!(SHARED.with(|shared| Rc::ptr_eq(shared, &own)));
        }
    });
}

#[test]
fn errno_is_the_goroutines_own_after_a_wait_that_moved_it() {
    // SAFETY: no preconditions.
    let thread_id = || unsafe { libc::syscall(libc::SYS_gettid) };
    let (count, moves) = (scaled(200, 20), AtomicUsize::new(0));
    crowd(count, |id| {
        let (path, errno) = [("/no/such", libc::ENOENT), ("/dev/null/x", libc::ENOTDIR)][id % 2];
        // On the portable backend a goroutine never moves.
        let is_shown = || !is_fast() || moves.load(Ordering::Relaxed) >= count;
        for _ in (0..).take_while(|&round| round < 10 || !is_shown()) {
            let before = thread_id();
            std::fs::File::open(path).unwrap_err();
            wait();
            assert_eq!(io::Error::last_os_error().raw_os_error(), Some(errno));
            moves.fetch_add((thread_id() != before).into(), Ordering::Relaxed);
        }
    });
}

#[test]
fn the_lock_on_stdout_excludes_others_across_a_wait() {
    let ended = isolated(|| {
        crowd(50, |id| {
            let mut out = io::stdout().lock();
            write!(out, "<{id}").unwrap();
            wait();
            // The lock is re-entrant for its owner, wherever that now runs.
            print!(" {id}");
            wait();
            writeln!(out, " {id}>").unwrap();
        });
    });
    for id in 0..50 {
        let line = format!("<{id} {id} {id}>\n");
        assert!(ended.stdout.contains(&line), "{}", ended.stdout);
    }
}

#[test]
fn a_destructor_that_waits_while_unwinding_leaves_bystanders_alone() {
    run_on(1, || {
        let (lock, (tell, told)) = (Mutex::new(()), gmp::chan::bounded(0));
        let guard = lock.lock().unwrap();
        let unwinder = gmp::go(move || {
            let report = move |_| tell.send(thread::panicking()).unwrap();
            let _waits = OnDrop::new(|| (0..2).for_each(report));
            resume_unwind(Box::new(()));
        });
        assert!(told.recv().unwrap());
        assert!(!thread::panicking());
        drop(guard);
        assert!(told.recv().unwrap());
        assert!(unwinder.join().is_err() && !lock.is_poisoned());
    });
}

#[test]
fn a_joined_child_sees_neither_its_parents_borrow_nor_its_unwinding() {
    let look = || {
        let is_borrowed = SHARED.with(|shared| shared.try_borrow_mut().is_err());
        (is_borrowed, thread::panicking())
    };
    static SEEN: Mutex<Vec<(bool, bool)>> = Mutex::new(Vec::new());
    let note = move || {
        let both = [look(), gmp::go(look).join().unwrap()];
        SEEN.lock().unwrap().extend(both);
    };
    let parent = || {
        let shared = SHARED.with(Rc::clone);
        let _borrow = shared.borrow_mut();
        note();
        let _joins = OnDrop::new(note);
        resume_unwind(Box::new(()));
    };
    run_on(1, || {
        gmp::scope(|scope| scope.go(parent).join().unwrap_err())
    });
    let child = (false, false);
    let expected = [(true, false), child, (true, true), child];
    assert_eq!(*SEEN.lock().unwrap(), expected);
}

#[test]
fn a_thread_locals_destructor_may_call_gmp() {
    static FINISHED: AtomicUsize = AtomicUsize::new(0);
    fn call_gmp() {
        let (sender, receiver) = gmp::chan::bounded(0);
        let child = gmp::go(move || sender.send(1).unwrap());
        let one = receiver.recv().unwrap();
        child.join().unwrap();
        wait();
        gmp::current().ready();
        gmp::park();
        let two = gmp::scope(|scope| scope.go(|| one + 1).join().unwrap());
        assert_eq!(gmp::blocking(|| gmp::run(|| two)), 2);
        FINISHED.fetch_add(1, Ordering::Relaxed);
    }
    thread_local!(static CALLER: OnDrop = OnDrop::new(call_gmp));
    isolated(|| {
        thread::spawn(|| CALLER.with(|_| wait())).join().unwrap();
        assert_eq!(FINISHED.load(Ordering::Relaxed), 1);
        // A goroutine that ends with its thread locked has its thread-locals dropped at once.
        crowd(8, |_| CALLER.with(|_| mem::forget(gmp::lock_os_thread())));
        eventually(|| FINISHED.load(Ordering::Relaxed) == 9);
    });
}

#[test]
fn a_backtrace_shows_the_goroutines_frames_and_ends_cleanly() {
    #[inline(never)]
    fn inner_frame() -> Backtrace {
        wait();
        black_box(Backtrace::force_capture())
    }
    #[inline(never)]
    fn outer_frame() -> Backtrace {
        black_box(inner_frame())
    }
    let text = run_on(2, || gmp::go(outer_frame).join().unwrap()).to_string();
    let position = |name| text.find(name).unwrap_or_else(|| panic!("{text}"));
    assert!(position("inner_frame") < position("outer_frame"));
    assert!(position("outer_frame") < position("gmp_context"));
    // Neither the worker's frames nor garbage follow. A stand-in thread ends in libc, unnamed.
    assert!(
        !text.contains("gmp_proc::") && text.lines().count() < 100,
        "{text}"
    );
    assert!(!is_fast() || !text.contains("<unknown>"), "{text}");
}
