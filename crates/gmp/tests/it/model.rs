//! The scheduler's rules, as far as they hold whenever a slice may end. The exact orders are in
//! `gmp-proc`'s tests, which have no monitor.

#[cfg(target_os = "linux")]
mod linux;

use crate::support::{
    Count, Flag, eventually, isolated_with, jam, limited, limited_on, millis, runtime, scaled,
    single_thread,
};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Barrier, Mutex};
use std::thread;

#[test]
fn the_builder_overrides_gomaxprocs_which_overrides_the_cpus() {
    isolated_with(
        |command| _ = command.env("GOMAXPROCS", "37"),
        || assert_eq!((runtime(3).run(gmp::max_procs), gmp::max_procs()), (3, 37)),
    );
}

#[test]
fn the_number_of_ps_runs_from_1_to_1024() {
    for procs in [0, 1025] {
        let built = gmp::Runtime::builder().procs(procs).build();
        let message = built.unwrap_err().to_string();
        assert!(
            message.starts_with(&format!("procs is {procs}")),
            "{message}"
        );
    }
    limited_on(1024, || {
        for procs in [0, 1025] {
            let message = gmp::set_max_procs(procs).unwrap_err().to_string();
            assert!(
                message.starts_with(&format!("set_max_procs is {procs}")),
                "{message}"
            );
        }
        assert_eq!(gmp::set_max_procs(1), Ok(1024));
        assert_eq!(gmp::set_max_procs(1024), Ok(1));
        assert_eq!(gmp::stats().local_queues.len(), 1024);
    });
}

#[test]
fn go_queues_on_the_callers_p_and_a_plain_thread_on_the_global_queue() {
    limited(|| {
        let runtime = single_thread();
        let release = jam(&runtime);
        let handles = [(); 3].map(|()| runtime.go(|| ()));
        // With no thread to hand it to, the P is idle.
        let stats = runtime.stats();
        assert_eq!((stats.local_queues[0], stats.global_queue), (0, 3));
        release.set();
        handles
            .into_iter()
            .for_each(|handle| handle.join().unwrap());
        assert_eq!(runtime.run(|| queues_after_spawning(3)), (3, 0));
    });
}

#[test]
fn a_local_queue_holds_256_and_then_sheds_half() {
    limited(|| {
        let runtime = single_thread();
        assert_eq!(runtime.run(|| queues_after_spawning(256)), (256, 0));
        assert_eq!(runtime.run(|| queues_after_spawning(257)), (129, 128));
    });
}

/// The lengths of the local and the global queue, in the first try whose slice lasts long enough.
fn queues_after_spawning(count: usize) -> (usize, usize) {
    let interruptions = |stats: &gmp::Stats| stats.preemptions + stats.handoffs;
    loop {
        let before = gmp::stats();
        let after = gmp::scope(|scope| {
            (0..count).for_each(|_| _ = scope.go(|| ()));
            gmp::stats()
        });
        if interruptions(&before) == interruptions(&after) {
            return (after.local_queues[0], after.global_queue);
        }
    }
}

#[test]
fn a_local_queue_that_never_empties_does_not_starve_the_global_one() {
    fn relay(stop: Flag, hops: Count) {
        if !stop.is_set() {
            hops.bump();
            gmp::go(|| relay(stop, hops));
        }
    }
    limited(|| {
        let (runtime, stop, hops) = (single_thread(), Flag::default(), Count::default());
        let own = (stop.clone(), hops.clone());
        runtime.go(|| relay(own.0, own.1));
        eventually(|| hops.get() > 0);
        for _ in 0..20 {
            let own = hops.clone();
            let (global, queued_at) = (runtime.go(move || own.get()), hops.get());
            // One turn of the global queue may go to a relay that was preempted into it.
            assert!(global.join().unwrap() <= queued_at + 2 * 61);
        }
        stop.set();
    });
}

#[test]
fn an_idle_p_steals_all_that_is_queued_behind_a_busy_goroutine() {
    limited_on(2, || {
        let done = Count::default();
        let before = gmp::stats();
        gmp::scope(|scope| {
            (0..100).for_each(|_| _ = scope.go(|| done.bump()));
            while done.get() < 100 {}
        });
        let after = gmp::stats();
        assert!(
            after.steals > before.steals || after.preemptions > 0,
            "{after}"
        );
    });
}

#[test]
fn no_more_ms_spin_than_there_are_ps_and_all_sleep_in_the_end() {
    limited(|| {
        let runtime = runtime(4);
        let load = runtime.go(|| {
            for _ in 0..scaled(2_000, 200) {
                gmp::scope(|scope| (0..8).for_each(|_| _ = scope.go(gmp::yield_now)));
            }
        });
        while !load.is_finished() {
            let stats = runtime.stats();
            assert!(stats.spinning <= 4, "{stats}");
            thread::sleep(millis(1) / 10);
        }
        eventually(|| {
            matches!(
                runtime.stats(),
                gmp::Stats {
                    idle_procs: 4,
                    spinning: 0,
                    ..
                }
            )
        });
    });
}

#[test]
fn stages_that_compute_and_are_joined_by_channels_use_all_the_ps() {
    limited_on(4, || {
        let (busy, all_were_busy) = (&AtomicUsize::new(0), &Flag::default());
        let compute = move || {
            // A preempted stage would count as busy while it has no P.
            if busy.fetch_add(1, Ordering::Relaxed) == 3 && gmp::stats().global_queue == 0 {
                all_were_busy.set();
            }
            let start = std::time::Instant::now();
            while start.elapsed() < millis(1) {}
            busy.fetch_sub(1, Ordering::Relaxed);
        };
        gmp::scope(|scope| {
            let (mut tx, _) = gmp::chan::bounded(0);
            for _ in 0..3 {
                let (previous, rx) = gmp::chan::bounded(4);
                let next = std::mem::replace(&mut tx, previous);
                scope.go(move || {
                    rx.iter().for_each(|()| {
                        compute();
                        _ = next.send(());
                    })
                });
            }
            while !all_were_busy.is_set() {
                compute();
                tx.send(()).unwrap();
            }
        });
    });
}

#[test]
fn a_goroutine_that_yields_runs_after_those_already_queued() {
    limited(|| {
        single_thread().run(|| {
            let done = Count::default();
            gmp::scope(|scope| {
                (0..10).for_each(|_| _ = scope.go(|| done.bump()));
                gmp::yield_now();
                let stats = gmp::stats();
                assert!(
                    done.get() == 10 || stats.preemptions + stats.handoffs > 0,
                    "{done:?} {stats}"
                );
            });
        });
    });
}

#[test]
fn a_parked_goroutine_leaves_its_m_and_p_to_the_next_until_it_is_made_ready() {
    limited(|| {
        single_thread().run(|| {
            let main = gmp::current();
            let sleeper = gmp::go(move || {
                main.ready();
                gmp::park();
            });
            gmp::park();
            gmp::sleep(millis(5));
            assert!(!sleeper.is_finished());
            sleeper.goroutine().ready();
            sleeper.join().unwrap();
        });
    });
}

#[test]
fn a_ready_that_comes_first_is_not_lost() {
    limited_on(2, || {
        gmp::current().ready();
        gmp::park();
        let (main, rounds) = (gmp::current(), scaled(20_000, 1_000));
        let partner = gmp::go(move || {
            for _ in 0..rounds {
                gmp::park();
                main.ready();
            }
        });
        for _ in 0..rounds {
            partner.goroutine().ready();
            gmp::park();
        }
        partner.join().unwrap();
    });
}

#[test]
fn ready_ends_no_other_wait_and_survives_it() {
    limited_on(1, || {
        let (tx, rx) = gmp::chan::bounded(0);
        let waiter = gmp::go(move || {
            let start = std::time::Instant::now();
            gmp::sleep(millis(20));
            let outcome = (start.elapsed() >= millis(20), rx.recv());
            gmp::park();
            outcome
        });
        for _ in 0..40 {
            waiter.goroutine().ready();
            gmp::sleep(millis(1));
        }
        tx.send(7).unwrap();
        assert_eq!(waiter.join().unwrap(), (true, Ok(7)));
    });
}

#[test]
fn ready_does_nothing_once_the_goroutine_has_finished() {
    limited_on(1, || {
        let finished = gmp::go(gmp::current).join().unwrap();
        // It takes over the record and the context of the finished one.
        let heir = gmp::go(gmp::park);
        for _ in 0..5 {
            finished.ready();
            gmp::sleep(millis(1));
        }
        assert!(!heir.is_finished());
        heir.goroutine().ready();
        heir.join().unwrap();
    });
}

#[test]
fn a_woken_goroutine_and_a_joined_child_run_ahead_of_the_queue() {
    limited(|| {
        single_thread().run(|| {
            let order_of = |joined: bool| {
                let order = &Mutex::new(String::new());
                let note = |name| move || order.lock().unwrap().push(name);
                gmp::scope(|scope| {
                    let sleeper = scope.go(move || {
                        gmp::park();
                        note('w')();
                    });
                    gmp::yield_now();
                    scope.go(note('q'));
                    if joined {
                        scope.go(note('j')).join().unwrap();
                    }
                    sleeper.goroutine().ready();
                });
                order.lock().unwrap().clone()
            };
            // The end of a slice empties the run-next slot, but that is rare.
            for (joined, expected) in [(false, "wq"), (true, "jwq")] {
                let orders: Vec<_> = (0..100).map(|_| order_of(joined)).collect();
                let right = orders.iter().filter(|order| *order == expected).count();
                assert!(right > 50, "{orders:?}");
            }
        });
    });
}

#[test]
fn a_joined_child_runs_on_a_context_of_its_own() {
    limited_on(1, || {
        let child = gmp::go(|| thread::current().id()).join().unwrap();
        assert_ne!(child, thread::current().id());
    });
}

#[test]
fn a_short_blocking_call_keeps_its_p() {
    limited_on(1, || {
        let calls = || (0..10_000).for_each(|_| gmp::blocking(|| ()));
        gmp::scope(|scope| [(); 2].map(|()| _ = scope.go(calls)));
        // The kernel can stretch a few of them.
        assert!(gmp::stats().handoffs < 200, "{}", gmp::stats());
    });
}

/// On one P, eight goroutines can meet inside `call` only if each loses the P to the next.
fn meet_inside(call: fn(&dyn Fn())) {
    limited_on(1, move || {
        let barrier = Barrier::new(8);
        gmp::scope(|scope| (0..8).for_each(|_| _ = scope.go(|| call(&|| _ = barrier.wait()))));
        let stats = gmp::stats();
        assert!(stats.handoffs > 0 && stats.threads >= 8, "{stats}");
    });
}

#[test]
fn a_long_blocking_call_hands_its_p_to_another_m() {
    meet_inside(|wait| gmp::blocking(wait));
}

#[test]
fn a_blocking_call_that_nobody_declared_hands_its_p_on_too() {
    meet_inside(|wait| wait());
}

#[test]
fn goroutines_that_never_yield_are_preempted_and_all_get_turns() {
    limited_on(1, || {
        let turn = &AtomicUsize::new(0);
        gmp::scope(|scope| {
            for id in 0..4 {
                scope.go(move || {
                    for round in 0..3 {
                        while turn.load(Ordering::Relaxed) != round * 4 + id {}
                        turn.fetch_add(1, Ordering::Relaxed);
                    }
                });
            }
        });
        assert!(gmp::stats().preemptions > 0);
    });
}

#[test]
fn a_goroutine_that_a_timer_woke_runs_before_the_preempted() {
    runs_before_the_preempted(|| gmp::sleep(millis(1)));
}

#[test]
fn a_goroutine_that_a_socket_woke_runs_before_the_preempted() {
    use std::io::{Read, Write};
    runs_before_the_preempted(|| {
        let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
        let mut near = gmp::io::Polled::new(near).unwrap();
        thread::spawn(move || {
            thread::sleep(millis(1));
            far.write_all(b"x")
        });
        near.read_exact(&mut [0]).unwrap();
    });
}

fn runs_before_the_preempted(wait: fn()) {
    const HOGS: usize = 16;
    limited_on(1, move || {
        let (stop, started) = (Flag::default(), Count::default());
        let hog = || {
            started.bump();
            stop.spin();
        };
        let turns_in_a_wait = |_| {
            let before = gmp::stats().preemptions;
            wait();
            gmp::stats().preemptions - before
        };
        let mut turns: Vec<_> = gmp::scope(|scope| {
            (0..HOGS).for_each(|_| _ = scope.go(hog));
            eventually(|| started.get() == HOGS);
            let turns = (0..21).map(turns_in_a_wait).collect();
            stop.set();
            turns
        });
        // Behind the preempted it would wait for a turn of each.
        turns.sort_unstable();
        assert!(turns[10] < HOGS as u64 / 4, "{turns:?}");
    });
}
