//! `forkjoin` on rayon, which is made for it.

use bench_common::Job;
use bench_common::shape::LEAF_MICROS;
use bench_common::work::{churn, seed};

fn main() {
    let mut job = Job::from_args();
    if job.name != "forkjoin" {
        job.unsupported();
    }
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(job.procs as usize)
        .build();
    pool.expect("start rayon").install(|| {
        job.start();
        let answer = forkjoin(0, job.size);
        job.finish(answer)
    })
}

fn forkjoin(first: u64, count: u64) -> u64 {
    if count == 1 {
        return churn(seed(first), LEAF_MICROS);
    }
    let half = count / 2;
    let (left, right) = rayon::join(
        || forkjoin(first, half),
        || forkjoin(first + half, count - half),
    );
    left ^ right
}
