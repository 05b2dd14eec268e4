//! What the queue's operations cost with no contention.

use criterion::Criterion;
use gmp_queue::{Global, Owner};
use std::hint::black_box;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let (global, mine, theirs) = (Global::new(), Owner::new(), Owner::new());
    for task in 0..128 {
        mine.push(Box::new(task), &global);
    }
    criterion.bench_function("pop, push", |bench| {
        bench.iter(|| mine.push(black_box(mine.pop().unwrap()), &global));
    });
    mine.push_next(Box::new(0), &global);
    criterion.bench_function("pop_next, push_next", |bench| {
        bench.iter(|| mine.push_next(black_box(mine.pop_next().unwrap()), &global));
    });
    let thief = mine.thief();
    criterion.bench_function("steal 64, push them back", |bench| {
        bench.iter(|| {
            mine.push(thief.steal_into(&theirs).unwrap(), &global);
            while let Some(task) = theirs.pop() {
                mine.push(task, &global);
            }
        });
    });
    criterion.final_summary();
}
