//! What allocating costs inside a goroutine.

use std::hint::black_box;
use std::time::Instant;

fn block(size: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(black_box(size)))
}

/// Prints the least time for one of the `count` operations that `round` does, in nanoseconds. The
/// least of many short rounds is the one that nothing interrupted.
fn measure(name: &str, count: usize, mut round: impl FnMut()) {
    let time = |_| {
        let start = Instant::now();
        round();
        start.elapsed()
    };
    let best = (0..200).map(time).min().unwrap();
    println!("{name}\t{:.1}", best.as_nanos() as f64 / count as f64);
}

/// Prints a line for each workload: its name, a tab, and nanoseconds for one allocation and free.
pub(crate) fn print() {
    const COUNT: usize = 10_000;
    #[repr(align(128))]
    struct Padded(#[allow(dead_code)] u8);

    gmp::run(|| {
        for size in [32, 4 << 10, 128 << 10] {
            measure(&format!("{size} B, freed at once"), COUNT, || {
                (0..COUNT).for_each(|_| drop(block(size)));
            });
        }
        let mut kept = Vec::with_capacity(COUNT);
        measure("64 B, 10,000 and then freed", COUNT, || {
            kept.extend((0..COUNT).map(|_| block(64)));
            kept.clear();
        });
        let mut rng = fastrand::Rng::with_seed(1);
        kept.resize(1000, Vec::new());
        measure("8 B to 2 KiB, 1,000 live, at random", COUNT, || {
            for _ in 0..COUNT {
                let most = 16 << rng.u32(..8);
                kept[rng.usize(..1000)] = block(rng.usize(8..most));
            }
        });
        measure("256 B, zeroed", COUNT, || {
            (0..COUNT).for_each(|_| drop(black_box(vec![0u8; black_box(256)])));
        });
        measure("aligned to 128 B", COUNT, || {
            (0..COUNT).for_each(|_| drop(black_box(Box::new(Padded(0)))));
        });
        measure("a Vec doubled from 8 B to 4 KiB", 1000, || {
            for _ in 0..1000 {
                let mut bytes = block(8);
                (4..=12).for_each(|bits| black_box(&mut bytes).reserve_exact(1 << bits));
            }
        });
        measure("1 MiB, a byte written to each page", 100, || {
            for _ in 0..100 {
                let mut bytes = block(1 << 20);
                for page in black_box(bytes.spare_capacity_mut()).chunks_mut(4096) {
                    page[0].write(1);
                }
                black_box(&bytes);
            }
        });
    });
}
