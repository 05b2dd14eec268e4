//! Timers. They are never early, and a timeout that is not waited for costs the scheduler nothing.

use crate::Parker;
use crate::chan::Receiver;
use gmp_sync::time;
use std::time::{Duration, Instant};

pub use crate::sleep::{AfterFunc, after_func, sleep_until};

/// One tick, which can be moved or stopped.
pub type Timer = time::Timer<Parker>;
/// Repeated ticks, whose period can be changed.
pub type Ticker = time::Ticker<Parker>;

/// Delivers its due time once, after `delay`. It never disconnects.
pub fn after(delay: Duration) -> Receiver<Instant> {
    time::after(delay)
}

/// Delivers `when` once, at that instant. It never disconnects.
pub fn at(when: Instant) -> Receiver<Instant> {
    time::at(when)
}

/// Delivers a due time every `period`. A slow receiver gets one late tick and misses the rest.
pub fn tick(period: Duration) -> Receiver<Instant> {
    time::tick(period)
}
