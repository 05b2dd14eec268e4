//! Noticing that slices are long, without reading the clock for short ones.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Beside a slice this long, a look at the clock costs nothing.
const LONG_SLICE: Duration = Duration::from_micros(20);
/// After a long slice, this many more are timed one by one.
const TIMED_SLICES: u8 = 32;

#[derive(Default)]
pub(crate) struct Stopwatch {
    left: Cell<u8>,
    /// The time and the number of the slice at the last look.
    last: Cell<Option<(Instant, u32)>>,
}

impl Stopwatch {
    /// Whether it wants to see the next slice.
    #[inline(always)]
    pub(crate) fn is_running(&self) -> bool {
        self.left.get() > 0
    }

    /// Whether the slices before this one, since the last call, were long on average.
    pub(crate) fn slices_are_long(&self, slice: u32) -> bool {
        // A model cannot depend on the clock.
        if cfg!(loom) {
            return false;
        }
        let now = Instant::now();
        let before = self.last.replace(Some((now, slice)));
        let long = before
            .is_some_and(|(then, first)| now - then >= LONG_SLICE * slice.wrapping_sub(first));
        self.left.update(|left| {
            if long {
                TIMED_SLICES
            } else {
                left.saturating_sub(1)
            }
        });
        long
    }
}
