//! Dumps, the figures in `Stats`, and the variables that print them.

use crate::support::{
    Flag, child, eventually, is_fast, limited, listening, millis, run_on, runtime, scaled,
};
use gmp::{Builder, Dump, GoroutineInfo, GoroutineState, WaitReason};
use std::collections::BTreeSet;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const PARKED: GoroutineState = GoroutineState::Waiting(WaitReason::Park);

fn named<'a>(dump: &'a Dump, name: &str) -> &'a GoroutineInfo {
    let found = dump.goroutines().iter().find(|g| g.name() == Some(name));
    found.unwrap_or_else(|| panic!("no {name} in {dump}"))
}

fn count(dump: &Dump, state: GoroutineState) -> usize {
    dump.goroutines()
        .iter()
        .filter(|g| g.state() == state)
        .count()
}

/// The first dump in which `parked` goroutines have parked and been given a backtrace.
fn settled(runtime: &gmp::Runtime, parked: usize) -> Dump {
    let mut dump = None;
    eventually(|| {
        let goroutines = dump.insert(runtime.dump()).goroutines().iter();
        goroutines
            .filter(|g| g.state() == PARKED && g.backtrace().is_some())
            .count()
            == parked
    });
    dump.unwrap()
}

#[inline(never)]
fn park_at_depth(depth: usize) -> usize {
    match depth {
        0 => gmp::park(),
        _ => _ = black_box(park_at_depth(depth - 1)),
    }
    black_box(depth)
}

#[test]
fn a_waiting_goroutine_shows_its_name_site_reason_and_frames() {
    let runtime = runtime(2);
    let start = || {
        Builder::new()
            .name("a\nb")
            .go(|| black_box(park_at_depth(2)))
            .unwrap()
    };
    let (waiter, line) = (runtime.run(start), line!());
    let dump = settled(&runtime, 1);
    let info = named(&dump, "a\nb");
    assert_eq!(info.id(), waiter.goroutine().id());
    assert_eq!(info.site().file(), file!());
    assert!((line - 6..line).contains(&info.site().line()));
    let frames = info.backtrace().unwrap();
    assert_eq!(frames.matches("park_at_depth").count(), 3, "{frames}");
    assert!(frames.lines().count() <= 6, "{frames}");
    assert!(dump.to_string().contains(r#" "a\nb" [park, "#), "{dump}");
    waiter.goroutine().ready();
    assert_eq!(waiter.join().unwrap(), 2);
}

#[test]
fn a_very_deep_stack_is_cut_and_a_nearly_full_one_is_left_alone() {
    let runtime = runtime(1);
    runtime.run(|| {
        Builder::new()
            .name("deep")
            .go(|| park_at_depth(1_000))
            .unwrap();
        let small = Builder::new().name("small").stack_size(32 << 10);
        small.go(|| park_at_depth(200)).unwrap();
    });
    eventually(|| count(&runtime.dump(), PARKED) == 2);
    // A stand-in thread has more stack than was asked for.
    assert!(named(&runtime.dump(), "small").backtrace().is_none() || !is_fast());
    eventually(|| {
        named(&runtime.dump(), "deep")
            .backtrace()
            .is_some_and(|it| it.ends_with("...\n"))
    });
}

#[test]
fn queued_goroutines_are_told_from_waiting_ones() {
    run_on(1, || {
        // Only a dump that is taken within one time slice finds the queue as it was made.
        eventually(|| {
            let woken = gmp::go(gmp::park);
            eventually(|| count(&gmp::dump(), PARKED) == 1);
            let fresh = gmp::go(|| ());
            woken.goroutine().ready();
            let dump = gmp::dump();
            let state = |id| {
                dump.goroutines()
                    .iter()
                    .find(|g| g.id() == id)
                    .map(|g| g.state())
            };
            let states =
                [gmp::current(), woken.goroutine(), fresh.goroutine()].map(|g| state(g.id()));
            [woken, fresh]
                .into_iter()
                .for_each(|handle| handle.join().unwrap());
            assert_eq!(states[0], Some(GoroutineState::Running));
            assert_ne!(states[1], Some(PARKED));
            states[1..]
                == [
                    Some(GoroutineState::Runnable),
                    Some(GoroutineState::NotStarted),
                ]
        });
    });
}

#[test]
#[cfg(target_os = "linux")]
fn blocked_preempted_and_running_goroutines_are_told_apart_and_counted_by_site() {
    let (runtime, stop) = (runtime(1), Arc::new(AtomicBool::new(false)));
    let (tx, rx) = mpsc::channel::<()>();
    let (_, blockers_line) = (runtime.go(move || rx.recv()), line!());
    eventually(|| runtime.stats().handoffs > 0);
    for stop in [Arc::clone(&stop), Arc::clone(&stop)] {
        runtime.go(move || while !stop.load(Relaxed) {});
    }
    eventually(|| {
        let dump = runtime.dump();
        [
            GoroutineState::Blocked,
            GoroutineState::Preempted,
            GoroutineState::Running,
        ]
        .map(|state| count(&dump, state))
            == [1; 3]
    });
    eventually(|| runtime.stats().preemptions > 0);
    stop.store(true, Relaxed);
    drop(tx);
    eventually(|| runtime.stats().sites.len() == 2);
    let sites = runtime.stats().sites;
    let (blocker, hogs): (Vec<&gmp::SiteStats>, Vec<_>) =
        sites.iter().partition(|it| it.site.line() == blockers_line);
    assert!(
        blocker[0].handoffs > 0 && hogs[0].preemptions > 0,
        "{sites:?}"
    );
}

#[test]
fn a_hand_off_is_counted_for_the_goroutine_that_was_resumed() {
    let runtime = runtime(1);
    let blockers_line = runtime.run(|| {
        let block = || {
            gmp::yield_now();
            let (tx, rx) = mpsc::channel();
            gmp::go(move || tx.send(()));
            gmp::blocking(|| rx.recv()).unwrap();
        };
        let (blocker, line) = (gmp::go(block), line!());
        gmp::go(gmp::yield_now);
        blocker.join().unwrap();
        line
    });
    let sites = runtime.stats().sites;
    assert!(
        sites.iter().any(|it| it.site.line() == blockers_line),
        "{sites:?}"
    );
}

#[test]
fn identical_goroutines_are_grouped_and_the_odd_one_stands_out() {
    let (runtime, many) = (runtime(2), scaled(5_000, 100));
    for i in 0..=many {
        runtime.go(move || black_box(park_at_depth(usize::from(i == 7))));
    }
    let dump = settled(&runtime, many + 1);
    let text = dump.to_string();
    assert!(text.lines().count() < 24, "{text}");
    assert!(
        text.contains(&format!("\n{many} goroutines [park, ")),
        "{text}"
    );
    assert!(
        text.contains(&format!(" and {} more\n", many - 4)),
        "{text}"
    );
    assert_eq!(text.matches("\ngoroutine ").count(), 1, "{text}");
    assert!(format!("{dump:#}").matches(", ").count() >= many);
}

#[test]
fn wait_times_are_right_after_the_runtime_has_been_idle() {
    const IDLE: Duration = Duration::from_millis(300);
    const STEP: Duration = Duration::from_millis(10);
    let runtime = runtime(1);
    runtime.go(gmp::park);
    settled(&runtime, 1);
    thread::sleep(IDLE);
    let start = Instant::now();
    runtime.go(gmp::park);
    let dump = settled(&runtime, 2);
    let [old, new] = [0, 1].map(|i| dump.goroutines()[i].waited().unwrap());
    assert!(old >= new + IDLE - 2 * STEP, "{dump}");
    assert!(new <= start.elapsed() + IDLE / 2, "{dump}");
}

#[test]
fn dumps_under_load_list_each_goroutine_once_and_disturb_none() {
    let (runtime, stop) = (runtime(3), AtomicBool::new(false));
    let check = |dump: Dump| {
        let ids = BTreeSet::from_iter(dump.goroutines().iter().map(|g| g.id()));
        assert_eq!(ids.len(), dump.goroutines().len(), "{dump}");
        let players = dump
            .goroutines()
            .iter()
            .filter(|g| g.name() == Some("player"));
        assert_eq!(players.count(), 8, "{dump}");
    };
    let play = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        while !stop.load(Relaxed) {
            let _thread = (random.u8(..16) == 0).then(gmp::lock_os_thread);
            match random.u64(..4) {
                0 => gmp::yield_now(),
                1 => gmp::sleep(Duration::from_micros(50)),
                n => assert_eq!(gmp::go(move || (gmp::yield_now(), n).1).join().unwrap(), n),
            }
        }
    };
    runtime.run(|| {
        gmp::scope(|s| {
            for seed in 0..8 {
                Builder::new()
                    .name("player")
                    .go_scoped(s, move || play(seed))
                    .unwrap();
            }
            thread::scope(|threads| {
                let outside = threads.spawn(|| (0..100).for_each(|_| check(runtime.dump())));
                let inside = std::panic::catch_unwind(|| (0..100).for_each(|_| check(gmp::dump())));
                let outside = outside.join();
                stop.store(true, Relaxed);
                inside.and(outside).unwrap();
            });
        });
    });
}

#[test]
fn a_dump_ends_while_a_goroutine_is_woken_before_it_has_parked() {
    use gmp_park::{Park, Reason};
    limited(|| {
        let (runtime, release) = (runtime(2), Flag::default());
        let (own, (tx, rx)) = (release.clone(), std::sync::mpsc::channel());
        let sleeper = runtime.go(move || {
            tx.send(gmp::Parker::waker()).unwrap();
            own.spin();
            // SAFETY: the test wakes it once.
            unsafe { gmp::Parker::park(Reason::Sleep) };
        });
        // SAFETY: as above.
        unsafe { gmp::Parker::wake(rx.recv().unwrap()) };
        (0..20).for_each(|_| drop((thread::sleep(millis(1)), runtime.dump())));
        release.set();
        sleeper.join().unwrap();
    });
}

#[test]
fn the_latency_histogram_sees_a_wait_behind_a_busy_goroutine() {
    const BUSY: Duration = Duration::from_millis(2);
    let runtime = runtime(1);
    assert_eq!(runtime.stats().latency.samples(), 0);
    runtime.run(|| {
        for _ in 0..20 {
            let (queued, start) = (gmp::go(|| ()), Instant::now());
            while start.elapsed() < BUSY {}
            queued.join().unwrap();
        }
    });
    let latency = runtime.stats().latency;
    assert!(
        latency.samples() >= 5 && latency.quantile(1.0) >= BUSY,
        "{latency:?}"
    );
    // The last gap between samples is not counted yet.
    let waits: u64 = latency.buckets().map(|(_, count)| count).sum();
    assert!((15..200).contains(&waits), "{waits}");
}

#[test]
fn schedtrace_prints_a_line_in_each_period() {
    let ended = child(
        |command| _ = command.env("GMP_SCHEDTRACE", "5"),
        || {
            listening(|hear| {
                let _runtime = runtime(3);
                (0..3).for_each(|_| hear("ms: procs=3 "));
            });
        },
    );
    assert!(ended.status.success(), "{ended:#?}");
    let millis = |line: &str| line.strip_prefix("gmp ")?.split_once("ms")?.0.parse().ok();
    let times: Vec<u64> = ended.stderr.lines().filter_map(millis).collect();
    assert!(times[0] >= 5 && times[2] >= 15, "{times:?}");
}

#[test]
fn sigquit_prints_a_dump_and_the_program_goes_on() {
    let ended = child(
        |command| _ = command.env("GMP_SIGQUIT", "Dump"),
        || {
            listening(|hear| {
                let runtime = runtime(1);
                runtime.go(|| black_box(park_at_depth(0)));
                settled(&runtime, 1);
                for _ in 0..2 {
                    // SAFETY: it takes only a number.
                    unsafe { libc::raise(libc::SIGQUIT) };
                    hear("gmp: SIGQUIT");
                    hear("park_at_depth");
                }
            });
        },
    );
    assert!(ended.status.success(), "{ended:#?}");
}

#[test]
fn a_malformed_variable_is_an_error_that_names_it_and_its_value() {
    let build = || {
        if let Err(error) = gmp::Runtime::builder().build() {
            eprint!("{error}");
        }
    };
    let error = |name, value| child(|command| _ = command.env(name, value), build).stderr;
    for (name, value) in [
        ("GMP_SCHEDTRACE", "often"),
        ("GMP_STALL", "-1"),
        ("GMP_SIGQUIT", "1"),
        ("GMP_TRACE", "/dev/null/trace.json"),
    ] {
        let error = error(name, value);
        assert!(
            error.starts_with(&format!("{name} is {value:?}: ")),
            "{error}"
        );
    }
    for (name, value) in [
        ("GMP_SCHEDTRACE", "0"),
        ("GMP_STALL", "1e18"),
        ("GMP_SIGQUIT", "off"),
        ("GMP_TRACE", " "),
    ] {
        assert_eq!(error(name, value), "");
    }
}
