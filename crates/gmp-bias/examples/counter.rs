//! One thread counts, and another collects the count every millisecond.

use gmp_bias::Bias;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

const STEPS: u64 = 10_000_000;

fn count() {
    let (bias, count) = (Bias::<4>::new(), AtomicU64::new(0));
    let (start, mut total) = (Instant::now(), 0);
    thread::scope(|scope| {
        let owner = scope.spawn(|| {
            for _ in 0..STEPS {
                bias.own(
                    || count.store(count.load(Relaxed) + 1, Relaxed),
                    || _ = count.fetch_add(1, Relaxed),
                );
            }
        });
        while !owner.is_finished() {
            total += bias.visit(|| count.swap(0, Relaxed)).unwrap_or(0);
            thread::sleep(Duration::from_millis(1));
        }
    });
    assert_eq!(total + count.into_inner(), STEPS);
    let each = start.elapsed().as_nanos() as f64 / STEPS as f64;
    println!("{each:.1} ns a step, and none lost");
}

fn main() {
    count();
    println!("enabled: {}", gmp_bias::enable());
    count();
}
