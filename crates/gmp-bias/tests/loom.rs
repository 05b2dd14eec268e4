//! An owner against its visitors: an operation alone never overlaps a visit, and nothing is lost.
#![cfg(loom)]

use gmp_bias::Bias;
use loom::cell::Cell;
use loom::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use loom::thread;
use std::sync::Arc;

#[derive(Default)]
struct Counter {
    bias: Bias<1>,
    count: AtomicUsize,
    /// loom objects if two uses of it are not ordered.
    witness: Cell<()>,
}

fn race(operations: usize, visitors: usize) {
    gmp_bias::enable();
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        #[allow(clippy::arc_with_non_send_sync)]
        let counter = Arc::new(Counter::default());
        let visit = |counter: Arc<Counter>| {
            thread::spawn(move || {
                counter.bias.visit(|| {
                    counter.witness.set(());
                    counter.count.swap(0, Relaxed)
                })
            })
        };
        let visitors = Vec::from_iter((0..visitors).map(|_| visit(Arc::clone(&counter))));
        let count = &counter.count;
        for _ in 0..operations {
            let alone = || {
                counter.witness.set(());
                count.store(count.load(Relaxed) + 1, Relaxed);
            };
            counter.bias.own(alone, || _ = count.fetch_add(1, Relaxed));
        }
        let taken = visitors.into_iter().filter_map(|it| it.join().unwrap());
        assert_eq!(taken.sum::<usize>() + count.load(Relaxed), operations);
    });
}

#[test]
fn the_owner_loses_its_bias_and_wins_it_back() {
    race(3, 1);
}

#[test]
fn two_visitors_against_the_owner() {
    race(2, 2);
}
