//! Traces, read back with a strict parser.

use crate::support::{child, eventually, run_on, runtime, scaled};
use gmp::trace::record;
use serde_json::Value;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, io, process};

struct Trace(Value);

fn nanos(micros: &Value) -> u64 {
    (micros.as_f64().unwrap() * 1e3).round() as u64
}

fn span(slice: &Value) -> (u64, u64) {
    (
        nanos(&slice["ts"]),
        nanos(&slice["ts"]) + nanos(&slice["dur"]),
    )
}

impl Trace {
    /// Parses a trace, and checks what must hold for all.
    fn parse(json: &[u8]) -> Self {
        let trace = Self(serde_json::from_slice(json).unwrap());
        for key in ["/tid", "/args/goroutine"] {
            let mut lanes: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for slice in trace
                .with("ph", "X")
                .filter(|slice| slice["cat"] != "ready")
            {
                let lane = slice.pointer(key).unwrap().as_u64().unwrap();
                lanes.entry(lane).or_default().push(span(slice));
            }
            for (lane, spans) in &mut lanes {
                spans.sort_unstable();
                let overlap = spans.windows(2).find(|pair| pair[0].1 > pair[1].0);
                assert_eq!(overlap, None, "{key} {lane}");
            }
        }
        for (start, end) in trace.with("ph", "s").zip(trace.with("ph", "f")) {
            assert!(start["id"] == end["id"] && nanos(&start["ts"]) <= nanos(&end["ts"]));
        }
        trace
    }

    fn of(procs: usize, body: impl FnOnce() + Send) -> Self {
        let mut json = Vec::new();
        run_on(procs, || record(&mut json, body)).unwrap();
        Self::parse(&json)
    }

    fn with(&self, field: &str, value: &str) -> impl Iterator<Item = &Value> {
        let events = self.0["traceEvents"].as_array().unwrap().iter();
        events.filter(move |event| event[field] == value)
    }

    /// The name of the slice that an end of an arrow lies in.
    fn around(&self, point: &Value) -> &str {
        let at = nanos(&point["ts"]);
        let holds = |slice: &&Value| {
            slice["tid"] == point["tid"] && (span(slice).0..=span(slice).1).contains(&at)
        };
        self.with("ph", "X").filter(holds).last().unwrap()["name"]
            .as_str()
            .unwrap()
    }

    fn dropped(&self) -> u64 {
        self.0["otherData"]["dropped_events"].as_u64().unwrap()
    }
}

fn go(name: &str, f: impl FnOnce() + Send + 'static) -> gmp::JoinHandle<()> {
    gmp::Builder::new().name(name).go(f).unwrap()
}

#[test]
fn runs_end_with_their_reasons_and_arrows_lead_from_waker_to_woken() {
    let trace = Trace::of(1, || {
        let sleeper = go("sleeper", || gmp::sleep(Duration::from_millis(20)));
        gmp::yield_now();
        sleeper.join().unwrap();
    });
    let runs = trace
        .with("name", "sleeper")
        .map(|run| run["args"]["until"].as_str().unwrap());
    // A busy machine adds hand-offs and preemptions.
    let ends: Vec<_> = runs
        .filter(|end| ["sleep", "finished"].contains(end))
        .collect();
    assert_eq!(ends, ["sleep", "finished"]);
    let arrows: Vec<_> = (trace.with("ph", "s").zip(trace.with("ph", "f")))
        .map(|(start, end)| (trace.around(start), trace.around(end)))
        .collect();
    for arrow in [
        ("main", "sleeper"),
        ("wake", "sleeper"),
        ("sleeper", "main"),
    ] {
        assert!(arrows.contains(&arrow), "{arrow:?} in {arrows:?}");
    }
    assert_eq!(trace.dropped(), 0);
}

#[test]
fn a_steal_is_marked_on_the_thiefs_track() {
    let trace = Trace::of(2, || {
        let before = gmp::stats().steals;
        while gmp::stats().steals < before + 2 {
            let stolen = gmp::go(|| ());
            while !stolen.is_finished() {}
        }
    });
    let steal = trace.with("name", "steal").next().unwrap();
    let track = trace
        .with("name", "thread_name")
        .find(|it| it["tid"] == steal["tid"]);
    let pair = [&track.unwrap()["args"]["name"], &steal["args"]["from"]];
    assert!(pair == ["P0", "P1"] || pair == ["P1", "P0"], "{pair:?}");
    assert_eq!(steal["args"]["goroutines"], 1);
}

#[test]
fn a_blocked_goroutine_moves_from_its_p_to_its_m() {
    let trace = Trace::of(1, || {
        let (tx, rx) = mpsc::channel();
        gmp::go(move || {
            eventually(|| gmp::stats().handoffs > 0);
            tx.send(()).unwrap();
        });
        gmp::blocking(|| rx.recv()).unwrap();
    });
    assert_ne!(trace.with("name", "hand-off").count(), 0);
    assert_ne!(trace.with("name", "main (blocked)").count(), 0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_preempted_goroutine_leaves_its_p_and_comes_back() {
    static TURNS: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
    let trace = Trace::of(1, || {
        let other = gmp::go(|| {
            TURNS[0].store(true, Relaxed);
            while !TURNS[1].load(Relaxed) {
                std::hint::spin_loop();
            }
        });
        while !TURNS[0].load(Relaxed) {
            std::hint::spin_loop();
        }
        TURNS[1].store(true, Relaxed);
        other.join().unwrap();
    });
    assert_ne!(trace.with("name", "preempt").count(), 0);
    let paused = span(trace.with("name", "main (preempted)").next().unwrap());
    assert!(
        trace
            .with("name", "main")
            .any(|run| span(run).1 == paused.0)
    );
    assert!(
        trace
            .with("name", "main")
            .any(|run| span(run).0 >= paused.1)
    );
}

#[test]
fn no_runs_overlap_under_a_mixed_load() {
    let steps = scaled(200, 40);
    let trace = Trace::of(3, || {
        gmp::scope(|s| {
            for seed in 0..12 {
                let mut random = fastrand::Rng::with_seed(seed);
                let mut step = move || match random.u8(..16) {
                    0 => std::thread::sleep(Duration::from_micros(300)),
                    1 => gmp::sleep(Duration::from_micros(100)),
                    2 => (gmp::lock_os_thread(), gmp::yield_now()).1,
                    3..8 => gmp::yield_now(),
                    _ => gmp::go(|| ()).join().unwrap(),
                };
                s.go(move || (0..steps).for_each(|_| step()));
            }
        });
    });
    assert!(trace.with("cat", "run").count() > 12 * steps);
}

#[test]
fn any_name_stays_text() {
    let name = "\"},{\\ \n\0\u{2028} <script>é🦀";
    let trace = Trace::of(1, || go(name, || ()).join().unwrap());
    assert_ne!(trace.with("name", name).count(), 0);
}

#[test]
fn a_long_trace_is_bounded_and_counts_what_it_dropped() {
    // Each is two events, and on one P with nothing else to run it needs no switch.
    const YIELDS: u64 = 300_000;
    /// Keeps the last line, and counts the others.
    #[derive(Default)]
    struct Tail(Vec<u8>, u64);
    impl io::Write for Tail {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.1 += bytes.len() as u64;
            self.0.drain(..self.0.len().saturating_sub(100));
            self.0.write(bytes)
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (runtime, mut tail) = (runtime(1), Tail::default());
    runtime
        .run(|| record(&mut tail, || (0..YIELDS).for_each(|_| gmp::yield_now())))
        .unwrap();
    let text = String::from_utf8(tail.0).unwrap();
    let other: Value =
        serde_json::from_str(&text.replace(&text[..text.rfind("\"otherData").unwrap()], "{"))
            .unwrap();
    let dropped = Trace(other).dropped();
    assert!((100_000..110_000).contains(&dropped), "{dropped}");
    assert!(tail.1 < 250_000 * 200, "{}", tail.1);

    let mut json = Vec::new();
    runtime.run(|| record(&mut json, || ())).unwrap();
    assert_eq!(Trace::parse(&json).dropped(), 0);
}

#[test]
fn a_nested_trace_a_failing_writer_and_a_panic_leave_the_tracer_usable() {
    run_on(1, || {
        let nested = record(io::sink(), || record(io::sink(), || unreachable!()));
        assert_eq!(
            nested.unwrap().unwrap_err().kind(),
            io::ErrorKind::ResourceBusy
        );
        let full = record(&mut [0; 10][..], || ());
        assert_eq!(full.unwrap_err().kind(), io::ErrorKind::WriteZero);
        let mut json = Vec::new();
        let panicking = || record(&mut json, || std::panic::resume_unwind(Box::new(())));
        catch_unwind::<_, io::Result<()>>(AssertUnwindSafe(panicking)).unwrap_err();
        assert_ne!(Trace::parse(&json).with("name", "main").count(), 0);
    });
}

#[test]
fn the_variable_traces_the_last_run() {
    let path = env::temp_dir().join(format!("gmp trace {}.json", process::id()));
    let ended = child(
        |command| _ = command.env("GMP_TRACE", &path),
        || {
            gmp::run(|| (0..50).for_each(|_| go("earlier", || ()).join().unwrap()));
            gmp::run(|| go("later", || ()).join().unwrap());
            drop(runtime(1));
        },
    );
    assert!(ended.status.success(), "{ended:#?}");
    let trace = Trace::parse(&fs::read(&path).unwrap());
    fs::remove_file(path).unwrap();
    assert_eq!(trace.with("name", "earlier").count(), 0);
    assert_ne!(trace.with("name", "later").count(), 0);
}
