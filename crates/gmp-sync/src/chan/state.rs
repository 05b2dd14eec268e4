//! What happens to a channel under its lock.
//!
//! - No sender waits while there is room, and no receiver waits while there is a value that no
//!   woken future is on its way to fetch.
//! - A parked receiver is handed its value. A future's value goes through the buffer, even past the
//!   capacity, so that dropping the future leaves it for the next receiver.
//! - A select's send arm has no value until it has won, so it gets a [`Permit`]. That stands for a
//!   place in the buffer or, failing that, for its own receiver in the `promised` list.

use super::permit::{Backing, Permit};
use super::{Chan, Clock, TrySendError};
use crate::waiter::{Claimed, Held, List, Outcome, Role, Ticket, Waiter};
use gmp_park::Park;
use std::collections::VecDeque;
use std::time::Instant;

/// A buffer of up to this many bytes is kept however empty it is.
const KEPT_BYTES: usize = 32 << 10;
/// So is one of up to this many values.
const KEPT_VALUES: usize = 16;

/// An end of a channel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Send,
    Recv,
}

/// Whether an operation would go ahead without waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    /// Not before somebody acts, or before this instant.
    Blocked(Option<Instant>),
}

/// What a receiver found.
pub(super) enum Take<T> {
    Value(T),
    Closed,
    /// A select has been told to send. The receiver must join `promised` before it unlocks.
    Promised(Ticket),
    /// Nothing, and nothing by itself before this instant.
    Empty(Option<Instant>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Open,
    /// Open, and driven by its clock.
    Timed,
    Closed,
}

/// The fields that every operation reads come first, beside the lock.
#[repr(C)]
pub(super) struct State<T, P: Park> {
    pub(super) status: Status,
    /// The capacity less the places that permits hold; 0 once the channel is closed.
    limit: usize,
    pub(super) receivers: List<P>,
    pub(super) senders: List<P>,
    pub(super) buffer: VecDeque<T>,
    promised: List<P>,
    /// The latest that was given out.
    ticket: Ticket,
    pub(super) capacity: Option<usize>,
    pub(super) owners: Owners,
    pub(super) clock: Option<Clock<T>>,
    /// The channel that this is the state of.
    pub(super) home: Chan<T, P>,
}

/// Who keeps the channel allocated.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Owners {
    pub(super) senders: u64,
    pub(super) receivers: u64,
    pub(super) permits: u64,
}

impl<T, P: Park> State<T, P> {
    pub(super) fn new(capacity: Option<usize>, clock: Option<Clock<T>>, home: Chan<T, P>) -> Self {
        let timed = clock.is_some();
        Self {
            status: if timed { Status::Timed } else { Status::Open },
            limit: capacity.unwrap_or(usize::MAX),
            receivers: List::new(),
            senders: List::new(),
            buffer: VecDeque::new(),
            promised: List::new(),
            ticket: Ticket::MIN,
            capacity,
            owners: Owners {
                senders: u64::from(!timed),
                receivers: 1,
                permits: 0,
            },
            clock,
            home,
        }
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.buffer.len() < self.limit
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        if self.buffer.is_empty() {
            return None;
        }
        let kept = const {
            match KEPT_BYTES.checked_div(size_of::<T>()) {
                Some(values) if values > KEPT_VALUES => values,
                Some(_) => KEPT_VALUES,
                None => usize::MAX,
            }
        };
        let allocated = self.buffer.capacity();
        if allocated > kept && self.buffer.len() <= allocated / 8 {
            self.shrink();
        }
        self.buffer.pop_front()
    }

    #[cold]
    fn shrink(&mut self) {
        self.buffer.shrink_to(self.buffer.capacity() / 4);
    }

    pub(super) fn len(&self) -> usize {
        match &self.clock {
            Some(clock) => usize::from(clock.tick.is_some() && clock.is_due()),
            None => self.buffer.len().min(self.capacity.unwrap_or(usize::MAX)),
        }
    }

    /// If a ticket comes round while it is still out, two permits at worst swap their receivers.
    fn next_ticket(&mut self) -> Ticket {
        self.ticket = self.ticket.checked_add(1).unwrap_or(Ticket::MIN);
        self.ticket
    }

    #[inline]
    fn list(&mut self, side: Side) -> &mut List<P> {
        match side {
            Side::Send => &mut self.senders,
            Side::Recv => &mut self.receivers,
        }
    }

    /// Whether `asker`, or anybody, could go ahead on `side`.
    pub(super) fn readiness(&self, side: Side, asker: Option<&Waiter<P>>) -> Readiness {
        let ready = match (self.status, side) {
            (Status::Closed, _) => true,
            (_, Side::Recv) if !self.buffer.is_empty() => true,
            (Status::Timed, _) => match &self.clock {
                Some(clock) if !clock.is_due() => return Readiness::Blocked(clock.due),
                _ => true,
            },
            (_, Side::Send) => self.has_room() || self.receivers.has_partner(asker),
            (_, Side::Recv) => self.senders.has_partner(asker),
        };
        if ready {
            Readiness::Ready
        } else {
            Readiness::Blocked(None)
        }
    }

    /// # Safety
    ///
    /// As for [`List::push`]. The slot is an `Option<T>`, which holds a value if and only if the
    /// waiter sends, or else an empty `Option<Permit>` if its role is to reserve.
    #[inline]
    pub(super) unsafe fn link(&mut self, side: Side, waiter: &Waiter<P>, promised: Option<Ticket>) {
        waiter.promised.set(promised);
        let list = if promised.is_some() {
            &mut self.promised
        } else {
            self.list(side)
        };
        // SAFETY: the caller's promise.
        unsafe { list.push(waiter) }
    }

    /// # Safety
    ///
    /// `waiter` was last linked on this side of this channel, if ever.
    pub(super) unsafe fn unlink(&mut self, side: Side, waiter: &Waiter<P>) {
        let list = if waiter.promised.get().is_some() {
            &mut self.promised
        } else {
            self.list(side)
        };
        // SAFETY: the caller's promise, and `promised` follows the waiter's moves.
        unsafe { list.remove(waiter) }
    }
}

pub(super) type Locked<'a, T, P> = Held<'a, State<T, P>, P>;

impl<T, P: Park> Locked<'_, T, P> {
    /// Wins the first waiter on `side` that wants a transfer, and wakes the watchers before it.
    #[inline]
    fn claim(&mut self, side: Side) -> Option<Claimed<P>> {
        loop {
            let waiter = self.state.list(side).claim()?;
            if waiter.role != Role::Watch {
                return Some(waiter);
            }
            self.wakeups.add(waiter, Outcome::Retry);
        }
    }

    /// Sends `value` if that needs no wait.
    #[inline]
    pub(super) fn offer(&mut self, value: T) -> Result<(), TrySendError<T>> {
        if self.state.status == Status::Closed {
            return Err(TrySendError::Disconnected(value));
        }
        match self.claim(Side::Recv) {
            Some(receiver) => self.deliver(receiver, value),
            None if self.state.has_room() => self.state.buffer.push_back(value),
            None => return Err(TrySendError::Full(value)),
        }
        Ok(())
    }

    #[inline]
    fn deliver(&mut self, receiver: Claimed<P>, value: T) {
        if self.state.buffer.is_empty() && !receiver.is_future() {
            return self.hand_over(receiver, Some(value));
        }
        self.state.buffer.push_back(value);
        self.serve(receiver);
    }

    #[inline]
    fn hand_over(&mut self, receiver: Claimed<P>, value: Option<T>) {
        // SAFETY: a receiver's slot has room for an `Option<T>`, and is the winner's to fill.
        unsafe { receiver.slot.cast::<Option<T>>().write(value) };
        self.wakeups.add(receiver, Outcome::Served);
    }

    /// Gives `receiver` the oldest value of a buffer that is not empty.
    #[cold]
    fn serve(&mut self, receiver: Claimed<P>) {
        if receiver.is_future() {
            return self.wakeups.add(receiver, Outcome::Retry);
        }
        let oldest = self.state.pop();
        self.hand_over(receiver, oldest);
    }

    /// Finds another receiver for a buffered value whose own has gone.
    pub(super) fn pass_on(&mut self) {
        if !self.state.buffer.is_empty()
            && let Some(receiver) = self.claim(Side::Recv)
        {
            self.serve(receiver);
            self.refill();
        }
    }

    /// Sends a value that has been accepted already, whether or not there is room.
    fn accept(&mut self, value: T) {
        match self.claim(Side::Recv) {
            Some(receiver) => self.deliver(receiver, value),
            None => self.state.buffer.push_back(value),
        }
    }

    /// Receives if that needs no wait.
    #[inline]
    pub(super) fn take(&mut self) -> Take<T> {
        if let Some(value) = self.state.pop() {
            self.refill();
            return Take::Value(value);
        }
        if let Some(sender) = self.claim(Side::Send) {
            let value = self.admit(sender, |state| Backing::Receiver(state.next_ticket()));
            return value.map_or_else(|| Take::Promised(self.state.ticket), Take::Value);
        }
        match self.state.status {
            Status::Open => Take::Empty(None),
            Status::Closed => Take::Closed,
            Status::Timed => self.take_timed(),
        }
    }

    fn take_timed(&mut self) -> Take<T> {
        let clock = self
            .state
            .clock
            .as_mut()
            .expect("a timed channel has a clock");
        match clock.tick {
            Some(tick) => clock
                .take_tick(tick)
                .map_or(Take::Empty(clock.due), Take::Value),
            None if clock.is_due() => Take::Closed,
            None => Take::Empty(clock.due),
        }
    }

    /// Ends a sender's wait: takes its value or, if it has none yet, gives it a permit.
    #[inline]
    fn admit(
        &mut self,
        sender: Claimed<P>,
        backing: impl FnOnce(&mut State<T, P>) -> Backing,
    ) -> Option<T> {
        let value = if sender.role == Role::Reserve {
            let backing = backing(&mut self.state);
            let permit = Some(self.issue(backing));
            // SAFETY: this role's slot has room for a permit, and is the winner's to fill.
            unsafe { sender.slot.cast::<Option<Permit<T, P>>>().write(permit) };
            None
        } else {
            // SAFETY: this role's slot holds the value, which is the winner's to take.
            unsafe { (*sender.slot.cast::<Option<T>>()).take() }
        };
        self.wakeups.add(sender, Outcome::Served);
        value
    }

    /// Lets waiting senders into whatever room there is.
    fn refill(&mut self) {
        while self.state.has_room()
            && let Some(sender) = self.claim(Side::Send)
        {
            if let Some(value) = self.admit(sender, |_| Backing::Buffer) {
                self.accept(value);
            }
        }
    }

    fn issue(&mut self, backing: Backing) -> Permit<T, P> {
        self.state.limit -= usize::from(backing == Backing::Buffer);
        self.state.owners.permits += 1;
        Permit {
            chan: self.state.home,
            backing,
        }
    }

    /// Secures the right to send one value, if that needs no wait.
    pub(super) fn reserve(&mut self) -> Option<Permit<T, P>> {
        if self.state.has_room() {
            return Some(self.issue(Backing::Buffer));
        }
        let receiver = self.claim(Side::Recv)?;
        let ticket = self.state.next_ticket();
        receiver.promised.set(Some(ticket));
        self.state.promised.adopt(receiver);
        Some(self.issue(Backing::Receiver(ticket)))
    }

    /// Uses up a permit, to send `value` or to send nothing. A closed channel returns the value.
    pub(super) fn redeem(&mut self, backing: Backing, value: Option<T>) -> Option<T> {
        self.state.owners.permits -= 1;
        if self.state.status == Status::Closed {
            return value;
        }
        let receiver = match backing {
            Backing::Buffer => {
                self.state.limit += 1;
                None
            }
            // There is none if a future was dropped or a waiter abandoned meanwhile.
            Backing::Receiver(ticket) => self.state.promised.claim_promised(ticket),
        };
        match (receiver, value) {
            (Some(receiver), Some(value)) => self.deliver(receiver, value),
            (Some(receiver), None) => self.wakeups.add(receiver, Outcome::Retry),
            (None, Some(value)) => self.accept(value),
            (None, None) => {}
        }
        self.refill();
        None
    }

    /// Links an arm of a select, unless its operation is ready.
    ///
    /// # Safety
    ///
    /// As for [`State::link`].
    pub(super) unsafe fn enlist(&mut self, side: Side, waiter: &Waiter<P>) -> Readiness {
        let readiness = self.state.readiness(side, Some(waiter));
        if readiness != Readiness::Ready {
            if waiter.role != Role::Watch {
                let other = if side == Side::Send {
                    Side::Recv
                } else {
                    Side::Send
                };
                self.state.list(other).wake_watchers(&mut self.wakeups);
            }
            // SAFETY: the caller's promise.
            unsafe { self.state.link(side, waiter, None) };
        }
        readiness
    }

    /// Has every waiter look again.
    pub(super) fn rouse(&mut self) {
        let state = &mut *self.state;
        state.promised.wake_all(Outcome::Retry, &mut self.wakeups);
        for list in [&mut state.receivers, &mut state.senders] {
            // SAFETY: from these two lists, only a wait with a claim or a future withdraws.
            unsafe { list.rouse(&mut self.wakeups) };
        }
    }

    /// Says whether the channel was open.
    pub(super) fn close(&mut self) -> bool {
        let was_open = self.state.status != Status::Closed;
        self.state.status = Status::Closed;
        self.state.limit = 0;
        self.state.clock = None;
        self.rouse();
        was_open
    }
}
