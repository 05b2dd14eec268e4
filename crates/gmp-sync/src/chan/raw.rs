//! A channel's allocation, and the operations that lock it and wait on it.

use super::state::{Locked, Owners, Readiness, Side, State, Status, Take};
use super::{Clock, Permit, Receiver, RecvTimeoutError, SendTimeoutError, Sender, TrySendError};
use crate::patience::{Patience, earlier};
use crate::spin::{Spin, SpinGuard};
use crate::waiter::{self, Held, Outcome, Ticket, Waiter};
use gmp_park::{Park, Reason};
use std::marker::PhantomData;
use std::mem;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::time::Instant;

/// Points to a channel. Only a holder that is counted in the channel's [`Owners`] has one.
pub(crate) struct Chan<T, P: Park>(NonNull<Spin<State<T, P>, P>>, Invariant<T>);

/// A channel both takes and gives `T`, so neither end may change its lifetimes.
type Invariant<T> = PhantomData<fn(T) -> T>;

// SAFETY: the state is behind a lock, and values only move through it.
unsafe impl<T: Send, P: Park> Send for Chan<T, P> {}
// SAFETY: as above.
unsafe impl<T: Send, P: Park> Sync for Chan<T, P> {}
impl<T, P: Park> UnwindSafe for Chan<T, P> {}
impl<T, P: Park> RefUnwindSafe for Chan<T, P> {}

impl<T, P: Park> Copy for Chan<T, P> {}
impl<T, P: Park> Clone for Chan<T, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, P: Park> Chan<T, P> {
    fn allocate(capacity: Option<usize>, clock: Option<Clock<T>>) -> Self {
        let memory = Box::<Spin<State<T, P>, P>>::new_uninit();
        let chan = Self(NonNull::from(Box::leak(memory)).cast(), PhantomData);
        // SAFETY: the memory is fresh and of this type.
        unsafe { chan.0.write(Spin::new(State::new(capacity, clock, chan))) };
        chan
    }

    pub(super) fn open(capacity: Option<usize>) -> (Sender<T, P>, Receiver<T, P>) {
        let chan = Self::allocate(capacity, None);
        (Sender { chan }, Receiver { chan: Some(chan) })
    }

    /// A channel with no sender, driven by `clock`.
    pub(crate) fn timed(clock: Clock<T>) -> Receiver<T, P> {
        let capacity = usize::from(clock.tick.is_some());
        Receiver {
            chan: Some(Self::allocate(Some(capacity), Some(clock))),
        }
    }

    pub(crate) fn address(&self) -> usize {
        self.0.addr().get()
    }

    #[inline]
    pub(super) fn state(&self) -> SpinGuard<'_, State<T, P>, P> {
        // SAFETY: our holder is an owner.
        unsafe { self.0.as_ref() }.lock()
    }

    #[inline]
    pub(super) fn lock(&self) -> Locked<'_, T, P> {
        Held::new(self.state())
    }

    /// Runs an owner's last operation, and frees the channel if no other is left.
    ///
    /// # Safety
    ///
    /// `last` takes the caller off the owners, and the caller does not use the channel again.
    pub(super) unsafe fn leave<R>(self, last: impl FnOnce(&mut Locked<'_, T, P>) -> R) -> R {
        let mut chan = self.lock();
        let result = last(&mut chan);
        let unowned = chan.state.owners == Owners::default();
        drop(chan);
        if unowned {
            // SAFETY: it came from a `Box`, and the lock ordered every other owner's use before us.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
        result
    }

    #[inline(always)]
    pub(super) fn send(
        &self,
        value: T,
        patience: &mut Patience,
    ) -> Result<(), SendTimeoutError<T>> {
        let mut state = self.state();
        if state.receivers.is_empty() && state.has_room() {
            state.buffer.push_back(value);
            return Ok(());
        }
        match patience {
            Patience::Forever => self.send_plainly(state, value),
            _ => self.send_or_wait(state, value, patience),
        }
    }

    /// The two common cases of a send with no deadline, in a small frame: a plain receiver waits,
    /// or nobody does.
    #[inline(never)]
    fn send_plainly<'a>(
        &'a self,
        mut state: SpinGuard<'a, State<T, P>, P>,
        mut value: T,
    ) -> Result<(), SendTimeoutError<T>> {
        if state.receivers.is_empty() && state.status == Status::Open {
            let mut slot = Some(value);
            self.wait(state, (), Side::Send, None, &mut slot, None);
            let Some(unsent) = slot else { return Ok(()) };
            (state, value) = (self.state(), unsent);
        } else if state.buffer.is_empty()
            && let Some(receiver) = state.receivers.pop_plain()
        {
            drop(state);
            // SAFETY: a receiver's slot is an empty `Option<T>`, and is the winner's to fill.
            unsafe { receiver.slot().cast::<Option<T>>().write(Some(value)) };
            receiver.wake();
            return Ok(());
        }
        self.send_or_wait(state, value, &mut Patience::Forever)
    }

    #[inline(never)]
    fn send_or_wait<'a>(
        &'a self,
        mut state: SpinGuard<'a, State<T, P>, P>,
        mut value: T,
        patience: &mut Patience,
    ) -> Result<(), SendTimeoutError<T>> {
        loop {
            let mut chan = Held::new(state);
            let mut slot = match chan.offer(value) {
                Ok(()) => return Ok(()),
                Err(TrySendError::Full(value)) if patience.remains() => Some(value),
                Err(TrySendError::Full(value)) => return Err(SendTimeoutError::Timeout(value)),
                Err(TrySendError::Disconnected(value)) => {
                    return Err(SendTimeoutError::Disconnected(value));
                }
            };
            let outcome = self.wait(
                chan.state,
                chan.wakeups,
                Side::Send,
                None,
                &mut slot,
                patience.deadline(),
            );
            value = match slot {
                None => return Ok(()),
                Some(value) if outcome == Outcome::Retry || patience.deadline().is_none() => value,
                Some(value) => return Err(SendTimeoutError::Timeout(value)),
            };
            state = self.state();
        }
    }

    #[inline(always)]
    pub(crate) fn recv(&self, patience: &mut Patience) -> Result<T, RecvTimeoutError> {
        let mut state = self.state();
        if state.senders.is_empty()
            && let Some(value) = state.pop()
        {
            return Ok(value);
        }
        match patience {
            Patience::Forever => self.recv_plainly(state),
            Patience::None if state.senders.is_empty() && state.status == Status::Open => {
                Err(RecvTimeoutError::Timeout)
            }
            _ => self.recv_or_wait(state, patience),
        }
    }

    /// The two common cases of a receive with no deadline, in a small frame: a plain sender waits
    /// at an empty buffer, or nobody does.
    #[inline(never)]
    fn recv_plainly<'a>(
        &'a self,
        mut state: SpinGuard<'a, State<T, P>, P>,
    ) -> Result<T, RecvTimeoutError> {
        let mut slot = None;
        if state.senders.is_empty() && state.status == Status::Open {
            self.wait(state, (), Side::Recv, None, &mut slot, None);
        } else if state.buffer.is_empty()
            && let Some(sender) = state.senders.pop_plain()
        {
            drop(state);
            // SAFETY: a plain sender's slot holds the value, which is the winner's to take.
            slot = unsafe { (*sender.slot().cast::<Option<T>>()).take() };
            sender.wake();
        } else {
            return self.recv_or_wait(state, &mut Patience::Forever);
        }
        slot.map_or_else(
            || self.recv_or_wait(self.state(), &mut Patience::Forever),
            Ok,
        )
    }

    #[inline(never)]
    fn recv_or_wait<'a>(
        &'a self,
        mut state: SpinGuard<'a, State<T, P>, P>,
        patience: &mut Patience,
    ) -> Result<T, RecvTimeoutError> {
        loop {
            let mut chan = Held::new(state);
            let (promised, due, until) = match chan.take() {
                Take::Value(value) => return Ok(value),
                Take::Closed => return Err(RecvTimeoutError::Disconnected),
                Take::Promised(ticket) => (Some(ticket), None, None),
                Take::Empty(due) if patience.remains() => {
                    (None, due, earlier(due, patience.deadline()))
                }
                Take::Empty(_) => return Err(RecvTimeoutError::Timeout),
            };
            let mut slot = None;
            let outcome = self.wait(
                chan.state,
                chan.wakeups,
                Side::Recv,
                promised,
                &mut slot,
                until,
            );
            match slot {
                Some(value) => return Ok(value),
                None if outcome == Outcome::Retry || until == due => state = self.state(),
                None => return Err(RecvTimeoutError::Timeout),
            }
        }
    }

    /// Waits after an `offer` or a `take` that could not finish. `wakeups` is dropped after the unlock.
    #[inline(always)]
    fn wait(
        &self,
        mut state: SpinGuard<'_, State<T, P>, P>,
        wakeups: impl Sized,
        side: Side,
        promised: Option<Ticket>,
        slot: &mut Option<T>,
        deadline: Option<Instant>,
    ) -> Outcome {
        let reason = match side {
            Side::Send => Reason::ChanSend,
            Side::Recv => Reason::ChanRecv,
        };
        // SAFETY: the closures link and unlink the waiter under the lock. An operation that could
        // not finish has woken selects at most, never a future, so the unlock runs no user code.
        unsafe {
            waiter::wait(
                reason,
                deadline,
                std::ptr::from_mut(slot).cast(),
                move |waiter| {
                    state.link(side, waiter, promised);
                    drop(state);
                    drop(wakeups);
                },
                |waiter| self.withdraw(side, waiter),
                None,
            )
        }
    }

    /// A permit to send, if one can be had without waiting.
    pub(crate) fn reserve(&self) -> Result<Permit<T, P>, TrySendError<()>> {
        let mut chan = self.lock();
        if chan.state.status == Status::Closed {
            return Err(TrySendError::Disconnected(()));
        }
        chan.reserve().ok_or(TrySendError::Full(()))
    }

    /// Returns a value that was received but not used to the front of the channel.
    pub(crate) fn put_back(&self, value: T) {
        let mut chan = self.lock();
        chan.state.buffer.push_front(value);
        chan.pass_on();
    }

    pub(crate) fn is_ready(&self, side: Side) -> bool {
        self.state().readiness(side, None) == Readiness::Ready
    }

    /// # Safety
    ///
    /// As for [`State::link`].
    pub(crate) unsafe fn enlist(&self, side: Side, waiter: &Waiter<P>) -> Readiness {
        // SAFETY: the caller's promise.
        unsafe { self.lock().enlist(side, waiter) }
    }

    /// # Safety
    ///
    /// As for [`State::unlink`].
    pub(crate) unsafe fn withdraw(&self, side: Side, waiter: &Waiter<P>) {
        // SAFETY: the caller's promise.
        unsafe { self.state().unlink(side, waiter) }
    }

    /// Closes the channel for a user, who may not close a context's.
    pub(super) fn close(&self) -> bool {
        let mut chan = self.lock();
        chan.state
            .clock
            .as_ref()
            .is_none_or(|clock| clock.tick.is_some())
            && chan.close()
    }

    /// Closes the channel if `decide` says so of its clock. A closed channel has no clock.
    pub(crate) fn close_if(&self, decide: impl FnOnce(&Clock<T>) -> bool) {
        let mut chan = self.lock();
        if chan.state.clock.as_ref().is_some_and(decide) {
            chan.close();
        }
    }

    /// Reads the clock of a timed channel that is still open.
    pub(crate) fn read_clock<R>(&self, read: impl FnOnce(&Clock<T>) -> R) -> Option<R> {
        self.state().clock.as_ref().map(read)
    }

    /// Replaces the clock of a timed channel that is still open, and says whether a tick was
    /// still to come or to be received.
    pub(crate) fn set_clock(&self, new: Clock<T>) -> bool {
        let mut chan = self.lock();
        let old = chan
            .state
            .clock
            .as_mut()
            .map(|clock| mem::replace(clock, new));
        // It holds only ticks that a select has put back.
        let unreceived = mem::take(&mut chan.state.buffer);
        chan.rouse();
        drop(chan);
        !unreceived.is_empty() || old.is_some_and(|old| old.due.is_some())
    }
}
