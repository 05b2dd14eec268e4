//! What a waiting goroutine costs.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// Resident anonymous memory and page tables, in bytes.
fn footprint() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib = |name| -> usize {
        let line = status.lines().find_map(|line| line.strip_prefix(name));
        line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
    };
    (kib("RssAnon:") + kib("VmPTE:")) << 10
}

/// The bytes that each of `count` more goroutines adds as it waits. With `allocating`, each has
/// first allocated and freed blocks of a dozen sizes.
pub(crate) fn per_goroutine(count: usize, allocating: bool) -> usize {
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    let goroutine = move || {
        if allocating {
            (0..12).for_each(|step| drop(black_box(vec![1u8; 16 + step * step * 16])));
        }
        WAITING.fetch_add(1, Ordering::Relaxed);
        gmp::sleep(Duration::from_secs(3600));
    };
    let footprint_with = |total| {
        (WAITING.load(Ordering::Relaxed)..total).for_each(|_| drop(gmp::go(goroutine)));
        while WAITING.load(Ordering::Relaxed) < total {
            gmp::sleep(Duration::from_millis(1));
        }
        footprint()
    };
    // One thread, so that no new worker's heap is counted against the goroutines.
    let runtime = gmp::Runtime::builder().procs(1).max_threads(1);
    runtime.build().unwrap().run(|| {
        let before = footprint_with(count / 10);
        (footprint_with(count / 10 + count) - before) / count
    })
}
