//! Wait lists, which every channel and lock here is built on.
//!
//! A [`Waiter`] lives on the waiting task's stack and is linked into a [`List`] behind a spin
//! lock. Whoever unlinks it and wins its claim holds a [`Claimed`], the duty to wake it once.
//! [`Wakeups`] carries that duty past the unlock. A waiter whose claim went to somebody else takes
//! the list's lock before it leaves, so a linked waiter is always alive.

use crate::spin::{Spin, SpinGuard};
use gmp_park::shim::UnsafeCell;
use gmp_park::{Claim, Park, Reason};
use std::cell::Cell;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::task::Waker;
use std::time::Instant;

/// The bid of everyone but a deadline. The winner is told by its waiter's [`Outcome`].
pub(crate) const BID: usize = 0;

type Link<P> = Option<NonNull<Waiter<P>>>;

/// How a wait ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// Nobody woke this waiter: it timed out, or another arm of its select won.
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
    /// Whether its list is a channel's list of promised receivers.
    pub(crate) promised: Cell<bool>,
    linked: Cell<bool>,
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
            promised: Cell::new(false),
            linked: Cell::new(false),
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

/// What came of trying to win a waiter.
pub(crate) enum Bid<P: Park> {
    Won(Claimed<P>),
    /// Its deadline or another channel was first.
    Lost,
    /// It will never run again, and gets nothing.
    Abandoned,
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

/// Waiters in order of arrival.
pub(crate) struct List<P: Park> {
    head: Link<P>,
    tail: Link<P>,
}

// SAFETY: linked waiters are touched only by the holder of the list, and wakers are `Send`.
unsafe impl<P: Park> Send for List<P> {}

impl<P: Park> List<P> {
    pub(crate) const fn new() -> Self {
        Self {
            head: None,
            tail: None,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.head.is_none()
    }

    /// # Safety
    ///
    /// `waiter` is in no list. It stays in place, with its slot and claim, until it has been woken
    /// or passed to [`remove`](Self::remove).
    #[inline]
    pub(crate) unsafe fn push(&mut self, waiter: &Waiter<P>) {
        waiter.set_outcome(Outcome::Unserved);
        waiter.linked.set(true);
        self.join(self.tail, Some(waiter.into()));
        self.join(Some(waiter.into()), None);
    }

    /// # Safety
    ///
    /// As for [`push`](Self::push).
    pub(crate) unsafe fn push_front(&mut self, waiter: &Waiter<P>) {
        waiter.linked.set(true);
        self.join(Some(waiter.into()), self.head);
        self.join(None, Some(waiter.into()));
    }

    /// Keeps a waiter that has been won waiting, in this list.
    pub(crate) fn adopt(&mut self, waiter: Claimed<P>) {
        // SAFETY: it is unlinked, and has not been woken.
        unsafe { self.push(&waiter) }
    }

    /// # Safety
    ///
    /// `waiter` is in this list or in none.
    #[inline]
    pub(crate) unsafe fn remove(&mut self, waiter: &Waiter<P>) {
        if waiter.linked.replace(false) {
            self.join(waiter.prev.get(), waiter.next.get());
        }
    }

    /// Makes two members neighbours. `None` is the end of the list.
    #[inline]
    fn join(&mut self, first: Link<P>, second: Link<P>) {
        match first {
            // SAFETY: a linked waiter is alive.
            Some(first) => unsafe { first.as_ref() }.next.set(second),
            None => self.head = second,
        }
        match second {
            // SAFETY: as above.
            Some(second) => unsafe { second.as_ref() }.prev.set(first),
            None => self.tail = first,
        }
    }

    /// Unlinks `member` and bids for it.
    ///
    /// # Safety
    ///
    /// It is in this list.
    #[inline]
    unsafe fn bid(&mut self, member: NonNull<Waiter<P>>) -> Bid<P> {
        // SAFETY: its owner keeps it and its claim until it is woken or has had the list's lock.
        let (waiter, claim) = unsafe {
            let waiter = member.as_ref();
            self.remove(waiter);
            (waiter, waiter.claim.replace(ptr::null()).as_ref())
        };
        match waiter.wake {
            _ if claim.is_some_and(|claim| !claim.bid(BID)) => Bid::Lost,
            // SAFETY: we have won, so only we can end the wait.
            Wake::Parked(waker) if unsafe { P::is_abandoned(waker) } => Bid::Abandoned,
            _ => Bid::Won(Claimed(member)),
        }
    }

    /// Unlinks the first waiter and bids for it.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Bid<P>> {
        // SAFETY: the head is in this list.
        self.head.map(|first| unsafe { self.bid(first) })
    }

    /// Unlinks the first waiter if it is a plain `send` or `recv`: the common case, kept short.
    #[inline]
    pub(crate) fn pop_plain(&mut self) -> Option<Plain<P>> {
        let first = self.head?;
        // SAFETY: a linked waiter is alive.
        let waiter = unsafe { first.as_ref() };
        let Wake::Parked(waker) = waiter.wake else {
            return None;
        };
        // SAFETY: with no claim, its wait cannot end while we hold the list.
        if !waiter.claim.get().is_null() || unsafe { P::is_abandoned(waker) } {
            return None;
        }
        waiter.linked.set(false);
        self.join(None, waiter.next.get());
        Some(Plain(Claimed(first), waker))
    }

    /// Wins the first waiter that can be won, and unlinks those before it.
    #[inline]
    pub(crate) fn claim(&mut self) -> Option<Claimed<P>> {
        loop {
            if let Bid::Won(waiter) = self.pop()? {
                return Some(waiter);
            }
        }
    }

    /// Wins every waiter, and counts them.
    pub(crate) fn wake_all(&mut self, outcome: Outcome, wakeups: &mut Wakeups<P>) -> usize {
        let mut count = 0;
        while let Some(waiter) = self.claim() {
            wakeups.add(waiter, outcome);
            count += 1;
        }
        count
    }

    fn members(&self) -> impl Iterator<Item = NonNull<Waiter<P>>> + use<P> {
        // SAFETY: callers hold the list while they iterate, and a member that they unlink has had
        // its successor read already.
        std::iter::successors(self.head, |waiter| unsafe { waiter.as_ref() }.next.get())
    }

    /// Whether somebody here could be the other side of a transfer with `asker`.
    pub(crate) fn has_partner(&self, asker: Option<&Waiter<P>>) -> bool {
        self.members().any(|waiter| {
            // SAFETY: a linked waiter is alive.
            let waiter = unsafe { waiter.as_ref() };
            waiter.role != Role::Watch && waiter.is_open_to(asker)
        })
    }

    /// Tells the watchers here that somebody now waits on the other side.
    pub(crate) fn wake_watchers(&mut self, wakeups: &mut Wakeups<P>) {
        for member in self.members() {
            // SAFETY: a linked waiter is alive.
            let waiter = unsafe { member.as_ref() };
            if waiter.role == Role::Watch
                // SAFETY: it is in this list.
                && let Bid::Won(watcher) = unsafe { self.bid(member) }
            {
                wakeups.add(watcher, Outcome::Retry);
            }
        }
    }
}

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
        match self.last.replace(waiter.0) {
            // SAFETY: it has not been woken yet.
            Some(last) => unsafe { last.as_ref() }.next.set(Some(waiter.0)),
            None => self.first = Some(waiter.0),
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
    pub(crate) state: SpinGuard<'a, S>,
    pub(crate) wakeups: Wakeups<P>,
}

impl<'a, S, P: Park> Held<'a, S, P> {
    #[inline]
    pub(crate) fn new(state: SpinGuard<'a, S>) -> Self {
        Self {
            state,
            wakeups: Wakeups::new(),
        }
    }

    #[inline]
    pub(crate) fn lock(lock: &'a Spin<S>) -> Self {
        Self::new(lock.lock())
    }
}

/// One wait in one list.
///
/// `publish` links the waiter and releases the list's lock. If the deadline wins, `withdraw` must
/// take that lock and remove the waiter.
///
/// # Safety
///
/// Both closures do as said, and neither parks, unwinds or runs user code. `slot` is what the
/// list's other users expect.
#[inline(always)]
pub(crate) unsafe fn wait<P: Park>(
    reason: Reason,
    deadline: Option<Instant>,
    slot: *mut (),
    publish: impl FnOnce(&Waiter<P>),
    withdraw: impl FnOnce(&Waiter<P>),
) -> Outcome {
    let waiter = Waiter::new(Wake::Parked(P::waker()), Role::Transfer, slot);
    if deadline.is_none() {
        publish(&waiter);
        // SAFETY: whoever unlinks the waiter wakes it, once.
        unsafe { P::park(reason) };
        return waiter.outcome();
    }
    let claim = Claim::new();
    waiter.contested(&claim);
    publish(&waiter);
    // SAFETY: only the winner of the claim wakes the waiter.
    unsafe { P::park_until(reason, deadline, &claim) };
    if waiter.outcome() == Outcome::Unserved {
        withdraw(&waiter);
    }
    waiter.outcome()
}

/// Waits at the back of the list that `list` picks out of `state`, and releases that lock.
#[inline]
pub(crate) fn wait_in<S, P: Park>(
    mut state: SpinGuard<'_, S>,
    list: fn(&mut S) -> &mut List<P>,
    reason: Reason,
    deadline: Option<Instant>,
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
        )
    }
}
