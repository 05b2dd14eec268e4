//! One session of `cargo xtask stress`: random programs, one after another, and then a check that
//! the process is back at its baseline. It needs Linux.
//!
//! A program is made from its seed alone, though the schedule differs from run to run. Those with odd
//! seeds abandon goroutines, which leaks by contract. A session keeps to even seeds or to odd ones,
//! so that the allowance for those leaks cannot hide others.

mod actor;
mod caps;
mod ledger;
mod program;
mod resources;
mod scenes;
mod watchdog;

use std::time::{Duration, Instant};

fn main() {
    let args = std::env::args().skip(1).map(|arg| arg.parse::<u64>().ok());
    let [Some(first), Some(seconds), Some(memory), Some(threads)] = args.collect::<Vec<_>>()[..]
    else {
        eprintln!("usage: gmp-stress SEED SECONDS MAX_MIB MAX_THREADS (a cap of 0 is none)");
        std::process::exit(2);
    };
    watchdog::start();
    let baseline = resources::Baseline::take();
    let backend = program::backend();
    caps::impose(memory, threads);

    let (start, mut programs) = (Instant::now(), 0);
    let mut total = ledger::Totals::default();
    while programs == 0 || start.elapsed() < Duration::from_secs(seconds) {
        let seed = first.wrapping_add(2 * programs);
        watchdog::begin(seed);
        program::run(seed);
        total += ledger::audit();
        baseline.check_descriptors();
        programs += 1;
    }
    watchdog::rest();
    let usage = baseline.check_all(backend, programs, total.abandoned);
    println!("{backend}, from seed {first}: {programs} programs, {total}; {usage}");
}
