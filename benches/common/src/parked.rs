//! The workloads that build on `park`, for the runtimes whose calls look blocking.

use crate::Job;
use crate::probe::footprint;

/// A side's `park`: starts that many waiters, makes the call, releases them and counts them.
pub type Park = fn(u64, &mut dyn FnMut()) -> u64;

/// `park_warm`: only the second round is timed.
pub fn warm(job: &mut Job, park: Park) -> u64 {
    park(job.size, &mut || ());
    job.start();
    park(job.size, &mut || ())
}

/// `memory`: the growth of the process while all of them wait.
pub fn memory(job: &mut Job, park: Park) -> u64 {
    let (count, before) = (job.size, footprint());
    park(count, &mut || {
        job.record("bytes", (footprint() - before) / count as f64)
    })
}
