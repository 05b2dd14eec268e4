//! Prints a trace of one of the programs that `docs/scheduler.md` draws: `stealing` (the default),
//! `handoff` or `preemption`. Save it to a file, and open that in Perfetto.

use std::error::Error;
use std::time::{Duration, Instant};

const MILLISECOND: Duration = Duration::from_millis(1);

/// Spins until it has had the CPU for that long: a jump in the clock is time off it.
fn compute(millis: u32) {
    let (mut left, mut last) = (millis * MILLISECOND, Instant::now());
    while !left.is_zero() {
        let now = Instant::now();
        left = left.saturating_sub((now - last).min(MILLISECOND / 10));
        last = now;
    }
}

fn go(name: &str, f: impl FnOnce() + Send + 'static) -> gmp::JoinHandle<()> {
    let builder = gmp::Builder::new().name(name);
    builder.go(f).expect("the default stack size is valid")
}

/// Eight jobs start on one P's queue.
fn stealing() -> Vec<gmp::JoinHandle<()>> {
    let job = |name| go(name, || compute(1));
    ["a", "b", "c", "d", "e", "f", "g", "h"].map(job).into()
}

/// One goroutine blocks its thread, and tells nobody.
fn handoff() -> Vec<gmp::JoinHandle<()>> {
    let reader = go("reader", || {
        compute(1);
        std::thread::sleep(3 * MILLISECOND);
        gmp::yield_now();
        compute(1);
    });
    vec![reader, go("a", || compute(2)), go("b", || compute(2))]
}

/// One goroutine never waits, and another wants to run now and then.
fn preemption() -> Vec<gmp::JoinHandle<()>> {
    let ticker = go("tick", || {
        for _ in 0..3 {
            gmp::sleep(3 * MILLISECOND);
            compute(3);
        }
    });
    vec![ticker, go("hog", || compute(24))]
}

fn main() -> Result<(), Box<dyn Error>> {
    let (procs, program): (_, fn() -> _) = match std::env::args().nth(1).as_deref() {
        None | Some("stealing") => (2, stealing),
        Some("handoff") => (1, handoff),
        Some("preemption") => (1, preemption),
        Some(other) => {
            return Err(format!("{other:?} is not stealing, handoff or preemption").into());
        }
    };
    let run = || program().into_iter().for_each(|g| g.join().unwrap());
    let runtime = gmp::Runtime::builder().procs(procs).build()?;
    Ok(runtime.run(|| {
        // The first run starts the threads, which would otherwise take up much of the picture.
        run();
        gmp::trace::record(std::io::stdout(), run)
    })?)
}
