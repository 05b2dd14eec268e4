//! The floor for `cpu`: one plain thread for each P, with no scheduler in the way.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use bench_common::Job;
use bench_common::shape::CPU_MICROS;
use bench_common::work::{churn, seed};

fn main() {
    let mut job = Job::from_args();
    if job.name != "cpu" {
        job.unsupported();
    }
    job.start();
    // The end of the scope orders these relaxed updates before the final read.
    let (next, answer) = (AtomicU64::new(0), AtomicU64::new(0));
    thread::scope(|scope| {
        for _ in 0..job.procs {
            scope.spawn(|| {
                while let piece = next.fetch_add(1, Relaxed)
                    && piece < job.size
                {
                    answer.fetch_xor(churn(seed(piece), CPU_MICROS), Relaxed);
                }
            });
        }
    });
    job.finish(answer.into_inner())
}
