//! The intrusive list of waiters, and how one is won.

use super::{BID, Claimed, Link, Outcome, Plain, Role, Ticket, Waiter, Wake, Wakeups};
use gmp_park::Park;
use std::ptr::{self, NonNull};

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
        let is_plain = waiter.claim.get().is_null() && !waiter.is_future();
        waiter.ends_plain_run.set(is_plain && self.is_all_plain());
        self.join(self.tail, Some(waiter.into()));
        self.join(Some(waiter.into()), None);
    }

    /// It may say no although they are.
    #[inline]
    fn is_all_plain(&self) -> bool {
        // SAFETY: a linked waiter is alive.
        self.tail
            .is_none_or(|tail| unsafe { tail.as_ref() }.ends_plain_run.get())
    }

    /// # Safety
    ///
    /// As for [`push`](Self::push), and the list is never [roused](Self::rouse).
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

    /// Unlinks `member` and wins it, unless it is abandoned or another party was first.
    ///
    /// # Safety
    ///
    /// It is in this list.
    #[inline]
    unsafe fn bid(&mut self, member: NonNull<Waiter<P>>) -> Option<Claimed<P>> {
        // SAFETY: its owner keeps it and its claim until it is woken or has had the list's lock.
        let (waiter, claim) = unsafe {
            let waiter = member.as_ref();
            self.remove(waiter);
            (waiter, waiter.claim.replace(ptr::null()).as_ref())
        };
        match waiter.wake {
            _ if claim.is_some_and(|claim| !claim.bid(BID)) => None,
            // SAFETY: we have won, so only we can end the wait.
            Wake::Parked(waker) if unsafe { P::is_abandoned(waker) } => None,
            _ => Some(Claimed(member)),
        }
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
            // SAFETY: the head is in this list.
            if let Some(waiter) = unsafe { self.bid(self.head?) } {
                return Some(waiter);
            }
        }
    }

    /// Wins the receiver that holds `ticket`, if it is still here.
    pub(crate) fn claim_promised(&mut self, ticket: Ticket) -> Option<Claimed<P>> {
        // SAFETY: a linked waiter is alive, and the one that is found is in this list.
        unsafe {
            let mut members = self.members();
            self.bid(members.find(|member| member.as_ref().promised.get() == Some(ticket))?)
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

    /// Has every waiter look again. A crowd of plain ones moves in one step, with no outcome, so that
    /// the lock is not held for a cache miss on each.
    ///
    /// # Safety
    ///
    /// No member that is parked without a claim is ever passed to [`remove`](Self::remove).
    pub(crate) unsafe fn rouse(&mut self, wakeups: &mut Wakeups<P>) {
        if !self.is_all_plain() {
            self.wake_all(Outcome::Retry, wakeups);
        } else if let (Some(first), Some(last)) = (self.head.take(), self.tail.take()) {
            wakeups.append(Claimed(first), Claimed(last));
        }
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
                && let Some(watcher) = unsafe { self.bid(member) }
            {
                wakeups.add(watcher, Outcome::Retry);
            }
        }
    }
}
