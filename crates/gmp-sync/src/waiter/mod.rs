//! Wait lists, which every channel and lock here is built on.
//!
//! A [`Waiter`] lives on the waiting task's stack and is linked into a [`List`] behind a spin
//! lock. Whoever unlinks it and wins its claim holds a [`Claimed`], the duty to wake it once.
//! [`Wakeups`] carries that duty past the unlock. A waiter whose claim went to somebody else takes
//! the list's lock before it leaves, so a linked waiter is always alive.

mod list;
mod wakeups;

pub(crate) use list::List;
pub(crate) use wakeups::{Held, Wakeups};

use crate::spin::SpinGuard;
use gmp_park::shim::UnsafeCell;
use gmp_park::{Claim, Park, Reason, Will};
use std::cell::Cell;
use std::num::NonZeroU32;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::task::Waker;
use std::time::Instant;

/// The bid of everyone but a deadline. The winner is told by its waiter's [`Outcome`].
pub(crate) const BID: usize = 0;

type Link<P> = Option<NonNull<Waiter<P>>>;

/// Pairs a permit with the receiver that it stands for.
pub(crate) type Ticket = NonZeroU32;

/// How a wait ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// Nobody woke this waiter: it timed out, another arm of its select won, or it had no deadline
    /// and was [roused](List::rouse).
    Unserved,
    /// It was given what it waited for.
    Served,
    /// Something changed, and it should look again.
    Retry,
}

/// What a waiter wants from a channel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// To move a value through its slot.
    Transfer,
    /// A permit in its slot: it is a select's send arm, and has no value yet.
    Reserve,
    /// Only to hear that the operation may be ready.
    Watch,
}

/// Whom to wake.
pub(crate) enum Wake<P: Park> {
    Parked(P::Waker),
    /// A future's waker, guarded by the list's lock. The future may free its waiter whenever that
    /// lock is free.
    Future(NonNull<Cell<Option<Waker>>>),
}

pub(crate) struct Waiter<P: Park> {
    next: Cell<Link<P>>,
    prev: Cell<Link<P>>,
    /// Null if unlinking is enough to win the waiter, which saves a read-modify-write.
    claim: Cell<*const Claim>,
    wake: Wake<P>,
    /// An `Option` of the value or the permit.
    pub(crate) slot: *mut (),
    pub(crate) role: Role,
    /// The permit that it waits for, if its list is a channel's list of promised receivers.
    pub(crate) promised: Cell<Option<Ticket>>,
    linked: Cell<bool>,
    /// It and all that were before it when it joined its list are parked and have no claim.
    ends_plain_run: Cell<bool>,
    outcome: UnsafeCell<Outcome>,
}

impl<P: Park> Waiter<P> {
    #[inline]
    pub(crate) fn new(wake: Wake<P>, role: Role, slot: *mut ()) -> Self {
        Self {
            next: Cell::new(None),
            prev: Cell::new(None),
            claim: Cell::new(ptr::null()),
            wake,
            slot,
            role,
            promised: Cell::new(None),
            linked: Cell::new(false),
            ends_plain_run: Cell::new(false),
            outcome: UnsafeCell::new(Outcome::Unserved),
        }
    }

    /// Makes wakers bid for `claim`, which must outlive the waiter's time in a list.
    #[inline]
    pub(crate) fn contested(&self, claim: &Claim) {
        self.claim.set(claim);
    }

    /// Read after the wait has ended, or under the list's lock.
    #[inline]
    pub(crate) fn outcome(&self) -> Outcome {
        // SAFETY: its one writer has won it and is yet to wake it, and holds the list's lock if it
        // is a future's.
        self.outcome.with(|outcome| unsafe { *outcome })
    }

    #[inline]
    fn set_outcome(&self, new: Outcome) {
        // SAFETY: see `outcome`.
        self.outcome.with_mut(|outcome| unsafe { *outcome = new });
    }

    pub(crate) fn is_linked(&self) -> bool {
        self.linked.get()
    }

    #[inline]
    pub(crate) fn is_future(&self) -> bool {
        matches!(self.wake, Wake::Future(_))
    }

    /// Whether this linked waiter can still be won, and is no arm of the same select as `asker`.
    fn is_open_to(&self, asker: Option<&Self>) -> bool {
        // SAFETY: the claim outlives the waiter's time in its list.
        let Some(claim) = (unsafe { self.claim.get().as_ref() }) else {
            return true;
        };
        claim.winner().is_none() && asker.is_none_or(|asker| !ptr::eq(asker.claim.get(), claim))
    }
}

/// A waiter that has been won and must be woken.
#[must_use]
pub(crate) struct Claimed<P: Park>(NonNull<Waiter<P>>);

impl<P: Park> Deref for Claimed<P> {
    type Target = Waiter<P>;

    #[inline]
    fn deref(&self) -> &Waiter<P> {
        // SAFETY: a parked waiter stays until it is woken, and a future's until the unlock, which
        // no `Claimed` outlives.
        unsafe { self.0.as_ref() }
    }
}

/// A parked waiter with no claim, which has been unlinked. It stays until [`wake`](Self::wake).
#[must_use]
pub(crate) struct Plain<P: Park>(Claimed<P>, P::Waker);

impl<P: Park> Plain<P> {
    #[inline]
    pub(crate) fn slot(&self) -> *mut () {
        self.0.slot
    }

    /// Tells it that it has been served. Called after the unlock.
    #[inline]
    pub(crate) fn wake(self) {
        self.0.set_outcome(Outcome::Served);
        // SAFETY: unlinking it won us its one wake-up.
        unsafe { P::wake(self.1) }
    }
}

/// One wait in one list.
///
/// `publish` links the waiter and releases the list's lock. If the deadline wins, `withdraw` must
/// take that lock and remove the waiter. If the waiter is abandoned before it resumes, `pass_on`
/// gets the outcome in its place.
///
/// # Safety
///
/// The closures do as said, and none parks, unwinds or runs user code. Any thread may call the last
/// two. `slot` is what the list's other users expect.
#[inline(always)]
pub(crate) unsafe fn wait<P: Park>(
    reason: Reason,
    deadline: Option<Instant>,
    slot: *mut (),
    publish: impl FnOnce(&Waiter<P>),
    withdraw: impl Fn(&Waiter<P>),
    pass_on: Option<&dyn Fn(Outcome)>,
) -> Outcome {
    let waker = P::waker();
    let waiter = Waiter::new(Wake::Parked(waker), Role::Transfer, slot);
    if deadline.is_none() && pass_on.is_none() {
        publish(&waiter);
        // SAFETY: whoever unlinks the waiter wakes it, once.
        unsafe { P::park(reason) };
        return waiter.outcome();
    }
    let claim = Claim::new();
    if deadline.is_some() {
        waiter.contested(&claim);
    }
    publish(&waiter);
    if let Some(pass_on) = pass_on {
        let will = || {
            // After the list's lock, the outcome is final.
            withdraw(&waiter);
            pass_on(waiter.outcome());
        };
        // SAFETY: the waiter is woken once, by the winner of the claim if there is a deadline. The
        // caller lets any thread run the will.
        unsafe { Will::<P>::new(waker, &will).park_until(reason, deadline, &claim) };
    } else {
        // SAFETY: only the winner of the claim wakes the waiter.
        unsafe { P::park_until(reason, deadline, &claim) };
    }
    if waiter.outcome() == Outcome::Unserved {
        withdraw(&waiter);
    }
    waiter.outcome()
}

/// Waits at the back of the list that `list` picks out of `state`, and releases that lock.
/// `pass_on` is as for [`wait`].
#[inline]
pub(crate) fn wait_in<S: Send, P: Park>(
    mut state: SpinGuard<'_, S, P>,
    list: fn(&mut S) -> &mut List<P>,
    reason: Reason,
    deadline: Option<Instant>,
    pass_on: Option<&(dyn Fn(Outcome) + Sync)>,
) -> Outcome {
    let lock = SpinGuard::source(&state);
    // SAFETY: the closures link and remove the waiter in one list, under its lock. Locks pass
    // nothing through the slot.
    unsafe {
        wait(
            reason,
            deadline,
            ptr::null_mut(),
            move |waiter| list(&mut state).push(waiter),
            |waiter| list(&mut lock.lock()).remove(waiter),
            pass_on.map(|pass_on| pass_on as _),
        )
    }
}
