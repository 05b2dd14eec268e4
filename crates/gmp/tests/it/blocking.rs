//! Goroutines that hold on to their threads.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod os_thread;

use crate::support::{
    Count, Flag, eventually, failure, isolated, isolated_with, limited, limited_on, millis,
    runtime, scaled,
};
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::sync::{Barrier, Mutex};
use std::{panic, thread};

/// Has `count` blocking calls overlap, and returns a look at the runtime while they all do.
fn overlap(runtime: &gmp::Runtime, count: usize) -> gmp::Stats {
    let (inside, release) = (
        Count::default(),
        std::sync::Arc::new(Barrier::new(count + 1)),
    );
    let start = |_| {
        let (inside, release) = (inside.clone(), release.clone());
        runtime.go(move || {
            gmp::blocking(|| {
                inside.bump();
                thread::sleep(millis(50));
                release.wait();
            });
        })
    };
    let calls: Vec<_> = (0..count).map(start).collect();
    eventually(|| inside.get() == count);
    let stats = runtime.run(gmp::stats);
    release.wait();
    calls.into_iter().for_each(|call| call.join().unwrap());
    stats
}

#[test]
fn sixty_four_blocking_calls_overlap_on_one_p_and_a_second_round_makes_no_thread() {
    limited(|| {
        let runtime = runtime(1);
        assert!(overlap(&runtime, 64).threads > 64);
        // An M that has queued its goroutine has yet to list itself as asleep.
        thread::sleep(millis(100));
        let started = runtime.stats().threads_started;
        assert_eq!(overlap(&runtime, 64).threads_started, started);
    });
}

#[test]
fn at_the_thread_cap_work_waits_its_turn() {
    limited(|| {
        let runtime = gmp::Runtime::builder()
            .procs(2)
            .max_threads(4)
            .build()
            .unwrap();
        let (release, started) = (Flag::default(), Count::default());
        let start = |_| {
            let (release, started) = (release.clone(), started.clone());
            runtime.go(move || {
                started.bump();
                release.block();
                gmp::sleep(millis(1));
            })
        };
        let calls: Vec<_> = (0..40).map(start).collect();
        eventually(|| started.get() >= 4);
        thread::sleep(millis(50));
        assert_eq!((started.get(), runtime.stats().threads), (4, 4));
        release.set();
        calls.into_iter().for_each(|call| call.join().unwrap());
        assert_eq!(runtime.stats().threads_started, 4);
    });
}

#[test]
fn at_the_thread_cap_a_slice_ends_although_a_p_is_idle() {
    limited(|| {
        let builder = gmp::Runtime::builder().procs(2).max_threads(1);
        builder.build().unwrap().run(|| {
            let (tx, rx) = gmp::chan::bounded(1);
            gmp::go(move || tx.send(()));
            while rx.try_recv().is_err() {}
        });
    });
}

#[test]
fn at_the_thread_cap_preempted_goroutines_still_finish() {
    limited(|| {
        let runtime = gmp::Runtime::builder()
            .procs(1)
            .max_threads(3)
            .build()
            .unwrap();
        let compute = || {
            let start = std::time::Instant::now();
            while start.elapsed() < millis(30) {}
        };
        runtime.run(|| gmp::scope(|scope| (0..10).for_each(|_| _ = scope.go(compute))));
        assert!(runtime.stats().threads_started <= 3);
    });
}

#[test]
fn a_goroutine_can_wait_on_a_channel_while_it_holds_a_std_mutex_that_others_want() {
    for procs in [1, 2] {
        limited_on(procs, || {
            let (sum, (tx, rx)) = (Mutex::new(0), gmp::chan::bounded(0));
            let add = || {
                let mut sum = sum.lock().unwrap();
                *sum += rx.recv().unwrap();
            };
            gmp::scope(|scope| {
                (0..50).for_each(|_| _ = scope.go(add));
                scope.go(|| (1..=50).for_each(|value| tx.send(value).unwrap()));
            });
            assert_eq!(sum.into_inner().unwrap(), 1275);
        });
    }
}

#[test]
fn a_busy_loop_ends_when_a_goroutine_queued_behind_it_sets_its_flag() {
    limited_on(1, || {
        let flag = Flag::default();
        gmp::scope(|scope| {
            scope.go(|| flag.set());
            flag.spin();
        });
    });
}

#[test]
fn goroutines_that_are_preempted_inside_the_allocator_all_finish() {
    isolated_with(
        |command| _ = command.env("MALLOC_ARENA_MAX", "1"),
        || {
            let stop = Flag::default();
            let allocate = || {
                while !stop.is_set() {
                    // Too large for a per-thread cache.
                    black_box(Vec::<u8>::with_capacity(5_000));
                }
            };
            runtime(2).run(|| {
                gmp::scope(|scope| {
                    (0..6).for_each(|_| _ = scope.go(allocate));
                    while gmp::stats().preemptions < 60 {
                        gmp::scope(|scope| {
                            (0..scaled(100, 10))
                                .for_each(|_| _ = scope.go(|| gmp::sleep(millis(1))))
                        });
                    }
                    stop.set();
                });
            });
        },
    );
}

#[test]
fn goroutines_that_are_preempted_with_stdout_locked_all_finish() {
    let ended = isolated(|| {
        let arrived = Count::default();
        let print = || {
            arrived.bump();
            let mut stdout = io::stdout().lock();
            write!(stdout, "<").unwrap();
            while arrived.get() < 8 {}
            writeln!(stdout, ">").unwrap();
        };
        runtime(1).run(|| gmp::scope(|scope| (0..8).for_each(|_| _ = scope.go(print))));
    });
    assert!(ended.stdout.ends_with(&"<>\n".repeat(8)), "{ended:#?}");
}

#[test]
fn neither_run_nor_a_drop_nor_the_exit_waits_for_a_goroutine_stuck_in_read() {
    isolated(|| {
        let strand_a_reader = || {
            let ((mut reader, writer), reading) = (io::pipe().unwrap(), Flag::default());
            std::mem::forget(writer);
            let own = reading.clone();
            gmp::go(move || {
                own.set();
                reader.read(&mut [0])
            });
            eventually(|| reading.is_set());
        };
        runtime(1).run(strand_a_reader);
        gmp::run(strand_a_reader);
    });
}

#[test]
fn blocking_can_nest_panic_spawn_and_use_channels_and_loses_no_p() {
    for procs in [1, 3] {
        limited(move || {
            let (runtime, nap) = (runtime(procs), || thread::sleep(millis(12)));
            let all_of_it = || {
                let local = std::rc::Rc::new(7);
                let nested = gmp::blocking(|| {
                    gmp::blocking(nap);
                    nap();
                    local.clone()
                });
                assert_eq!(nested, local);
                let panicked = panic::catch_unwind(|| {
                    gmp::blocking(|| {
                        nap();
                        panic::resume_unwind(Box::new("inside"))
                    })
                });
                assert_eq!(failure::<()>(panicked), "inside");
                gmp::blocking(|| {
                    let (tx, rx) = gmp::chan::bounded(0);
                    nap();
                    let child = gmp::go(move || tx.send(1));
                    assert_eq!((rx.recv(), child.join().unwrap()), (Ok(1), Ok(())));
                    nap();
                });
            };
            runtime.run(|| gmp::scope(|scope| (0..8).for_each(|_| _ = scope.go(all_of_it))));
            eventually(|| runtime.stats().idle_procs >= procs);
            assert_eq!(runtime.stats().idle_procs, procs);
        });
    }
}
