//! A descriptor whose operations wait on a poller.

use crate::registration::Registration;
use crate::{Direction, Poller};
use gmp_park::Park;
use gmp_timer::{Monotonic, Tick};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{error, fmt, io};

/// A transfer of this many bytes never counts as short. At about 2 GiB, Linux cuts one whatever room
/// there is, and macOS refuses it.
pub const LARGEST_TRANSFER: usize = 1 << 30;

/// The cause inside the [`NotConnected`](io::ErrorKind::NotConnected) error of an operation on a
/// closed source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closed;

impl Closed {
    /// Whether `error` came from a close.
    pub fn caused(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the descriptor has been closed")
    }
}

impl error::Error for Closed {}

impl From<Closed> for io::Error {
    fn from(closed: Closed) -> Self {
        Self::new(io::ErrorKind::NotConnected, closed)
    }
}

/// A non-blocking descriptor, with operations that park their caller until they can go on.
pub struct Source<T, P: Park> {
    /// Before `io`, so that it leaves the poller while the descriptor is open.
    registration: Registration<P>,
    io: T,
}

impl<T: AsFd, P: Park> Source<T, P> {
    /// Wraps `io`, which must be in non-blocking mode and keep one descriptor for its whole life.
    /// It makes no system call.
    pub fn new(io: T) -> Self {
        Self {
            registration: Registration::new(io.as_fd().as_raw_fd()),
            io,
        }
    }
}

impl<T, P: Park> Source<T, P> {
    /// The wrapped value.
    pub fn get_ref(&self) -> &T {
        &self.io
    }

    /// Leaves the poller, and returns the wrapped value.
    pub fn into_inner(self) -> T {
        self.io
    }

    /// Registers with `poller` now, not at the first wait. A source that has a poller keeps it.
    ///
    /// # Errors
    ///
    /// If the source is closed, the poller is shut down, or the kernel cannot poll the descriptor.
    pub fn register(&self, poller: &Arc<Poller<P>>) -> io::Result<()> {
        self.registration.attach(&|| Ok(Arc::clone(poller)))
    }

    /// Repeats `operation` until its result is not `WouldBlock`, and waits in between. `poller` is
    /// called only if the source must wait and has no poller.
    ///
    /// # Errors
    ///
    /// The operation's own, `TimedOut`, or one of [`register`](Self::register)'s.
    #[inline]
    pub fn run<R>(
        &self,
        direction: Direction,
        poller: impl Fn() -> io::Result<Arc<Poller<P>>>,
        mut operation: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.registration
            .run(direction, poller, || operation(&self.io), |_| false)
    }

    /// [`run`](Self::run), for an operation that needs `&mut T`.
    #[inline]
    pub fn run_mut<R>(
        &mut self,
        direction: Direction,
        poller: impl Fn() -> io::Result<Arc<Poller<P>>>,
        mut operation: impl FnMut(&mut T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.registration
            .run(direction, poller, || operation(&mut self.io), |_| false)
    }

    /// [`run`](Self::run), for one TCP read or write of `wanted` bytes. After a shorter one, the
    /// next operation waits for an event before it tries. The crate's page says when that is right.
    #[inline]
    pub fn transfer(
        &self,
        direction: Direction,
        wanted: usize,
        poller: impl Fn() -> io::Result<Arc<Poller<P>>>,
        mut operation: impl FnMut(&T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let is_short = |&moved: &usize| 0 < moved && moved < wanted.min(LARGEST_TRANSFER);
        self.registration
            .run(direction, poller, || operation(&self.io), is_short)
    }

    /// From `deadline` on, operations fail with `TimedOut`, even those that could go on and those
    /// that already wait.
    pub fn set_deadline(&self, direction: Direction, deadline: Option<Instant>) {
        let deadline = deadline.map_or(Tick::NEVER, Monotonic::tick);
        self.registration
            .readiness
            .set_deadline(direction, deadline);
    }

    /// Limits how long each later operation waits.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for zero, as in `std`.
    pub fn set_timeout(&self, direction: Direction, timeout: Option<Duration>) -> io::Result<()> {
        if timeout == Some(Duration::ZERO) {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "a timeout cannot be zero",
            ));
        }
        self.registration.set_timeout(direction, timeout);
        Ok(())
    }

    /// The limit on each wait. It saturates at about 584 years.
    pub fn timeout(&self, direction: Direction) -> Option<Duration> {
        self.registration.timeout(direction)
    }

    /// Makes later operations return `WouldBlock` where they would wait.
    pub fn set_nonblocking(&self, nonblocking: bool) {
        self.registration.set_nonblocking(nonblocking);
    }

    /// Whether operations return `WouldBlock` where they would wait.
    pub fn is_nonblocking(&self) -> bool {
        self.registration.is_nonblocking()
    }

    /// Fails waiting and later operations with [`Closed`]. The descriptor stays open.
    pub fn close(&self) {
        self.close_with(|_| ());
    }

    /// [`close`](Self::close), and then `release`, unless the source was closed before. No other
    /// close returns until `release` has, so it must be brief, and must not park or close.
    pub fn close_with<R>(&self, release: impl FnOnce(&T) -> R) -> Option<R> {
        self.registration.close(|| release(&self.io))
    }

    /// Fails with [`Closed`] if the source has been closed.
    pub fn check_open(&self) -> io::Result<()> {
        self.registration.check_open()
    }
}

impl<T: fmt::Debug, P: Park> fmt::Debug for Source<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&self.io).finish()
    }
}
