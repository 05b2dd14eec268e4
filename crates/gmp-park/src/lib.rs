#![doc = include_str!("../README.md")]

mod claim;
#[cfg(loom)]
mod hasty;
mod reason;
mod seat;
pub mod shim;
mod threads;
mod will;

pub use claim::Claim;
#[cfg(loom)]
pub use hasty::Hasty;
pub use reason::Reason;
pub use seat::Seat;
pub use threads::{ThreadWaker, Threads};
pub use will::{Will, execute_wills};

use std::time::Instant;

/// How the caller waits and is woken.
///
/// A wait has three steps: take [`waker`](Park::waker), publish it, then park. Each published
/// waker is woken **exactly once** and is matched by exactly one park. The wake-up may come before
/// the park, so from publishing to parking the caller must not start another wait, call
/// [`checkpoint`](Park::checkpoint), run its user's code or unwind. It may call
/// [`wake`](Park::wake). A waker that is withdrawn before anybody could take it needs no park.
///
/// # Safety
///
/// A park returns only after its wake-up or, for `park_until`, after the deadline won the claim;
/// never spuriously, and never by unwinding. What the waker wrote before `wake` is visible after
/// the park. Callers rely on this to lend memory on their stack to the waker.
///
/// A [`seat`](Park::seat) is the caller's alone until it next parks or calls `checkpoint`, and its
/// uses by one task happen before those by the next.
pub unsafe trait Park: 'static {
    /// Names one waiter for the length of one wait.
    type Waker: Copy + Send + Sync + Unpin + 'static;

    /// The caller's waker.
    fn waker() -> Self::Waker;

    /// Waits for the wake-up.
    ///
    /// # Safety
    ///
    /// The caller follows the protocol of this trait.
    unsafe fn park(reason: Reason);

    /// Waits for the wake-up from whoever wins `claim`. At `deadline`, never earlier, the wait
    /// itself bids [`Claim::TIMED_OUT`], and ends with no wake-up if that wins.
    ///
    /// # Safety
    ///
    /// As for [`park`](Park::park), and only the winner of `claim` wakes the caller.
    unsafe fn park_until(reason: Reason, deadline: Option<Instant>, claim: &Claim);

    /// Ends a wait. It never parks the caller. The waiter may free everything that it lent as
    /// soon as this call starts.
    ///
    /// # Safety
    ///
    /// `waker` was published for a wait that has not been ended, and this is its one wake-up.
    unsafe fn wake(waker: Self::Waker);

    /// Whether the waiter will never run again, so that nothing should be handed to it. Its
    /// memory stays valid for ever, and it need not be woken. A scheduler that abandons waiters
    /// then calls [`execute_wills`].
    ///
    /// # Safety
    ///
    /// `waker` was published for a wait that cannot end during this call.
    unsafe fn is_abandoned(_waker: Self::Waker) -> bool {
        false
    }

    /// Marks the start of an operation that talks to other tasks. A scheduler counts these, and
    /// may run other tasks before it returns, so the caller holds no internal lock.
    #[inline]
    fn checkpoint() {}

    /// The seat of the worker that runs the caller, if the scheduler has such.
    #[inline]
    fn seat() -> Option<&'static Seat> {
        None
    }

    /// Whether a short spin might beat parking: the caller has nothing else to run, and whoever
    /// it waits for may be running now.
    #[inline]
    fn may_spin() -> bool {
        true
    }
}
