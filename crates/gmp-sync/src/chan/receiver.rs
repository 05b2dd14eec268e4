//! The receiving end.

use super::{Chan, Iter, RecvError, RecvFuture, RecvTimeoutError, TryIter, TryRecvError};
use crate::patience::Patience;
use gmp_park::{Claim, Park, Reason, Threads};
use std::time::{Duration, Instant};
use std::{fmt, mem};

/// The receiving end of a channel. Each value goes to one of its clones. When the last clone is
/// dropped, the channel disconnects and its buffered values are dropped.
pub struct Receiver<T, P: Park = Threads> {
    /// `None` for [`never`](super::never).
    pub(crate) chan: Option<Chan<T, P>>,
}

impl<T, P: Park> Receiver<T, P> {
    #[inline(always)]
    fn recv_within(&self, mut patience: Patience) -> Result<T, RecvTimeoutError> {
        P::checkpoint();
        match &self.chan {
            Some(chan) => chan.recv(&mut patience),
            None => Err(wait_in_vain::<P>(&mut patience)),
        }
    }

    /// Waits for a value. It fails once the channel is both disconnected and empty.
    #[inline]
    pub fn recv(&self) -> Result<T, RecvError> {
        self.recv_within(Patience::Forever).map_err(|_| RecvError)
    }

    /// Receives only if a value is buffered or a sender waits. If that sender is a `select!`, this
    /// waits while the arm's value is computed.
    #[inline]
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        self.recv_within(Patience::None)
            .map_err(|error| match error {
                RecvTimeoutError::Timeout => TryRecvError::Empty,
                RecvTimeoutError::Disconnected => TryRecvError::Disconnected,
            })
    }

    /// Like [`recv`](Self::recv), but gives up after `timeout`.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.recv_within(Patience::For(timeout))
    }

    /// Like [`recv`](Self::recv), but gives up at `deadline`.
    pub fn recv_deadline(&self, deadline: Instant) -> Result<T, RecvTimeoutError> {
        self.recv_within(Patience::Until(deadline))
    }

    /// [`recv`](Self::recv) as a future, for any executor. Dropping it loses no value.
    pub fn recv_async(&self) -> RecvFuture<'_, T, P> {
        RecvFuture::new(self.chan.as_ref())
    }

    /// Disconnects the channel for all its ends, and says whether it did. Buffered values can still
    /// be received. It does nothing to [`never`](super::never) or to a context's channel.
    pub fn close(&self) -> bool {
        P::checkpoint();
        self.chan.as_ref().is_some_and(Chan::close)
    }

    /// Receives until the channel is both disconnected and empty.
    pub fn iter(&self) -> Iter<'_, T, P> {
        Iter(self)
    }

    /// Receives for as long as that needs no wait.
    pub fn try_iter(&self) -> TryIter<'_, T, P> {
        TryIter(self)
    }

    /// The number of buffered values.
    pub fn len(&self) -> usize {
        self.chan.as_ref().map_or(0, |chan| chan.state().len())
    }

    /// Whether no value is buffered, as is always so with capacity 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the buffer is at its capacity, as is always so with capacity 0.
    pub fn is_full(&self) -> bool {
        self.capacity() == Some(self.len())
    }

    /// The capacity, or `None` if there is no bound.
    pub fn capacity(&self) -> Option<usize> {
        self.chan
            .as_ref()
            .map_or(Some(0), |chan| chan.state().capacity)
    }

    /// Whether both receive from one channel.
    pub fn same_channel(&self, other: &Self) -> bool {
        self.chan.as_ref().map(Chan::address) == other.chan.as_ref().map(Chan::address)
    }
}

#[cold]
fn wait_in_vain<P: Park>(patience: &mut Patience) -> RecvTimeoutError {
    if patience.remains() {
        let _unpublished = P::waker();
        // SAFETY: nobody has the waker, so only the deadline ends the wait.
        unsafe { P::park_until(Reason::ChanRecv, patience.deadline(), &Claim::new()) };
    }
    RecvTimeoutError::Timeout
}

impl<T, P: Park> Clone for Receiver<T, P> {
    fn clone(&self) -> Self {
        if let Some(chan) = &self.chan {
            chan.state().owners.receivers += 1;
        }
        Self { chan: self.chan }
    }
}

impl<T, P: Park> Drop for Receiver<T, P> {
    fn drop(&mut self) {
        let Some(chan) = self.chan else { return };
        // SAFETY: this receiver leaves the owners, and is gone after that.
        let unreceived = unsafe {
            chan.leave(|chan| {
                chan.state.owners.receivers -= 1;
                (chan.state.owners.receivers == 0).then(|| {
                    chan.close();
                    mem::take(&mut chan.state.buffer)
                })
            })
        };
        drop(unreceived);
    }
}

impl<T, P: Park> fmt::Debug for Receiver<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Receiver { .. }")
    }
}
