//! Runtimes side by side, their statistics, and their end.

use crate::support::{
    Count, Flag, HANG, OnDrop, eventually, failure, jam, limited, millis, runtime, scaled,
    single_thread,
};
use std::sync::{Arc, mpsc};
use std::thread;

fn await_idleness(runtime: &gmp::Runtime) {
    eventually(|| {
        let stats = runtime.stats();
        stats.idle_procs == stats.procs && stats.global_queue == 0
    });
}

/// Starts `f`, and returns once it waits.
fn start_waiting<T: Send + 'static>(
    runtime: &gmp::Runtime,
    f: impl FnOnce() -> T + Send + 'static,
) -> gmp::JoinHandle<T> {
    let (tx, started) = mpsc::channel();
    let handle = runtime.go(move || {
        tx.send(()).unwrap();
        f()
    });
    started.recv().unwrap();
    await_idleness(runtime);
    handle
}

#[track_caller]
fn assert_dropped<T>(outcome: thread::Result<T>) {
    let message = failure(outcome);
    assert!(message.contains("its runtime was dropped"), "{message}");
}

#[test]
fn the_free_functions_use_the_callers_runtime() {
    limited(|| {
        let (three, five) = (runtime(3), runtime(5));
        let of_child = || {
            gmp::go(|| (gmp::max_procs(), gmp::stats().procs))
                .join()
                .unwrap()
        };
        let seen = three.run(|| {
            [
                of_child(),
                five.run(of_child),
                five.go(of_child).join().unwrap(),
            ]
        });
        assert_eq!(seen, [(3, 3), (5, 5), (5, 5)]);
        three.run(|| gmp::set_max_procs(2)).unwrap();
        assert_eq!((three.stats().procs, five.stats().procs), (2, 5));
    });
}

#[test]
fn a_goroutine_that_another_runtime_wakes_stays_on_its_own() {
    limited(|| {
        let (one, two, (tx, rx)) = (runtime(1), runtime(2), gmp::chan::bounded(0));
        let sender = one.go(move || (0..500).all(|n| tx.send(n).is_ok() && gmp::max_procs() == 1));
        let received = two.run(|| rx.iter().filter(|_| gmp::max_procs() == 2).count());
        assert_eq!((sender.join().unwrap(), received), (true, 500));
    });
}

#[test]
fn max_threads_must_be_at_least_one() {
    let error = gmp::Runtime::builder().max_threads(0).build().unwrap_err();
    assert!(error.to_string().starts_with("max_threads is 0"), "{error}");
}

#[test]
fn stats_count_goroutines_however_they_start_and_show_every_figure() {
    limited(|| {
        let runtime = runtime(2);
        let parked = runtime.run(|| {
            let (tx, rx) = gmp::chan::bounded(0);
            gmp::time::after_func(millis(0), move || tx.send(()).unwrap());
            gmp::time::after_func(HANG, || ()).stop();
            rx.recv().unwrap();
            [(); 3].map(|()| gmp::go(gmp::park))
        });
        eventually(|| runtime.stats().goroutines == 3);
        await_idleness(&runtime);
        let stats = runtime.stats();
        assert_eq!(
            (stats.spawned, stats.procs, &stats.local_queues[..]),
            (5, 2, &[0, 0][..])
        );
        let line = stats.to_string();
        for name in "procs idle_procs threads spinning goroutines global_queue local_queues spawned steals handoffs preemptions backend".split(' ') {
            assert!(line.contains(&format!("{name}=")), "{line}");
        }
        for handle in parked {
            handle.goroutine().ready();
            handle.join().unwrap();
        }
        assert_eq!(runtime.stats().goroutines, 0);
    });
}

#[test]
fn waiting_goroutines_are_abandoned_and_never_unwound_or_resumed() {
    limited(|| {
        let (runtime, drops) = (runtime(2), Count::default());
        let waits: [fn(); 4] = [
            gmp::park,
            || gmp::sleep(HANG),
            || drop(gmp::go(gmp::park).join()),
            || gmp::block_on(std::future::pending()),
        ];
        let handles = waits.map(|wait| {
            let held = drops.on_drop();
            start_waiting(&runtime, move || {
                let _held = held;
                wait();
            })
        });
        drop(runtime);
        for handle in handles {
            handle.goroutine().ready();
            assert!(handle.is_finished());
            assert_dropped(handle.join());
        }
        thread::sleep(millis(10));
        assert_eq!(drops.get(), 0);
    });
}

#[test]
fn those_who_already_wait_to_join_get_an_error() {
    limited(|| {
        let (doomed, other) = (single_thread(), runtime(1));
        let [a, b, c] = [(); 3].map(|()| start_waiting(&doomed, gmp::park));
        let (release, unstarted) = (jam(&doomed), doomed.go(|| ()));
        let joiners = [
            start_waiting(&other, || a.join()),
            start_waiting(&other, || gmp::block_on(b)),
            start_waiting(&other, || unstarted.join()),
        ];
        let thread = thread::spawn(|| c.join());
        drop(doomed);
        joiners
            .into_iter()
            .for_each(|joiner| assert_dropped(joiner.join().unwrap()));
        assert_dropped(thread.join().unwrap());
        release.set();
    });
}

#[test]
fn a_channel_or_lock_hands_nothing_to_an_abandoned_goroutine() {
    limited(|| {
        let (runtime, (tx, rx)) = (runtime(1), gmp::chan::bounded(1));
        let mutex = Arc::new(gmp::sync::Mutex::new(()));
        let (guard, own) = (mutex.lock(), (rx.clone(), Arc::clone(&mutex)));
        start_waiting(&runtime, move || own.0.recv());
        start_waiting(&runtime, move || drop(own.1.lock()));
        drop((runtime, guard));
        tx.send(7).unwrap();
        assert_eq!(rx.try_recv(), Ok(7));
        assert!(mutex.try_lock().is_some());
    });
}

#[test]
fn a_drop_waits_for_no_goroutine_that_computes_is_paused_or_is_blocked() {
    limited(|| {
        let (runtime, release) = (runtime(1), Flag::default());
        let (started, drops) = (Count::default(), Count::default());
        let handles = [Flag::block, Flag::spin, Flag::spin, Flag::spin].map(|hold| {
            let (release, started, result) = (release.clone(), started.clone(), drops.on_drop());
            runtime.go(move || {
                started.bump();
                hold(&release);
                result
            })
        });
        eventually(|| started.get() == 4);
        drop(runtime);
        handles
            .into_iter()
            .for_each(|handle| assert_dropped(handle.join()));
        // They need nothing from the runtime to finish.
        release.set();
        eventually(|| drops.get() == 4);
    });
}

#[test]
fn what_a_goroutine_spawns_after_the_drop_is_dropped() {
    limited(|| {
        let (runtime, dropped, drops) = (runtime(1), Flag::default(), Count::default());
        let (own, held) = (dropped.clone(), drops.on_drop());
        start_waiting(&runtime, move || {
            own.block();
            gmp::go(move || std::mem::forget(held));
        });
        drop(runtime);
        dropped.set();
        eventually(|| drops.get() == 1);
    });
}

#[test]
fn a_call_that_was_put_off_is_dropped_with_its_runtime() {
    limited(|| {
        let (runtime, drops) = (runtime(1), Count::default());
        let held = drops.on_drop();
        let call = runtime.run(|| gmp::time::after_func(HANG, || std::mem::forget(held)));
        drop(runtime);
        assert_eq!(
            (drops.get(), call.stop(), call.reset(HANG)),
            (1, false, false)
        );
    });
}

#[test]
fn the_caller_of_a_scope_is_abandoned_with_the_goroutines_that_borrow_from_it() {
    limited(|| {
        let (runtime, drops, dropped) = (runtime(2), Count::default(), Flag::default());
        let (held, own, (tx, borrowed)) = (drops.on_drop(), dropped.clone(), mpsc::channel());
        let owner = runtime.go(move || {
            let (_held, lent) = (held, vec![7; 100]);
            gmp::scope(|scope| {
                scope.go(|| {
                    tx.send(0).unwrap();
                    own.block();
                    tx.send(lent.iter().sum()).unwrap();
                });
            });
        });
        borrowed.recv().unwrap();
        drop(runtime);
        assert_dropped(owner.join());
        dropped.set();
        assert_eq!((borrowed.recv(), drops.get()), (Ok(700), 0));
    });
}

#[test]
fn a_goroutine_can_drop_its_own_runtime_even_if_closures_wait_as_they_are_dropped() {
    limited(|| {
        let (runtime, drops) = (single_thread(), Count::default());
        let (parked, (tx, rx)) = (
            start_waiting(&runtime, gmp::park),
            mpsc::channel::<gmp::Runtime>(),
        );
        let (started, dropped) = (Flag::default(), Flag::default());
        let own = (started.clone(), dropped.clone());
        runtime.go(move || {
            own.0.set();
            drop(rx.recv().unwrap());
            own.1.set();
        });
        eventually(|| started.is_set());
        for _ in 0..3 {
            let held = (OnDrop::new(|| gmp::sleep(millis(1))), drops.on_drop());
            runtime.go(|| std::mem::forget(held));
        }
        tx.send(runtime).unwrap();
        assert_dropped(parked.join());
        eventually(|| dropped.is_set());
        assert_eq!(drops.get(), 3);
    });
}

#[test]
fn a_closure_that_is_dropped_can_join_another_that_never_started() {
    limited(|| {
        let (runtime, (tx, rx)) = (single_thread(), mpsc::channel::<gmp::JoinHandle<()>>());
        let (release, (report, outcome)) = (jam(&runtime), mpsc::channel());
        let joins = OnDrop::new(move || report.send(rx.recv().unwrap().join()).unwrap());
        runtime.go(|| drop(joins));
        tx.send(runtime.go(|| ())).unwrap();
        drop(runtime);
        assert_dropped(outcome.recv().unwrap());
        release.set();
    });
}

#[test]
fn a_drop_at_any_moment_runs_or_drops_each_closure_once_and_ends_every_join() {
    limited(|| {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..scaled(200, 30) {
            let (runtime, gone) = (runtime(random.usize(1..=3)), Count::default());
            let start = |kind| {
                let held = gone.on_drop();
                runtime.go(move || {
                    drop(held);
                    match kind % 5 {
                        0 => (0..20).for_each(|_| gmp::yield_now()),
                        1 => gmp::sleep(millis(1) / 10),
                        2 => gmp::blocking(|| thread::sleep(millis(1) / 5)),
                        3 => drop((gmp::lock_os_thread(), gmp::go(|| ()).join())),
                        _ => gmp::scope(|scope| _ = scope.go(gmp::yield_now).join()),
                    }
                })
            };
            let handles: Vec<_> = (0..10).map(start).collect();
            thread::sleep(millis(1) * random.u32(..100) / 100);
            drop(runtime);
            for outcome in handles
                .into_iter()
                .map(gmp::JoinHandle::join)
                .filter(Result::is_err)
            {
                assert_dropped(outcome);
            }
            eventually(|| gone.get() == 10);
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn dropped_runtimes_leave_no_thread_or_descriptor() {
    use crate::support::{is_fast, isolated, linux::threads_named};
    isolated(|| {
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let before = descriptors();
        for _ in 0..5 {
            let runtime = runtime(3);
            start_waiting(&runtime, gmp::park);
            let nap = || thread::sleep(millis(15));
            runtime.run(|| gmp::scope(|scope| (0..8).for_each(|_| _ = scope.go(nap))));
        }
        eventually(|| descriptors() == before && threads_named("gmp-sysmon").is_empty());
        // On the portable backend, the threads that stand in for contexts have the same name.
        eventually(|| !is_fast() || threads_named("gmp-worker").is_empty());
    });
}
