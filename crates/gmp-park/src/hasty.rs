//! Parking for loom models.

use crate::{Claim, Park, Reason, ThreadWaker, Threads};
use std::time::Instant;

/// Loom has no time, so here a wait with a deadline times out at once, in a race with its waker.
#[derive(Clone, Copy, Debug)]
pub struct Hasty;

// SAFETY: it is `Threads`, but for a deadline that bids early.
unsafe impl Park for Hasty {
    type Waker = ThreadWaker;

    fn waker() -> ThreadWaker {
        Threads::waker()
    }

    unsafe fn park(reason: Reason) {
        // SAFETY: the caller's promise.
        unsafe { Threads::park(reason) }
    }

    unsafe fn park_until(reason: Reason, deadline: Option<Instant>, claim: &Claim) {
        if deadline.is_none() || !claim.bid(Claim::TIMED_OUT) {
            // SAFETY: the caller's promise.
            unsafe { Threads::park(reason) }
        }
    }

    unsafe fn wake(waker: ThreadWaker) {
        // SAFETY: the caller's promise.
        unsafe { Threads::wake(waker) }
    }
}
