//! The cost of a switch, and of making and retiring contexts.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use gmp_context::{Body, Context, create, leave, retire, switch};

const BATCH: usize = 64;

/// Switches left to make. Relaxed: one context runs at a time.
static LEFT: AtomicU64 = AtomicU64::new(0);

/// Passes on to the next in a ring, or, in none, leaves once and then ends.
#[derive(Default)]
struct Link(OnceLock<Context<Link>>);

/// Not inlined, like a scheduler's `park`, so that the cost of returning from it is counted.
#[inline(never)]
fn pass_on(this: Context<Link>, next: Context<Link>) {
    // SAFETY: we run in `this`, and rings are never retired.
    unsafe {
        match LEFT.load(Relaxed).checked_sub(1) {
            None => leave(this),
            Some(left) => {
                LEFT.store(left, Relaxed);
                switch(this, next.claim());
            }
        }
    }
}

impl Body for Link {
    const STACK_SETTING: &'static str = "the benchmark";

    fn run(this: Context<Self>) {
        // SAFETY: we run in `this`.
        unsafe {
            while let Some(&next) = this.body().0.get() {
                pass_on(this, next);
            }
            leave(this);
        }
    }

    fn describe(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        out.write_str("a link")
    }
}

fn links(count: usize) -> Vec<Context<Link>> {
    let mut contexts = Vec::new();
    create(1 << 20, count, Link::default, &mut contexts).unwrap();
    contexts
}

fn switching(criterion: &mut Criterion) {
    for size in [2, 100, 10_000] {
        let ring = links(size);
        for (link, &next) in ring.iter().zip(ring.iter().cycle().skip(1)) {
            // SAFETY: rings are never retired.
            unsafe { link.body() }.0.set(next).unwrap();
        }
        criterion.bench_function(&format!("switch/ring of {size}"), |bencher| {
            bencher.iter_custom(|switches| {
                LEFT.store(switches, Relaxed);
                let start = Instant::now();
                // SAFETY: as above.
                unsafe { ring[0].claim() }.enter();
                start.elapsed()
            });
        });
    }
}

/// Times a batch from nothing to its first suspension, and from there to nothing.
fn life_cycle() -> [Duration; 2] {
    let start = Instant::now();
    let contexts = links(BATCH);
    // SAFETY: they are ours alone, and end when resumed a second time.
    unsafe {
        contexts.iter().for_each(|context| context.claim().enter());
        let made = start.elapsed();
        retire(contexts.iter().map(|context| context.claim()).collect());
        [made, start.elapsed() - made]
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    switching(&mut criterion);
    let mut group = criterion.benchmark_group("batch of 64");
    group.throughput(Throughput::Elements(BATCH as u64));
    for (phase, name) in ["create and start", "retire"].into_iter().enumerate() {
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|times| (0..times).map(|_| life_cycle()[phase]).sum())
        });
    }
    group.finish();
    criterion.final_summary();
}
