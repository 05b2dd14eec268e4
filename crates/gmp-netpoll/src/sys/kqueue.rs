//! What is particular to macOS and the BSDs.

use mio::{Interest, Registry, Token};
use std::io;
use std::time::{Duration, Instant};

pub(crate) const INTEREST: Interest = Interest::READABLE.add(Interest::WRITABLE);

/// Whether events announce everything that makes a TCP read stop short of the queued data.
pub(crate) const REPORTS_BOUNDARIES: bool = false;

/// Ends a poll on time. `kevent`'s own timeout is in nanoseconds.
pub(crate) struct Alarm;

impl Alarm {
    pub(crate) fn new(_: &Registry, _: Token) -> io::Result<Self> {
        Ok(Self)
    }

    /// The timeout of a poll that is to end by `deadline`.
    pub(crate) fn set(&mut self, now: Instant, deadline: Instant) -> Option<Duration> {
        // macOS rejects a timeout of over 10^8 seconds, and a poll may return early.
        Some((deadline - now).min(Duration::from_secs(100_000_000)))
    }
}
