//! One descriptor's place in a poller, and the loop of trying and waiting.

use crate::readiness::{Direction, Readiness, Waited};
use crate::{Closed, Poller};
use gmp_park::Park;
use gmp_park::shim::atomic::{AtomicBool, AtomicU64, Ordering};
use gmp_park::shim::{Mutex, MutexGuard};
use gmp_timer::{Clock, Monotonic, Tick};
use mio::Token;
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

type Home<P> = Option<(Arc<Poller<P>>, Token)>;

/// It must be dropped before `fd` is closed.
pub(crate) struct Registration<P: Park> {
    fd: RawFd,
    pub(crate) readiness: Arc<Readiness<P>>,
    /// In nanoseconds, or 0 for none. The two settings guard no memory, so they are relaxed.
    timeouts: [AtomicU64; 2],
    nonblocking: AtomicBool,
    /// The outermost lock.
    home: Mutex<Home<P>>,
}

/// Passes an event on to the next waiter, however the operation ends.
struct Baton<'a, P: Park>(&'a Readiness<P>, Direction);

impl<P: Park> Drop for Baton<'_, P> {
    fn drop(&mut self) {
        self.0.relay(self.1);
    }
}

impl<P: Park> Registration<P> {
    pub(crate) fn new(fd: RawFd) -> Self {
        Self {
            fd,
            readiness: Arc::new(Readiness::new()),
            timeouts: [AtomicU64::new(0), AtomicU64::new(0)],
            nonblocking: AtomicBool::new(false),
            home: Mutex::new(None),
        }
    }

    pub(crate) fn timeout(&self, direction: Direction) -> Option<Duration> {
        let nanos = self.timeouts[direction as usize].load(Ordering::Relaxed);
        (nanos != 0).then(|| Duration::from_nanos(nanos))
    }

    pub(crate) fn set_timeout(&self, direction: Direction, timeout: Option<Duration>) {
        let nanos = timeout.map_or(0, |timeout| Tick(0).saturating_add(timeout).0);
        self.timeouts[direction as usize].store(nanos, Ordering::Relaxed);
    }

    pub(crate) fn is_nonblocking(&self) -> bool {
        self.nonblocking.load(Ordering::Relaxed)
    }

    pub(crate) fn set_nonblocking(&self, nonblocking: bool) {
        self.nonblocking.store(nonblocking, Ordering::Relaxed);
    }

    pub(crate) fn check_open(&self) -> io::Result<()> {
        match self.readiness.is_closed() {
            true => Err(Closed.into()),
            false => Ok(()),
        }
    }

    /// Repeats `operation` until it does not block. `is_short` says whether a success also shows
    /// that the next attempt would.
    #[inline]
    pub(crate) fn run<R>(
        &self,
        direction: Direction,
        poller: impl Fn() -> io::Result<Arc<Poller<P>>>,
        mut operation: impl FnMut() -> io::Result<R>,
        is_short: impl Fn(&R) -> bool,
    ) -> io::Result<R> {
        let readiness = &*self.readiness;
        let side = readiness.side(direction);
        let nonblocking = self.is_nonblocking();
        let (mut limit, mut timed_out, mut baton) = (None, false, None);
        loop {
            let (seen, deadline) = (side.status(), side.deadline());
            if seen.is_closed() {
                return Err(Closed.into());
            }
            if deadline != Tick::NEVER && deadline <= Monotonic.now() {
                return Err(ErrorKind::TimedOut.into());
            }
            // The poller may lag, so only the kernel can justify `WouldBlock` or a timeout.
            if !side.is_exhausted(seen) || nonblocking || timed_out {
                match operation() {
                    Ok(result) => {
                        if is_short(&result) && seen.trusts_short_transfers() {
                            side.exhaust(seen);
                        }
                        return Ok(result);
                    }
                    // The closer may have changed the descriptor under the operation.
                    Err(_) if readiness.is_closed() => return Err(Closed.into()),
                    Err(error) if error.kind() != ErrorKind::WouldBlock || nonblocking => {
                        return Err(error);
                    }
                    Err(_) if timed_out => return Err(ErrorKind::TimedOut.into()),
                    Err(_) => side.exhaust(seen),
                }
            }
            let limit = *limit.get_or_insert_with(|| self.limit(direction));
            match readiness.wait(direction, seen, deadline, limit) {
                Waited::Changed => {}
                Waited::FirstOfMany => _ = baton.get_or_insert_with(|| Baton(readiness, direction)),
                Waited::TimedOut => timed_out = limit <= deadline,
                Waited::Unwatched => self.attach(&poller)?,
            }
        }
    }

    /// When the timeout of an operation that starts to wait now runs out.
    fn limit(&self, direction: Direction) -> Tick {
        let timeout = self.timeout(direction);
        timeout.map_or(Tick::NEVER, |timeout| {
            Monotonic.now().saturating_add(timeout)
        })
    }

    fn home(&self) -> MutexGuard<'_, Home<P>> {
        self.home.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has a poller watch the descriptor, unless one does.
    #[cold]
    pub(crate) fn attach(&self, choose: &dyn Fn() -> io::Result<Arc<Poller<P>>>) -> io::Result<()> {
        let mut poller = choose()?;
        // A poller may be shut down just after it is chosen, so ask until the answer repeats.
        while !self.try_attach(&poller)? {
            let refused = std::mem::replace(&mut poller, choose()?);
            if Arc::ptr_eq(&refused, &poller) {
                return Err(io::Error::other("the poller has been shut down"));
            }
        }
        Ok(())
    }

    fn try_attach(&self, poller: &Arc<Poller<P>>) -> io::Result<bool> {
        let mut home = self.home();
        self.check_open()?;
        if self.readiness.is_watched() {
            return Ok(true);
        }
        self.leave(&mut home);
        *home = poller
            .add(self.fd, &self.readiness)?
            .map(|token| (Arc::clone(poller), token));
        Ok(home.is_some())
    }

    fn leave(&self, home: &mut Home<P>) {
        if let Some((poller, token)) = home.take() {
            poller.remove(self.fd, token);
        }
    }

    /// Fails every operation, and leaves the poller. Runs `release` if this is the first close.
    pub(crate) fn close<R>(&self, release: impl FnOnce() -> R) -> Option<R> {
        let mut home = self.home();
        if self.readiness.is_closed() {
            return None;
        }
        self.leave(&mut home);
        self.readiness.close();
        Some(release())
    }
}

impl<P: Park> Drop for Registration<P> {
    fn drop(&mut self) {
        self.leave(&mut self.home());
    }
}
