//! The due time of a timer's or a context's channel.
//!
//! Nothing fires. A receiver compares the due time with the clock, and parks no longer than until
//! then. So no tick is ever in flight, and an unused timeout costs no scheduler anything.

use std::time::{Duration, Instant};

pub(crate) struct Clock<T> {
    /// `None` is never.
    pub(crate) due: Option<Instant>,
    /// The time between ticks, if they repeat.
    pub(crate) period: Option<Duration>,
    /// Makes a tick's value. Without it, the channel disconnects when it is due.
    pub(crate) tick: Option<fn(Instant) -> T>,
}

impl<T> Clock<T> {
    pub(crate) fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }

    /// Takes the tick that is due, if one is. Ticks that were missed are skipped, and later ones
    /// keep their phase.
    pub(super) fn take_tick(&mut self, tick: fn(Instant) -> T) -> Option<T> {
        let due = self.due?;
        let now = Instant::now();
        let late = now.checked_duration_since(due)?;
        self.due = self.period.and_then(|period| {
            let into_period = late.as_nanos().checked_rem(period.as_nanos()).unwrap_or(0);
            now.checked_add(period - Duration::from_nanos_u128(into_period))
        });
        Some(tick(due))
    }
}
