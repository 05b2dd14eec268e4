//! Time as one machine word.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Nanoseconds since a clock's origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tick(pub u64);

impl Tick {
    /// A time that never comes.
    pub const NEVER: Self = Self(u64::MAX);

    /// `duration` later, or [`NEVER`](Self::NEVER) if that is out of range.
    #[inline]
    pub fn saturating_add(self, duration: Duration) -> Self {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(nanos))
    }

    /// The time since `earlier`, or zero if that is later.
    #[inline]
    pub fn saturating_duration_since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A source of time that never goes back.
pub trait Clock {
    /// The present time.
    fn now(&self) -> Tick;
}

/// The clock of [`Instant`]. Its origin is its first use in the process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Monotonic;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

impl Monotonic {
    /// The first tick that is not before `instant`, or [`Tick::NEVER`] if that is out of range.
    #[inline]
    pub fn tick(instant: Instant) -> Tick {
        Tick(0).saturating_add(instant.saturating_duration_since(*ORIGIN))
    }

    /// The instant of `tick`, or `None` if it never comes.
    #[inline]
    pub fn instant(tick: Tick) -> Option<Instant> {
        if tick == Tick::NEVER {
            return None;
        }
        ORIGIN.checked_add(Duration::from_nanos(tick.0))
    }
}

impl Clock for Monotonic {
    #[inline]
    fn now(&self) -> Tick {
        Self::tick(Instant::now())
    }
}
