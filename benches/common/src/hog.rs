//! `hog`: busy loops, and the watch on a sleeper that competes with them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::Job;
use crate::shape::HOG_NAP;
use crate::work::share;

/// The busy loops. Their flags publish no other data, so every access is relaxed.
#[derive(Default)]
pub struct Hogs {
    started: AtomicU64,
    stop: AtomicBool,
}

impl Hogs {
    /// Computes until the watch ends, with no call that a runtime could notice.
    #[expect(
        clippy::missing_spin_loop,
        reason = "it stands for computing, not for waiting"
    )]
    pub fn spin(&self) {
        self.started.fetch_add(1, Relaxed);
        while !self.stop.load(Relaxed) {}
    }
}

/// Times each sleep of the sleeper.
pub struct Watch {
    hogs: &'static Hogs,
    count: u64,
    end: Instant,
    last: Instant,
    longest: Duration,
}

impl Watch {
    /// Calls `spawn` for twice as many loops as there are Ps.
    pub fn start(job: &Job, spawn: impl Fn(&'static Hogs)) -> Watch {
        let (hogs, count) = (share(Hogs::default()), 2 * job.procs);
        (0..count).for_each(|_| spawn(hogs));
        let last = Instant::now();
        let end = last + Duration::from_millis(job.size);
        Watch {
            hogs,
            count,
            end,
            last,
            longest: HOG_NAP,
        }
    }

    /// Notes the time since the last call, and says whether to sleep again. The watch lasts until
    /// every loop has started, so a runtime cannot win by not running them.
    pub fn lap(&mut self) -> bool {
        let now = Instant::now();
        self.longest = self.longest.max(now - self.last);
        self.last = now;
        now < self.end || self.hogs.started.load(Relaxed) < self.count
    }

    /// Ends the loops, records the worst lateness and returns the number of loops that ran.
    pub fn report(self, job: &mut Job) -> u64 {
        self.hogs.stop.store(true, Relaxed);
        job.record("late_ms", (self.longest - HOG_NAP).as_secs_f64() * 1e3);
        self.hogs.started.load(Relaxed)
    }
}
