//! A closure and its result are each dropped once, whatever becomes of the goroutine.

use super::fail;
use crate::support::{
    Count, Flag, OnDrop, eventually, failure, jam, limited, limited_on, millis, runtime, scaled,
    single_thread,
};
use std::hint::black_box;
use std::panic::resume_unwind;

/// Counts the drops of what a closure holds, and of what it returns.
#[derive(Default)]
struct Drops {
    closure: Count,
    result: Count,
}

impl Drops {
    fn closure(&self) -> impl FnOnce() -> OnDrop + Send + use<> {
        let (held, result) = (self.closure.on_drop(), self.result.clone());
        move || {
            let _held = held;
            result.on_drop()
        }
    }

    fn get(&self) -> (usize, usize) {
        (self.closure.get(), self.result.get())
    }
}

#[test]
fn a_joined_result_is_the_joiners_to_drop() {
    limited_on(1, || {
        let drops = Drops::default();
        let result = gmp::go(drops.closure()).join().unwrap();
        assert_eq!(drops.get(), (1, 0));
        drop(result);
        assert_eq!(drops.get(), (1, 1));
    });
}

#[test]
fn a_handle_that_outlives_its_goroutine_drops_the_result() {
    limited_on(1, || {
        let drops = Drops::default();
        let handle = gmp::go(drops.closure());
        eventually(|| handle.is_finished());
        assert_eq!(drops.get(), (1, 0));
        drop(handle);
        assert_eq!(drops.get(), (1, 1));
    });
}

#[test]
fn a_detached_goroutine_runs_and_drops_its_own_result() {
    limited(|| {
        let (runtime, drops) = (single_thread(), Drops::default());
        let release = jam(&runtime);
        drop(runtime.go(drops.closure()));
        assert_eq!(drops.get(), (0, 0));
        release.set();
        eventually(|| drops.get() == (1, 1));
    });
}

#[test]
fn a_detach_that_races_with_the_end_drops_the_result_once() {
    limited(|| {
        let (runtime, drops, count) = (runtime(2), Drops::default(), scaled(20_000, 2_000));
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..count {
            let handle = runtime.go(drops.closure());
            (0..random.u32(..300)).for_each(|_| std::hint::spin_loop());
            drop(handle);
        }
        eventually(|| drops.result.get() >= count && runtime.stats().idle_procs == 2);
        assert_eq!(drops.get(), (count, count));
    });
}

#[test]
fn a_panic_drops_the_closure_and_its_payload_is_dropped_like_a_result() {
    limited_on(1, || {
        let drops = Drops::default();
        let start = || {
            let closure = drops.closure();
            gmp::go(|| resume_unwind(Box::new(closure())))
        };
        let outcome: std::thread::Result<()> = start().join();
        assert_eq!(drops.get(), (1, 0));
        drop((outcome, start()));
        eventually(|| drops.get() == (2, 2));
    });
}

#[test]
fn a_result_that_nobody_wants_may_wait_spawn_or_panic_as_it_is_dropped() {
    limited(|| {
        let (runtime, done) = (single_thread(), Flag::default());
        let (release, own) = (jam(&runtime), done.clone());
        runtime.go(|| OnDrop::new(|| fail("in a destructor")));
        runtime.go(|| OnDrop::new(move || gmp::go(move || own.set()).join().unwrap()));
        release.set();
        eventually(|| done.is_set() && runtime.stats().goroutines == 0);
    });
}

#[test]
fn a_closure_that_never_starts_is_dropped_with_its_runtime() {
    limited(|| {
        let (runtime, drops) = (single_thread(), Drops::default());
        let release = jam(&runtime);
        let [joined, kept, detached] = [(); 3].map(|()| runtime.go(drops.closure()));
        drop((detached, runtime));
        assert_eq!(drops.get(), (3, 0));
        assert!(failure(joined.join()).contains("runtime was dropped"));
        drop(kept);
        assert_eq!(drops.get(), (3, 0));
        release.set();
    });
}

#[test]
fn closures_and_results_of_any_size_and_alignment_arrive_intact() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[repr(align(4096))]
    struct Aligned(u8);

    fn round_trip<T: Copy + PartialEq + Send + 'static>(value: T) {
        let given = [(); 3].map(|()| gmp::go(move || black_box(value)));
        assert!(
            given
                .into_iter()
                .all(|handle| handle.join().unwrap() == value)
        );
        assert!(gmp::go(move || *black_box(&value) == value).join().unwrap());
    }
    let test = || {
        round_trip(());
        round_trip(u128::MAX);
        round_trip([1u8; 200]);
        round_trip([2u8; 208]);
        round_trip([3u8; 209]);
        round_trip([4u8; 40_000]);
        round_trip(Aligned(5));
    };
    limited(test);
    limited_on(2, test);
}

#[cfg(target_os = "linux")]
mod linux {
    use super::*;
    use crate::support::isolated;
    use crate::support::linux::{memory, with_no_room};

    #[test]
    fn a_goroutine_that_has_not_started_costs_at_most_128_bytes_beside_its_closure() {
        const COUNT: usize = 200_000;
        isolated(|| {
            let runtime = single_thread();
            jam(&runtime);
            let spawn = || {
                let (before, captured) = (memory("VmRSS"), [1u8; 24]);
                (0..COUNT).for_each(|_| _ = runtime.go(move || captured.len()));
                (memory("VmRSS") - before) / COUNT - captured.len()
            };
            let costs = [spawn(), gmp::run(spawn)];
            assert!(costs.iter().all(|&cost| cost <= 128), "{costs:?}");
        });
    }

    #[test]
    fn a_goroutine_that_gets_no_stack_fails_with_the_cause_which_is_also_printed() {
        let ended = isolated(|| {
            runtime(1).run(|| {
                let (drops, builder) = (Drops::default(), gmp::Builder::new().name("greedy"));
                let greedy = || builder.stack_size(1 << 30).go(drops.closure()).unwrap();
                println!("{}", failure(with_no_room(|| greedy().join())));
                assert_eq!((drops.get(), gmp::stats().goroutines), ((1, 0), 1));
                assert_eq!(gmp::go(|| 7).join().unwrap(), 7);
            });
        });
        let cause = ended.stdout.lines().last().unwrap();
        assert!(
            cause.contains("greedy") && cause.contains("memory"),
            "{cause}"
        );
        assert!(ended.stderr.contains(cause), "{ended:#?}");
    }
}

#[test]
fn a_dropped_runtime_releases_joiners_before_it_drops_closures() {
    limited(|| {
        let runtime = single_thread();
        let release = jam(&runtime);
        let queued = runtime.go(|| ());
        let joiner = std::thread::spawn(move || queued.join().is_err());
        let waits = OnDrop::new(move || assert!(joiner.join().unwrap()));
        runtime.go(move || drop(waits));
        std::thread::sleep(millis(20));
        drop(runtime);
        release.set();
    });
}

#[test]
fn a_closure_that_is_put_off_after_its_runtime_was_dropped_is_dropped() {
    let (runtime, dropped) = (runtime(1), Count::default());
    let (started, release, value) = (Flag::default(), Flag::default(), dropped.on_drop());
    let flags = (started.clone(), release.clone());
    runtime.go(move || {
        flags.0.set();
        flags.1.block();
        gmp::time::after_func(millis(1), move || drop(value));
        gmp::park();
    });
    eventually(|| started.is_set());
    drop(runtime);
    release.set();
    eventually(|| dropped.get() == 1);
}
