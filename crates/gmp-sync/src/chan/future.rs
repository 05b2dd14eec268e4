//! Sending and receiving from async code.

use super::alarm::Alarm;
use super::state::Take;
use super::{Chan, Readiness, RecvError, SendError, Side, TrySendError};
use crate::waiter::{Outcome, Role, Waiter, Wake};
use gmp_park::{Park, Threads};
use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll, Waker};

/// A future's place in a wait list. All of it is guarded by the channel's lock.
struct Entry<T, P: Park> {
    waiter: Waiter<P>,
    waker: Cell<Option<Waker>>,
    value: Cell<Option<T>>,
}

/// Owns an [`Entry`] on the heap, so that a future that is forgotten leaves nothing dangling.
struct Place<T, P: Park>(NonNull<Entry<T, P>>);

// SAFETY: the entry is touched only under the channel's lock or while it is in no list.
unsafe impl<T: Send, P: Park> Send for Place<T, P> {}
// SAFETY: a shared future gives no access to its place.
unsafe impl<T: Send, P: Park> Sync for Place<T, P> {}

impl<T, P: Park> Place<T, P> {
    fn new() -> Self {
        let entry: NonNull<Entry<T, P>> =
            NonNull::from(Box::leak(Box::<Entry<T, P>>::new_uninit())).cast();
        // SAFETY: the memory is fresh and of this type, and the pointers stay inside it.
        unsafe {
            let waker = NonNull::new_unchecked(&raw mut (*entry.as_ptr()).waker);
            let slot = (&raw mut (*entry.as_ptr()).value).cast();
            entry.write(Entry {
                waiter: Waiter::new(Wake::Future(waker), Role::Transfer, slot),
                waker: Cell::new(None),
                value: Cell::new(None),
            });
        }
        Self(entry)
    }

    fn entry(&self) -> &Entry<T, P> {
        // SAFETY: we own it.
        unsafe { self.0.as_ref() }
    }
}

impl<T, P: Park> Drop for Place<T, P> {
    fn drop(&mut self) {
        // SAFETY: it came from a `Box`, and both futures unlink it before they let go of it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// The future of [`Sender::send_async`](super::Sender::send_async).
///
/// If it is dropped before it completes, its value has either been sent once or is dropped with it.
/// [`cancel`](Self::cancel) tells which, and gives the value back.
#[must_use = "a future does nothing until it is polled"]
pub struct SendFuture<'a, T, P: Park = Threads> {
    chan: &'a Chan<T, P>,
    /// The value, until it is sent or moves to `place`.
    value: Option<T>,
    place: Option<Place<T, P>>,
}

impl<T, P: Park> Unpin for SendFuture<'_, T, P> {}

impl<'a, T, P: Park> SendFuture<'a, T, P> {
    pub(super) fn new(chan: &'a Chan<T, P>, value: T) -> Self {
        Self {
            chan,
            value: Some(value),
            place: None,
        }
    }

    /// Stops the send, and returns the value unless it has been sent.
    pub fn cancel(mut self) -> Option<T> {
        self.withdraw()
    }

    fn withdraw(&mut self) -> Option<T> {
        let Some(place) = self.place.take() else {
            return self.value.take();
        };
        // SAFETY: it is linked on no other channel or side.
        unsafe { self.chan.withdraw(Side::Send, &place.entry().waiter) };
        place.entry().value.take()
    }
}

impl<T, P: Park> Future for SendFuture<'_, T, P> {
    type Output = Result<(), SendError<T>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        P::checkpoint();
        // Declared before the lock, so that whichever waker ends up here is dropped after it.
        let waker = Cell::new(Some(context.waker().clone()));
        let mut chan = this.chan.lock();
        let value = match this.place.as_ref().map(Place::entry) {
            None => this.value.take(),
            Some(entry) if entry.waiter.is_linked() => {
                entry.waker.swap(&waker);
                return Poll::Pending;
            }
            Some(entry) => entry.value.take(),
        };
        let Some(value) = value else {
            return Poll::Ready(Ok(()));
        };
        match chan.offer(value) {
            Ok(()) => Poll::Ready(Ok(())),
            Err(TrySendError::Disconnected(value)) => Poll::Ready(Err(SendError(value))),
            Err(TrySendError::Full(value)) => {
                let entry = this.place.get_or_insert_with(Place::new).entry();
                entry.value.set(Some(value));
                entry.waker.swap(&waker);
                // SAFETY: the entry holds the value, and is freed only after `withdraw`.
                unsafe { chan.state.link(Side::Send, &entry.waiter, None) };
                Poll::Pending
            }
        }
    }
}

impl<T, P: Park> Drop for SendFuture<'_, T, P> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

impl<T, P: Park> fmt::Debug for SendFuture<'_, T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("SendFuture { .. }")
    }
}

/// The future of [`Receiver::recv_async`](super::Receiver::recv_async).
///
/// It takes a value only in the poll that returns it. If it is dropped after a sender has counted on
/// it, the value stays in the channel for the next receiver, even with capacity 0.
#[must_use = "a future does nothing until it is polled"]
pub struct RecvFuture<'a, T, P: Park = Threads> {
    chan: Option<&'a Chan<T, P>>,
    place: Option<Place<(), P>>,
    alarm: Option<Alarm>,
}

impl<'a, T, P: Park> RecvFuture<'a, T, P> {
    pub(super) fn new(chan: Option<&'a Chan<T, P>>) -> Self {
        Self {
            chan,
            place: None,
            alarm: None,
        }
    }
}

impl<T, P: Park> Future for RecvFuture<'_, T, P> {
    type Output = Result<T, RecvError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let Some(chan) = this.chan else {
            return Poll::Pending;
        };
        P::checkpoint();
        this.alarm = None;
        // Declared before the lock, so that whichever waker ends up here is dropped after it.
        let waker = Cell::new(Some(context.waker().clone()));
        let mut chan = chan.lock();
        let due = 'wait: {
            if let Some(Entry { waiter, .. }) = this.place.as_ref().map(Place::entry)
                && waiter.is_linked()
            {
                match chan.state.readiness(Side::Recv, None) {
                    _ if waiter.promised.get().is_some() => break 'wait None,
                    Readiness::Blocked(due) => break 'wait due,
                    // SAFETY: it is linked on no other channel or side.
                    Readiness::Ready => unsafe { chan.state.unlink(Side::Recv, waiter) },
                }
            }
            let result = match chan.take() {
                Take::Value(value) => Ok(value),
                Take::Closed => Err(RecvError),
                pending => {
                    let waiter = &this.place.get_or_insert_with(Place::new).entry().waiter;
                    let promised = match pending {
                        Take::Promised(ticket) => Some(ticket),
                        _ => None,
                    };
                    // SAFETY: a receiving future's slot is never used, and the entry is unlinked
                    // before it is freed.
                    unsafe { chan.state.link(Side::Recv, waiter, promised) };
                    break 'wait if let Take::Empty(due) = pending {
                        due
                    } else {
                        None
                    };
                }
            };
            drop(chan);
            this.place = None;
            return Poll::Ready(result);
        };
        if let Some(place) = &this.place {
            place.entry().waker.swap(&waker);
        }
        drop(chan);
        this.alarm = due.map(|due| Alarm::set(due, context.waker().clone()));
        Poll::Pending
    }
}

impl<T, P: Park> Drop for RecvFuture<'_, T, P> {
    fn drop(&mut self) {
        if let (Some(chan), Some(place)) = (self.chan, &self.place) {
            let waiter = &place.entry().waiter;
            let mut chan = chan.lock();
            // SAFETY: it is linked on no other channel or side.
            unsafe { chan.state.unlink(Side::Recv, waiter) };
            if waiter.outcome() == Outcome::Retry {
                chan.pass_on();
            }
        }
    }
}

impl<T, P: Park> fmt::Debug for RecvFuture<'_, T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("RecvFuture { .. }")
    }
}
