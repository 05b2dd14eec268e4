//! A runtime's gauges and counters.

use crate::sched::{Goroutines, Sched};
use crate::{Latency, SiteStats, runtime};
use std::fmt;

pub use gmp_context::BackendKind as Backend;

/// A look at a runtime. The figures are read one after another while it runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Ps.
    pub procs: usize,
    /// Ps that no M holds.
    pub idle_procs: usize,
    /// Ms: worker threads, whether running, blocked, paused or asleep.
    pub threads: usize,
    /// Ms that are looking for work.
    pub spinning: usize,
    /// Goroutines that have been spawned and have not finished.
    pub goroutines: usize,
    /// Runnable goroutines that belong to no P, the preempted among them.
    pub global_queue: usize,
    /// Runnable goroutines on each P.
    pub local_queues: Vec<usize>,
    /// Goroutines ever spawned.
    pub spawned: u64,
    /// Ms ever started.
    pub threads_started: u64,
    /// Times that a P took goroutines from another.
    pub steals: u64,
    /// Times that a blocked goroutine's P was handed on.
    pub handoffs: u64,
    /// Times that a goroutine was stopped at the end of its time slice.
    pub preemptions: u64,
    /// Hand-offs and preemptions by where the goroutine was spawned, the most first.
    pub sites: Vec<SiteStats>,
    /// How long goroutines have been runnable before they ran.
    pub latency: Latency,
    /// How goroutines get their own stack and TLS in this process.
    pub backend: Backend,
    /// Why that backend was chosen.
    pub backend_reason: &'static str,
}

impl Stats {
    pub(crate) fn of(sched: &Sched) -> Self {
        let stats = sched.stats();
        let (spawned, finished) = Goroutines::census(sched);
        let backend = gmp_context::backend().expect("a runtime starts only with a backend");
        Self {
            procs: stats.procs,
            idle_procs: stats.idle_procs,
            threads: stats.threads,
            spinning: stats.spinning,
            goroutines: (spawned - finished) as usize,
            global_queue: stats.global_queue,
            local_queues: stats.local_queues,
            spawned,
            threads_started: stats.threads_started,
            steals: stats.steals,
            handoffs: stats.handoffs,
            preemptions: stats.preemptions,
            sites: sched.host().inspect.sites(),
            latency: sched.host().inspect.latency(),
            backend: backend.kind,
            backend_reason: &backend.why,
        }
    }
}

/// One line of `name=value` pairs. `{:#}` adds why the backend was chosen, and a line for each of the
/// ten worst [`sites`](Stats::sites).
impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            procs,
            idle_procs,
            threads,
            spinning,
            goroutines,
            global_queue,
            local_queues,
            spawned,
            steals,
            handoffs,
            preemptions,
            backend,
            ..
        } = self;
        let [p50, p99] = [0.5, 0.99].map(|share| self.latency.quantile(share).as_micros());
        write!(
            f,
            "procs={procs} idle_procs={idle_procs} threads={threads} spinning={spinning} \
     goroutines={goroutines} global_queue={global_queue} local_queues={local_queues:?} \
     spawned={spawned} steals={steals} handoffs={handoffs} preemptions={preemptions} \
     latency_p50={p50}us latency_p99={p99}us backend={backend}"
        )?;
        if f.alternate() {
            write!(f, " ({})", self.backend_reason)?;
            self.sites
                .iter()
                .take(10)
                .try_for_each(|site| write!(f, "\n{site}"))?;
        }
        Ok(())
    }
}

/// The gauges and counters of the caller's runtime, or of the default one.
#[track_caller]
pub fn stats() -> Stats {
    Stats::of(runtime::current())
}
