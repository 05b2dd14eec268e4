//! Overflow stops the process with a message, and other faults go where they would have gone.

use std::os::unix::process::ExitStatusExt;
use std::{ptr, thread};

use gmp_context::prepare_thread;

use crate::support::{Task, dive, finish, in_child, in_context, pause, scaled};

/// Checks that `body` dies of an overflow in a context with a stack of 1 MiB.
pub(crate) fn assert_overflows(body: impl FnOnce()) {
    let (status, stderr) = in_child(&[], || {
        let _prepared = prepare_thread().unwrap();
        body();
    });
    let message =
        "the job has overflowed its stack of 1048576 bytes; raise the limit with THE_SETTING";
    assert!(stderr.contains(message), "{status}: {stderr}");
    assert_eq!(status.signal(), Some(libc::SIGABRT));
}

fn recurse() {
    dive(usize::MAX, &mut || ());
}

/// Touches a page that may not be touched.
fn fault() {
    // SAFETY: a fresh mapping; the fault is what the test is after.
    unsafe {
        let page = libc::mmap(
            ptr::null_mut(),
            1,
            libc::PROT_NONE,
            libc::MAP_PRIVATE | libc::MAP_ANON,
            -1,
            0,
        );
        page.cast::<u8>().write_volatile(1);
    }
}

#[test]
fn endless_recursion_is_reported() {
    assert_overflows(|| in_context(recurse));
}

#[test]
fn a_rust_frame_larger_than_the_guard_is_reported() {
    assert_overflows(|| {
        in_context(|| {
            assert_eq!(
                std::hint::black_box(&[std::hint::black_box(1u8); 3 << 20])[0],
                1
            )
        })
    });
}

#[test]
fn overflow_is_reported_after_100_000_others_have_needed_a_guard() {
    assert_overflows(|| {
        let tasks = Task::many(scaled(100_000, 200), |number| {
            pause();
            if number == 5 {
                recurse();
            }
        });
        tasks.iter().for_each(|task| task.step());
        finish(&tasks);
    });
}

#[test]
fn a_plain_threads_overflow_is_still_reported_by_std() {
    let (_, stderr) = in_child(&[], || {
        in_context(|| ());
        thread::Builder::new()
            .name("plain".into())
            .spawn(recurse)
            .unwrap()
            .join()
            .unwrap();
    });
    assert!(
        stderr.contains("thread 'plain'") && stderr.contains("overflowed its stack"),
        "{stderr}"
    );
}

#[test]
fn another_fault_in_a_context_kills_the_process_without_the_message() {
    let (status, stderr) = in_child(&[], || in_context(fault));
    assert!(
        matches!(status.signal(), Some(libc::SIGSEGV | libc::SIGBUS)),
        "{status}"
    );
    assert!(!stderr.contains("overflowed"), "{stderr}");
}

#[test]
fn another_fault_reaches_the_handler_that_was_there_first() {
    extern "C" fn handler(_: libc::c_int) {
        // SAFETY: it may be called in a handler.
        unsafe { libc::_exit(42) };
    }
    let (status, _) = in_child(&[], || {
        for signal in [libc::SIGSEGV, libc::SIGBUS] {
            // SAFETY: the handler is valid.
            unsafe { libc::signal(signal, handler as *const () as usize) };
        }
        in_context(fault);
    });
    assert_eq!(status.code(), Some(42));
}

#[test]
fn thread_guards_may_be_dropped_in_any_order() {
    assert_overflows(|| {
        let (first, second) = (prepare_thread().unwrap(), prepare_thread().unwrap());
        drop(first);
        drop(second);
        in_context(recurse);
    });
}
