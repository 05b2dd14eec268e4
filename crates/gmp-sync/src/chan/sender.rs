//! The sending end.

use super::{Chan, SendError, SendFuture, SendTimeoutError, TrySendError};
use crate::patience::Patience;
use gmp_park::{Park, Threads};
use std::fmt;
use std::time::{Duration, Instant};

/// The sending end of a channel. The channel disconnects when the last clone is dropped.
pub struct Sender<T, P: Park = Threads> {
    pub(crate) chan: Chan<T, P>,
}

impl<T, P: Park> Sender<T, P> {
    #[inline(always)]
    fn send_within(&self, value: T, mut patience: Patience) -> Result<(), SendTimeoutError<T>> {
        P::checkpoint();
        self.chan.send(value, &mut patience)
    }

    /// Sends `value`, and waits for room or a receiver if it must. A disconnected channel returns
    /// the value in the error.
    #[inline]
    pub fn send(&self, value: T) -> Result<(), SendError<T>> {
        self.send_within(value, Patience::Forever)
            .map_err(|error| SendError(error.into_inner()))
    }

    /// Sends `value` only if there is room or a waiting receiver.
    #[inline]
    pub fn try_send(&self, value: T) -> Result<(), TrySendError<T>> {
        self.send_within(value, Patience::None)
            .map_err(|error| match error {
                SendTimeoutError::Timeout(value) => TrySendError::Full(value),
                SendTimeoutError::Disconnected(value) => TrySendError::Disconnected(value),
            })
    }

    /// Like [`send`](Self::send), but gives the value back after `timeout`.
    pub fn send_timeout(&self, value: T, timeout: Duration) -> Result<(), SendTimeoutError<T>> {
        self.send_within(value, Patience::For(timeout))
    }

    /// Like [`send`](Self::send), but gives the value back at `deadline`.
    pub fn send_deadline(&self, value: T, deadline: Instant) -> Result<(), SendTimeoutError<T>> {
        self.send_within(value, Patience::Until(deadline))
    }

    /// [`send`](Self::send) as a future, for any executor.
    pub fn send_async(&self, value: T) -> SendFuture<'_, T, P> {
        SendFuture::new(&self.chan, value)
    }

    /// Disconnects the channel for all its ends, and says whether it was still connected. Buffered
    /// values can still be received. Waiting and later sends get their value back.
    pub fn close(&self) -> bool {
        P::checkpoint();
        self.chan.close()
    }

    /// The number of buffered values.
    pub fn len(&self) -> usize {
        self.chan.state().len()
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
        self.chan.state().capacity
    }

    /// Whether both send on one channel.
    pub fn same_channel(&self, other: &Self) -> bool {
        self.chan.address() == other.chan.address()
    }
}

impl<T, P: Park> Clone for Sender<T, P> {
    fn clone(&self) -> Self {
        self.chan.state().owners.senders += 1;
        Self { chan: self.chan }
    }
}

impl<T, P: Park> Drop for Sender<T, P> {
    fn drop(&mut self) {
        // SAFETY: this sender leaves the owners, and is gone after that.
        unsafe {
            self.chan.leave(|chan| {
                chan.state.owners.senders -= 1;
                if chan.state.owners.senders == 0 {
                    chan.close();
                }
            });
        }
    }
}

impl<T, P: Park> fmt::Debug for Sender<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Sender { .. }")
    }
}
