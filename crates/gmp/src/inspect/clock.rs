//! The coarse clock for wait times.
//!
//! The monitor sets it on each tick. Before the monitor sleeps it declares the clock stopped, and
//! until its next tick a goroutine that waits reads the real one.

use gmp_timer::{Clock, Monotonic};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

/// A stamp of 32 bits wraps after 497 days.
pub(super) const UNIT: Duration = Duration::from_millis(10);

/// The present stamp, from the real clock.
pub(super) fn read() -> u32 {
    (Monotonic.now().0 / UNIT.as_nanos() as u64) as u32
}

/// The time from one stamp to a later one.
pub(super) fn between(earlier: u32, later: u32) -> Duration {
    UNIT * later.wrapping_sub(earlier)
}

/// The time of the monitor's last tick, and how long the runtime has stood still.
#[derive(Default)]
pub(super) struct Coarse {
    now: AtomicU32,
    /// A goroutine may have run since the clock last stopped.
    stirred: AtomicBool,
    still_since: AtomicU32,
}

impl Coarse {
    #[inline(always)]
    pub(super) fn get(&self) -> u32 {
        self.now.load(Relaxed)
    }

    /// Every M reads this cache line, so it is written only when the value changes.
    pub(super) fn tick(&self, quiet: bool) {
        let now = read();
        if self.get() != now {
            self.now.store(now, Relaxed);
        }
        if !quiet {
            self.stir();
        } else if self.stirred.load(Relaxed) {
            self.still_since.store(now, Relaxed);
            // Release pairs with `still_since`.
            self.stirred.store(false, Release);
        }
    }

    /// Notes that a goroutine has run, which the monitor can miss as it wakes.
    pub(super) fn stir(&self) {
        if !self.stirred.load(Relaxed) {
            self.stirred.store(true, Relaxed);
        }
    }

    /// The stamp since which no goroutine has had a P, if none has one now.
    pub(super) fn still_since(&self) -> Option<u32> {
        (!self.stirred.load(Acquire)).then(|| self.still_since.load(Relaxed))
    }
}
