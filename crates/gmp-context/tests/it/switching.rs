//! Switching, claiming and visiting.

use std::backtrace::Backtrace;
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::{env, hint, io, panic, thread};

use gmp_context::{backend, prepare_thread, switch};

use crate::support::{
    STACK, Task, dive, finish, in_child, in_context, is_fast, pause, scaled, this,
};

#[test]
fn the_expected_backend_runs() {
    let has_fast = cfg!(all(
        target_os = "linux",
        target_env = "gnu",
        not(target_feature = "crt-static")
    ));
    let usual = if has_fast && env::var("GMP_BACKEND").unwrap_or_default().is_empty() {
        "fast"
    } else {
        "threads"
    };
    let choice = backend().unwrap();
    let expected = env::var("GMP_EXPECT_BACKEND").unwrap_or(usual.into());
    assert_eq!(choice.kind.to_string(), expected, "{}", choice.why);
    println!("backend: {} ({})", choice.kind, choice.why);
}

#[test]
fn a_malformed_backend_setting_is_an_error_that_names_it() {
    let (status, stderr) = in_child(&[("GMP_BACKEND", "fibres")], || {
        eprintln!("{}", backend().unwrap_err())
    });
    assert!(
        status.success() && stderr.contains("GMP_BACKEND=\"fibres\""),
        "{stderr}"
    );
}

#[test]
fn thread_locals_and_errno_follow_contexts_that_switch_and_migrate() {
    thread_local!(static MINE: RefCell<usize> = const { RefCell::new(usize::MAX) });
    static TASKS: OnceLock<Vec<Task>> = OnceLock::new();
    const ROUNDS: usize = 20;

    let tasks = TASKS.get_or_init(|| {
        Task::many(scaled(2000, 50), |number| {
            let (id, mut random) = (
                thread::current().id(),
                fastrand::Rng::with_seed(number as u64),
            );
            let errno = [libc::EBADF, libc::ENOENT][number % 2];
            MINE.with_borrow_mut(|mine| {
                assert_eq!(std::mem::replace(mine, number), usize::MAX);
                for _ in 0..ROUNDS {
                    let other = *random.choice(TASKS.get().unwrap()).unwrap();
                    let other = other.try_claim().filter(|_| !other.is_done());
                    // SAFETY: both calls merely fail, and we run in `this()`.
                    unsafe {
                        let _ = if errno == libc::EBADF {
                            libc::close(-1)
                        } else {
                            libc::chdir(c"".as_ptr())
                        };
                        other.map_or_else(pause, |other| switch(this(), other));
                    }
                    assert_eq!(io::Error::last_os_error().raw_os_error(), Some(errno));
                    assert_eq!(
                        (*hint::black_box(&*mine), thread::current().id()),
                        (number, id)
                    );
                }
            });
            assert_eq!(MINE.take(), number);
        })
    });
    let work = || {
        let _prepared = prepare_thread().unwrap();
        while !tasks.iter().all(|task| task.is_done()) {
            for task in tasks {
                task.try_claim()
                    .filter(|_| !task.is_done())
                    .into_iter()
                    .for_each(|claimed| claimed.enter());
            }
        }
        assert_eq!(MINE.take(), usize::MAX, "the thread has its own again");
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
    finish(tasks);
}

#[test]
fn a_context_cannot_be_claimed_while_it_runs_or_is_claimed() {
    let task = Task::new(|| assert!(Task(this()).try_claim().is_none()));
    let claimed = task.claim();
    assert!(task.try_claim().is_none() && !claimed.has_started());
    assert_eq!(claimed.thread_id().is_none(), is_fast());
    drop(claimed);
    finish(&[task]);
}

#[test]
fn leaving_returns_to_the_innermost_enter() {
    let order = Arc::new(Mutex::new(String::new()));
    let note = |order: &Mutex<String>, letter| order.lock().unwrap().push(letter);
    let (in_last, in_outer) = (order.clone(), order.clone());
    let last = Task::new(move || note(&in_last, 'a'));
    // SAFETY: we run in `this()`.
    let first = Task::new(move || unsafe { switch(this(), last.claim()) });
    let outer = Task::new(move || {
        first.step();
        note(&in_outer, 'b');
    });
    outer.step();
    note(&order, 'c');
    assert_eq!(*order.lock().unwrap(), "abc");
    finish(&[first, last, outer]);
}

#[test]
fn a_context_that_pauses_while_it_unwinds_is_the_only_one_panicking() {
    struct Pauses;
    impl Drop for Pauses {
        fn drop(&mut self) {
            pause();
            assert!(thread::panicking());
        }
    }
    let task = Task::new(|| {
        let unwind = || {
            let _pauses = Pauses;
            panic::resume_unwind(Box::new(()));
        };
        assert!(panic::catch_unwind(unwind).is_err());
    });
    task.step();
    assert!(!thread::panicking());
    in_context(|| assert!(!thread::panicking()));
    thread::spawn(move || finish(&[task])).join().unwrap();
}

#[inline(never)]
fn a_frame_to_find() {
    pause();
    hint::black_box(());
}

#[inline(never)]
fn the_visitors_frame(task: Task) -> String {
    let mut trace = String::new();
    assert!(
        task.claim()
            .visit(&mut || trace = Backtrace::force_capture().to_string())
    );
    hint::black_box(trace)
}

#[test]
fn a_backtrace_shows_the_contexts_frames_and_no_others() {
    let task = Task::new(a_frame_to_find);
    assert!(
        !task.claim().visit(&mut || unreachable!()),
        "it has not started"
    );
    task.step();
    let check = move || {
        let trace = the_visitors_frame(task);
        assert!(trace.contains("a_frame_to_find"), "{trace}");
        let visitors = trace
            .lines()
            .filter(|line| line.trim_end().ends_with("the_visitors_frame"));
        assert_eq!(visitors.count(), 0, "{trace}");
    };
    check();
    in_context(check);
    finish(&[task]);
}

#[test]
fn a_visit_runs_on_the_contexts_tls_and_its_panic_reaches_the_visitor() {
    thread_local!(static MINE: Cell<u8> = const { Cell::new(0) });
    let task = Task::new(|| {
        MINE.set(7);
        pause();
        assert!(!thread::panicking());
    });
    task.step();
    let visit = || {
        task.claim()
            .visit(&mut || panic::resume_unwind(Box::new(MINE.get())))
    };
    let payload = panic::catch_unwind(panic::AssertUnwindSafe(visit)).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&7u8));
    finish(&[task]);
}

#[test]
fn a_context_near_its_limit_is_not_visited() {
    let task = Task::with_stack(STACK, || {
        fn descend() {
            if stacker::remaining_stack().unwrap() < 24 << 10 {
                pause()
            } else {
                dive(0, &mut descend)
            }
        }
        descend();
    });
    task.step();
    assert!(!task.claim().visit(&mut || unreachable!()));
    finish(&[task]);
}

#[test]
fn trimming_keeps_every_live_frame() {
    static CHECKED: AtomicUsize = AtomicUsize::new(0);
    /// Pauses with frames of many depths, so that their end falls everywhere in a page.
    #[inline(never)]
    fn nest(depth: usize) {
        let frame = hint::black_box([depth; 3]);
        pause();
        if depth > 0 {
            nest(depth - 1);
        }
        assert_eq!(*hint::black_box(&frame), [depth; 3]);
        CHECKED.fetch_add(1, Relaxed);
    }
    let task = Task::new(|| nest(299));
    while !task.is_done() {
        task.claim().trim();
        task.step();
    }
    finish(&[task]);
    assert_eq!(CHECKED.load(Relaxed), 300);
}

#[test]
fn a_context_that_stacker_moved_to_another_stack_is_neither_trimmed_nor_visited() {
    let task = Task::new(|| {
        let mut before = [9u8; 20_000];
        hint::black_box(&mut before);
        stacker::grow(STACK, pause);
        assert!(before.iter().all(|&byte| byte == 9));
    });
    task.step();
    task.claim().trim();
    assert!(!task.claim().visit(&mut || unreachable!()));
    finish(&[task]);
}
