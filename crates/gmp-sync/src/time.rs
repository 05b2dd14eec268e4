//! Channels that deliver the time.
//!
//! They hold a due time and nothing else: a receiver parks until then. Making, resetting or
//! dropping one involves no scheduler, and no tick is ever in flight to arrive after a reset. For a
//! [`Select`](crate::chan::Select), it is `select()` that counts as the receive.

use crate::chan::{Chan, Clock, Receiver};
use gmp_park::{Park, Threads};
use std::convert::identity;
use std::fmt;
use std::time::{Duration, Instant};

fn ticks(due: Option<Instant>, period: Option<Duration>) -> Clock<Instant> {
    Clock {
        due,
        period,
        tick: Some(identity),
    }
}

fn once_after(delay: Duration) -> Clock<Instant> {
    ticks(Instant::now().checked_add(delay), None)
}

fn every(period: Duration) -> Clock<Instant> {
    Clock {
        period: Some(period),
        ..once_after(period)
    }
}

fn set<P: Park>(receiver: &Receiver<Instant, P>, clock: Clock<Instant>) -> bool {
    receiver.chan.is_some_and(|chan| chan.set_clock(clock))
}

/// Delivers its due time once, after `delay`. It never disconnects.
pub fn after<P: Park>(delay: Duration) -> Receiver<Instant, P> {
    Chan::timed(once_after(delay))
}

/// Delivers `when` once, at that instant. It never disconnects.
pub fn at<P: Park>(when: Instant) -> Receiver<Instant, P> {
    Chan::timed(ticks(Some(when), None))
}

/// Delivers a due time every `period`. A slow receiver gets one late tick and misses the rest.
pub fn tick<P: Park>(period: Duration) -> Receiver<Instant, P> {
    Chan::timed(every(period))
}

/// [`after`], with a way to move or stop the tick.
pub struct Timer<P: Park = Threads>(Receiver<Instant, P>);

impl<P: Park> Timer<P> {
    /// A timer that is due after `delay`.
    pub fn new(delay: Duration) -> Self {
        Self(after(delay))
    }

    /// Where the tick arrives. A clone outlives the timer, and still gets the tick.
    pub fn receiver(&self) -> &Receiver<Instant, P> {
        &self.0
    }

    /// Makes the timer due after `delay`, and says whether that replaced a tick that had not been
    /// received. No earlier tick can be received once this returns.
    pub fn reset(&self, delay: Duration) -> bool {
        set(&self.0, once_after(delay))
    }

    /// Withdraws the tick, and says whether it had not been received yet.
    pub fn stop(&self) -> bool {
        set(&self.0, ticks(None, None))
    }
}

impl<P: Park> fmt::Debug for Timer<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Timer { .. }")
    }
}

/// [`tick`], with a way to change the period or stop.
pub struct Ticker<P: Park = Threads>(Receiver<Instant, P>);

#[track_caller]
fn ticker_clock(period: Duration) -> Clock<Instant> {
    assert!(!period.is_zero(), "a `Ticker`'s period must not be zero");
    every(period)
}

impl<P: Park> Ticker<P> {
    /// A ticker whose first tick is one `period` away.
    ///
    /// # Panics
    ///
    /// If `period` is zero.
    #[track_caller]
    pub fn new(period: Duration) -> Self {
        Self(Chan::timed(ticker_clock(period)))
    }

    /// Where the ticks arrive. A clone outlives the ticker, and still gets ticks.
    pub fn receiver(&self) -> &Receiver<Instant, P> {
        &self.0
    }

    /// Starts again with a new period. No earlier tick can be received once this returns.
    ///
    /// # Panics
    ///
    /// If `period` is zero.
    #[track_caller]
    pub fn reset(&self, period: Duration) {
        set(&self.0, ticker_clock(period));
    }

    /// Stops the ticks, even one that is due. The channel stays connected.
    pub fn stop(&self) {
        set(&self.0, ticks(None, None));
    }
}

impl<P: Park> fmt::Debug for Ticker<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Ticker { .. }")
    }
}
