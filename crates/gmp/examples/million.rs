//! Parks a million goroutines, shows what each costs, and wakes them all. It needs 12 GB of memory.
//!
//! `million [COUNT] [--watch]` parks another number, and with `--watch` stays to show the memory
//! going back to the OS.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs};

const EACH: usize = 12_000;

/// The sum of some fields of a file in `/proc`, in bytes. `None` on a system without it.
fn bytes_in(file: &str, fields: &[&str]) -> Option<usize> {
    let text = fs::read_to_string(file).ok()?;
    let field = |name: &&str| {
        let line = text.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse::<usize>().ok()
    };
    Some(fields.iter().map(field).sum::<Option<usize>>()? << 10)
}

/// Resident memory and page tables.
fn memory() -> Option<usize> {
    bytes_in("/proc/self/status", &["VmRSS:", "VmPTE:"])
}

/// A million, unless this backend or machine cannot take that many.
fn default_count() -> usize {
    let stats = gmp::stats();
    if stats.backend != gmp::Backend::Fast {
        println!(
            "each goroutine needs a thread here: {}",
            stats.backend_reason
        );
        return 1000;
    }
    let room = bytes_in("/proc/meminfo", &["MemAvailable:"]).unwrap_or(0) / 4 * 3 / EACH;
    if room < 1_000_000 {
        println!("there is not enough free memory for a million");
    }
    room.clamp(1, 1_000_000)
}

fn main() -> Result<(), String> {
    let (mut count, mut watch) = (None, false);
    for argument in env::args().skip(1) {
        match argument.parse() {
            Ok(number @ 1..) => count = Some(number),
            _ if argument == "--watch" => watch = true,
            _ => return Err(format!("{argument} is neither a count above 0 nor --watch")),
        }
    }
    gmp::run(|| park_and_wake(count.unwrap_or_else(default_count), watch));
    Ok(())
}

fn park_and_wake(count: usize, watch: bool) {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let (before, start) = (memory(), Instant::now());
    let grown = || Some(memory()?.saturating_sub(before?));

    let wait = || {
        STARTED.fetch_add(1, Relaxed);
        gmp::park();
    };
    let goroutines: Vec<_> = (0..count).map(|_| gmp::go(wait)).collect();
    while STARTED.load(Relaxed) < count {
        gmp::sleep(Duration::from_millis(1));
    }
    println!(
        "{count} goroutines are waiting after {:.2?}",
        start.elapsed()
    );
    let peak = grown();
    if let Some(peak) = peak {
        println!("each takes {} bytes, page tables included", peak / count);
    }

    let start = Instant::now();
    for goroutine in goroutines {
        goroutine.goroutine().ready();
        goroutine.join().unwrap();
    }
    println!("all have finished after another {:.2?}", start.elapsed());

    let floor = peak.unwrap_or(0) / 20 + (4 << 20);
    while let Some(left) = grown().filter(|&left| watch && left > floor) {
        println!("{:4.0?}: {} MB left", start.elapsed(), left / 1_000_000);
        gmp::sleep(Duration::from_secs(2));
    }
}
