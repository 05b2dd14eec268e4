//! A first-in, first-out list of waiters that live on their own stacks.

use gmp_park::shim::UnsafeCell;
use gmp_park::{Claim, Park, Will};
use std::ptr::NonNull;

/// The winning bid for a waiter that must pass an unused event on to those behind it.
pub(crate) const RELAY: usize = 1;
const WOKEN: usize = 0;

type Link<P> = Option<NonNull<Waiter<'static, P>>>;

pub(crate) struct Waiter<'a, P: Park> {
    waker: P::Waker,
    /// Filed if and only if `RELAY` wins the claim and the waiter is woken.
    pub(crate) will: Will<'a, P>,
    pub(crate) claim: Claim,
    /// Both are touched only through `&mut Queue`.
    ahead: UnsafeCell<Link<P>>,
    behind: UnsafeCell<Link<P>>,
}

impl<'a, P: Park> Waiter<'a, P> {
    /// Stands for the caller. `relay` is called in its place if it is abandoned with that duty.
    pub(crate) fn new(relay: &'a (dyn Fn() + Sync)) -> Self {
        let waker = P::waker();
        Self {
            waker,
            // SAFETY: `relay` is `Sync`.
            will: unsafe { Will::new(waker, relay) },
            claim: Claim::new(),
            ahead: UnsafeCell::new(None),
            behind: UnsafeCell::new(None),
        }
    }
}

pub(crate) struct Queue<P: Park> {
    first: Link<P>,
    last: Link<P>,
    len: usize,
}

// SAFETY: a waker is `Send`, a claim is `Sync`, any thread may file a will, and only the queue's
// holder touches the links.
unsafe impl<P: Park> Send for Queue<P> {}

impl<P: Park> Queue<P> {
    pub(crate) const fn new() -> Self {
        Self {
            first: None,
            last: None,
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// # Safety
    ///
    /// `waiter` is new, and stays in place until it has been woken or passed to `remove`.
    pub(crate) unsafe fn push(&mut self, waiter: &Waiter<'_, P>) {
        let (last, new) = (self.last, Some(NonNull::from(waiter).cast()));
        // SAFETY: `last` is queued, and `new` is about to be.
        unsafe {
            self.join(last, new);
            self.join(new, None);
        }
        self.len += 1;
    }

    /// Takes `waiter` out, if it is still in.
    ///
    /// # Safety
    ///
    /// `waiter` was pushed on this queue.
    pub(crate) unsafe fn remove(&mut self, waiter: &Waiter<'_, P>) {
        // SAFETY: `&mut self` gives us its links.
        let ahead = waiter.ahead.with_mut(|link| unsafe { (*link).take() });
        if ahead.is_some() || self.first == Some(NonNull::from(waiter).cast()) {
            // SAFETY: as above, and the neighbours of a queued waiter are queued.
            unsafe { self.join(ahead, waiter.behind.with(|link| *link)) };
            self.len -= 1;
        }
    }

    /// Makes two waiters neighbours. `None` is an end of the queue.
    ///
    /// # Safety
    ///
    /// Both are alive and belong to this queue.
    unsafe fn join(&mut self, ahead: Link<P>, behind: Link<P>) {
        // SAFETY: the caller's promise, and `&mut self` gives us their links.
        unsafe {
            match ahead {
                Some(waiter) => waiter.as_ref().behind.with_mut(|link| *link = behind),
                None => self.first = behind,
            }
            match behind {
                Some(waiter) => waiter.as_ref().ahead.with_mut(|link| *link = ahead),
                None => self.last = ahead,
            }
        }
    }

    /// Takes the first waiter that can still be woken. The caller owes it its one wake-up.
    pub(crate) fn release(&mut self) -> Option<P::Waker> {
        loop {
            // SAFETY: it leaves only when woken, which is up to us, or through `remove`, which
            // needs the queue that we hold.
            let waiter = unsafe { self.first?.as_ref() };
            // SAFETY: it is in this queue.
            unsafe { self.remove(waiter) };
            let bid = if self.len > 0 { RELAY } else { WOKEN };
            if !waiter.claim.bid(bid) {
                continue;
            }
            // SAFETY: we won the claim, so the wait lasts until we end it. A waiter that finds
            // `RELAY` there revokes its will.
            let will_run = unsafe {
                match bid {
                    RELAY => waiter.will.file(),
                    _ => !P::is_abandoned(waiter.waker),
                }
            };
            if will_run {
                return Some(waiter.waker);
            }
        }
    }
}
