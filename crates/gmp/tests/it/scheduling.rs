//! Ways in which a scheduler can starve work, lose it, or waste the CPU.

#[cfg(target_os = "linux")]
mod linux;

use crate::support::{
    Count, Flag, child, eventually, isolated, isolated_with, limited, limited_on, millis, runtime,
    scaled, single_thread,
};
use std::thread;
use std::time::{Duration, Instant};

#[test]
fn two_goroutines_that_wake_each_other_for_ever_let_a_third_run() {
    limited(|| {
        single_thread().run(|| {
            let (third_ran, (tx, rx)) = (&Flag::default(), gmp::chan::bounded(0));
            gmp::scope(|scope| {
                scope.go(move || rx.iter().count());
                (0..10).for_each(|_| tx.send(()).unwrap());
                scope.go(|| third_ran.set());
                while !third_ran.is_set() {
                    tx.send(()).unwrap();
                }
                drop(tx);
            });
        });
    });
}

#[test]
fn a_goroutine_whose_waker_goes_on_computing_soon_runs_on_an_idle_p() {
    /// How long the last of `messages` waits, while its sender computes.
    fn latency(messages: usize) -> Duration {
        let (received, (tx, rx)) = (&Count::default(), gmp::chan::bounded(0));
        gmp::scope(|scope| {
            scope.go(move || rx.iter().for_each(|()| _ = received.bump()));
            gmp::sleep(millis(2));
            (0..messages).for_each(|_| tx.send(()).unwrap());
            let start = Instant::now();
            while received.get() < messages {}
            drop(tx);
            start.elapsed()
        })
    }
    limited_on(2, || {
        // After a quick exchange the P has stopped inviting thieves. The kernel can delay any one
        // try, but only the scheduler can delay them all.
        for messages in [1, 1_001, 1_002] {
            eventually(|| latency(messages) < millis(2));
        }
    });
}

#[test]
fn a_goroutine_whose_parent_polls_for_its_answer_soon_runs_on_an_idle_p() {
    limited_on(2, || {
        let latency = |_| {
            gmp::sleep(millis(1));
            let ((tx, rx), start) = (gmp::chan::bounded(1), Instant::now());
            gmp::go(move || tx.send(()));
            // In an optimised build this makes the P look too quick to steal from.
            while rx.try_recv().is_err() {}
            start.elapsed()
        };
        eventually(|| (0..3).map(latency).all(|latency| latency < millis(3)));
    });
}

#[test]
fn work_queued_on_a_stuck_p_runs_while_the_other_p_only_yields() {
    for get_stuck in [Flag::spin, Flag::block] {
        limited_on(2, move || {
            let (yielding, done) = (Flag::default(), Flag::default());
            gmp::scope(|scope| {
                scope.go(|| {
                    yielding.set();
                    while !done.is_set() {
                        gmp::yield_now();
                    }
                });
                yielding.spin();
                scope.go(|| done.set());
                get_stuck(&done);
            });
        });
    }
}

#[test]
fn the_global_queue_and_timers_are_served_while_a_goroutine_keeps_spawning() {
    let spawners: [fn(); 2] = [|| drop(gmp::go(|| ())), || gmp::go(|| ()).join().unwrap()];
    for spawn in spawners {
        limited(move || {
            let (runtime, stop) = (single_thread(), Flag::default());
            let own = stop.clone();
            let spawner = runtime.go(move || {
                while !own.is_set() {
                    spawn();
                }
            });
            eventually(|| runtime.stats().spawned > 1_000);
            runtime.run(|| (0..5).for_each(|_| gmp::sleep(millis(1))));
            stop.set();
            spawner.join().unwrap();
        });
    }
}

#[test]
fn work_that_a_thread_submits_as_the_last_m_goes_to_sleep_is_not_lost() {
    limited(|| {
        let (runtime, mut random) = (runtime(2), fastrand::Rng::with_seed(1));
        for round in 0..scaled(3_000, 1_000) {
            let until = Instant::now() + Duration::from_nanos(random.u64(..80_000));
            while Instant::now() < until {}
            assert_eq!(runtime.go(move || round).join().unwrap(), round);
        }
    });
}

#[test]
fn a_bad_gomaxprocs_is_an_error_that_names_the_variable_and_the_value() {
    for value in ["0", "-1", "abc", "99999"] {
        let ended = child(
            |command| _ = command.env("GOMAXPROCS", value),
            || {
                println!("{}", gmp::Runtime::builder().build().unwrap_err());
                println!("{}", gmp::Builder::new().go(|| ()).unwrap_err());
                gmp::run(|| ());
            },
        );
        let message = format!("GOMAXPROCS is \"{value}\"");
        assert_eq!(ended.stdout.matches(&message).count(), 2, "{ended:#?}");
        assert!(
            !ended.status.success() && ended.stderr.contains(&message),
            "{ended:#?}"
        );
    }
}

#[test]
fn space_around_gomaxprocs_is_ignored() {
    isolated_with(
        |command| _ = command.env("GOMAXPROCS", " 4 "),
        || assert_eq!(gmp::max_procs(), 4),
    );
}

#[test]
fn resizing_under_load_loses_and_repeats_no_goroutine_or_timer() {
    limited_on(4, || {
        let (stop, ran, fired) = (Flag::default(), Count::default(), Count::default());
        let load = |id: usize| {
            let mut rounds = 0;
            while !stop.is_set() {
                let (ran, fired) = (ran.clone(), fired.clone());
                gmp::go(move || ran.bump());
                gmp::time::after_func(millis(id as u64 % 5), move || _ = fired.bump());
                match (id + rounds) % 3 {
                    0 => gmp::yield_now(),
                    1 => gmp::sleep(millis(2)),
                    _ => gmp::blocking(|| thread::sleep(millis(1) / 10)),
                }
                rounds += 1;
            }
            rounds
        };
        let rounds: usize = gmp::scope(|scope| {
            let loads: Vec<_> = (0..16).map(|id| scope.go(move || load(id))).collect();
            scope.go(|| stop.spin());
            let (mut random, mut procs) = (fastrand::Rng::with_seed(2), 4);
            for _ in 0..60 {
                let previous = std::mem::replace(&mut procs, random.usize(1..=6));
                assert_eq!(gmp::set_max_procs(procs), Ok(previous));
                gmp::sleep(millis(1));
            }
            gmp::set_max_procs(1).unwrap();
            stop.set();
            loads.into_iter().map(|load| load.join().unwrap()).sum()
        });
        eventually(|| fired.get() >= rounds && gmp::stats().goroutines == 1);
        assert_eq!((ran.get(), fired.get()), (rounds, rounds));
        gmp::set_max_procs(6).unwrap();
        eventually(|| gmp::stats().idle_procs == 5);
    });
}

#[test]
fn a_hundred_thousand_goroutines_park_at_once_and_are_all_woken() {
    isolated(|| {
        runtime(2).run(|| {
            let (count, parked, woken) =
                (scaled(100_000, 1_000), Count::default(), Count::default());
            gmp::scope(|scope| {
                let sleeper = || {
                    parked.bump();
                    gmp::park();
                    woken.bump();
                };
                let all: Vec<_> = (0..count).map(|_| scope.go(sleeper)).collect();
                eventually(|| parked.get() == count);
                assert_eq!((woken.get(), gmp::stats().goroutines), (0, count + 1));
                all.iter().for_each(|sleeper| sleeper.goroutine().ready());
            });
            assert_eq!(woken.get(), count);
        });
    });
}
