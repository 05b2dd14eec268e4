//! The cost of a guarded stack with two pages in memory, from allocation to release.

use criterion::{Criterion, Throughput};
use gmp_stack::{Pool, Request, StackSource};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("stack");
    let pool = Pool::new();
    for count in [1, 64] {
        let cycle = || {
            let mut stacks = Vec::new();
            pool.allocate(
                Request {
                    size: 1 << 20,
                    count,
                    prefault: 8192,
                },
                &mut stacks,
            )
            .unwrap();
            stacks
                .iter_mut()
                .for_each(|stack| stack.pin_guard().unwrap());
            // SAFETY: they are this pool's, and unused.
            unsafe { pool.release(stacks) };
        };
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(format!("batch of {count}"), |bencher| bencher.iter(cycle));
    }
    group.finish();
    criterion.final_summary();
}
