//! Wake-ups that are decided under a lock and given after it.

use super::{Claimed, Link, Outcome, Wake};
use crate::spin::{Spin, SpinGuard};
use gmp_park::Park;
use std::task::Waker;

/// Wakes its waiters when it is dropped, which must be after the unlock.
pub(crate) struct Wakeups<P: Park> {
    first: Link<P>,
    last: Link<P>,
    futures: Option<Vec<Waker>>,
}

impl<P: Park> Wakeups<P> {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            first: None,
            last: None,
            futures: None,
        }
    }

    /// Called under the lock of the list that `waiter` came from.
    #[inline]
    pub(crate) fn add(&mut self, waiter: Claimed<P>, outcome: Outcome) {
        waiter.set_outcome(outcome);
        if let Wake::Future(waker) = waiter.wake {
            // SAFETY: the cell lives as long as the waiter, and the list's lock guards it.
            return self.add_future(unsafe { waker.as_ref() }.take());
        }
        waiter.next.set(None);
        self.append(Claimed(waiter.0), waiter);
    }

    /// Adds a chain of parked waiters, whose `last` has no successor.
    #[inline]
    pub(super) fn append(&mut self, first: Claimed<P>, last: Claimed<P>) {
        match self.last.replace(last.0) {
            // SAFETY: it has not been woken yet.
            Some(before) => unsafe { before.as_ref() }.next.set(Some(first.0)),
            None => self.first = Some(first.0),
        }
    }

    #[cold]
    fn add_future(&mut self, waker: Option<Waker>) {
        self.futures.get_or_insert_default().extend(waker);
    }
}

impl<P: Park> Drop for Wakeups<P> {
    #[inline]
    fn drop(&mut self) {
        let mut next = self.first;
        while let Some(waiter) = next {
            // SAFETY: the waiter stays until its one wake-up, which is ours to give, and is not
            // touched after that.
            unsafe {
                next = waiter.as_ref().next.get();
                if let Wake::Parked(waker) = waiter.as_ref().wake {
                    P::wake(waker);
                }
            }
        }
        // Last, because a future's waker is user code and may panic.
        if let Some(futures) = self.futures.take() {
            wake_futures(futures);
        }
    }
}

#[cold]
fn wake_futures(futures: Vec<Waker>) {
    futures.into_iter().for_each(Waker::wake);
}

/// A held lock with the wake-ups that follow its release.
pub(crate) struct Held<'a, S, P: Park> {
    // Fields are dropped in this order.
    pub(crate) state: SpinGuard<'a, S, P>,
    pub(crate) wakeups: Wakeups<P>,
}

impl<'a, S, P: Park> Held<'a, S, P> {
    #[inline]
    pub(crate) fn new(state: SpinGuard<'a, S, P>) -> Self {
        Self {
            state,
            wakeups: Wakeups::new(),
        }
    }

    #[inline]
    pub(crate) fn lock(lock: &'a Spin<S, P>) -> Self {
        Self::new(lock.lock())
    }
}
