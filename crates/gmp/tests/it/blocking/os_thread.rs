//! Goroutines that lock their threads.

use crate::support::linux::{confine_to_one_cpu, status};
use crate::support::{Count, Flag, eventually, failure, limited, limited_on, millis, runtime};
use gmp_sysmon::os::OsThread;
use std::sync::{Barrier, OnceLock};
use std::{mem, thread};

fn wait_in_every_way() {
    gmp::yield_now();
    gmp::sleep(millis(1));
    gmp::go(gmp::yield_now).join().unwrap();
    gmp::blocking(|| thread::sleep(millis(1)));
}

#[test]
fn a_locked_goroutine_keeps_its_thread_to_itself_until_the_last_guard_goes() {
    for procs in [1, 3] {
        limited_on(procs, || {
            let (outer, inner) = (gmp::lock_os_thread(), gmp::lock_os_thread());
            let (own, stop) = (OsThread::current(), Flag::default());
            drop(outer);
            let bystander = || {
                while !stop.is_set() {
                    assert_ne!(OsThread::current(), own);
                    wait_in_every_way();
                }
            };
            gmp::scope(|scope| {
                (0..8).for_each(|_| _ = scope.go(bystander));
                for _ in 0..30 {
                    wait_in_every_way();
                    assert_eq!(OsThread::current(), own);
                }
                stop.set();
            });
            drop(inner);
        });
    }
}

#[test]
fn a_thread_that_was_unlocked_serves_others_again() {
    limited(|| {
        crate::support::single_thread().run(|| {
            drop(gmp::lock_os_thread());
            wait_in_every_way();
            assert_eq!(gmp::stats().threads_started, 1);
        });
    });
}

#[test]
fn locked_goroutines_can_wake_each_other() {
    limited_on(2, || {
        let ((tx, rx), received) = (gmp::chan::bounded(0), Count::default());
        gmp::scope(|scope| {
            for _ in 0..3 {
                scope.go(|| {
                    let _lock = gmp::lock_os_thread();
                    (0..200).for_each(|_| tx.send(()).unwrap());
                });
                scope.go(|| {
                    let _lock = gmp::lock_os_thread();
                    rx.iter().take(200).for_each(|()| _ = received.bump());
                });
            }
        });
        assert_eq!(received.get(), 600);
    });
}

#[test]
fn a_locked_goroutine_that_is_woken_while_paused_on_its_way_to_a_wait_goes_on() {
    use gmp::Parker;
    use gmp_park::{Park, Reason};
    limited_on(1, || {
        let (_lock, waker, woken) = (gmp::lock_os_thread(), OnceLock::new(), Flag::default());
        gmp::scope(|scope| {
            scope.go(|| {
                // SAFETY: this is the one wake-up for the park below.
                unsafe { Parker::wake(*waker.wait()) };
                woken.set();
            });
            waker.set(Parker::waker()).unwrap();
            // This stretches the moment before the park, and does not enter the runtime.
            woken.spin();
            // SAFETY: the waker has been published once.
            unsafe { Parker::park(Reason::Park) };
        });
    });
}

#[test]
fn a_goroutine_that_ends_with_its_guard_forgotten_ends_its_thread() {
    limited_on(1, || {
        for _ in 0..5 {
            let locked = gmp::go(|| {
                mem::forget(gmp::lock_os_thread());
                OsThread::current()
            });
            let thread = locked.join().unwrap();
            eventually(|| status(thread, "State").is_none());
        }
    });
}

#[test]
fn no_other_goroutine_inherits_what_a_locked_one_did_to_its_thread() {
    limited_on(2, || {
        let cpus = || status(OsThread::current(), "Cpus_allowed").unwrap();
        let (all, barrier) = (cpus(), Barrier::new(8));
        let witness = || {
            barrier.wait();
            assert_eq!(cpus(), all);
        };
        let witnesses = || gmp::scope(|scope| (0..8).for_each(|_| _ = scope.go(witness)));
        gmp::scope(|scope| {
            scope.go(|| {
                mem::forget(gmp::lock_os_thread());
                confine_to_one_cpu();
                assert_ne!(cpus(), all, "this test needs two CPUs");
                witnesses();
            });
        });
        witnesses();
    });
}

#[test]
fn dropping_a_runtime_ends_the_wait_of_a_locked_thread() {
    limited(|| {
        let (runtime, (tx, rx)) = (runtime(1), gmp::chan::bounded(0));
        let locked = runtime.go(move || {
            let _lock = gmp::lock_os_thread();
            tx.send(()).unwrap();
            gmp::park();
        });
        rx.recv().unwrap();
        eventually(|| runtime.stats().idle_procs == 1);
        drop(runtime);
        assert!(failure(locked.join()).contains("abandoned"));
    });
}

#[test]
fn a_goroutine_that_has_locked_the_only_thread_can_sleep_and_yield() {
    limited(|| {
        crate::support::single_thread().run(|| {
            let _lock = gmp::lock_os_thread();
            for _ in 0..10 {
                gmp::sleep(millis(1));
                gmp::yield_now();
            }
            assert_eq!(gmp::stats().threads, 1);
        });
    });
}
