//! One operation of a select, with its value's type erased.

use crate::chan::{
    Chan, Permit, Readiness, Receiver, RecvTimeoutError, Sender, Side, TrySendError,
};
use crate::patience::Patience;
use crate::waiter::Waiter;
use gmp_park::Park;
use std::{fmt, ptr};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempt {
    /// The slot holds the value or the permit.
    Filled,
    /// The arm wins with nothing in its slot.
    Unfilled,
    Blocked,
}

/// An end of a channel. Its slot is an `Option` of a value to receive, or of a permit to send.
pub(super) trait End<P: Park> {
    fn side(&self) -> Side;

    /// Tells channels apart.
    fn address(&self) -> Option<usize>;

    fn is_ready(&self) -> bool;

    /// # Safety
    ///
    /// `slot` may be overwritten with this end's kind of slot.
    unsafe fn attempt(&self, slot: *mut ()) -> Attempt;

    /// Gives back what a filled slot holds. It runs no code of the value's type.
    ///
    /// # Safety
    ///
    /// This end filled `slot`, which is not read again.
    unsafe fn undo(&self, slot: *mut ());

    /// # Safety
    ///
    /// As for [`Chan::enlist`].
    unsafe fn enlist(&self, waiter: &Waiter<P>) -> Readiness;

    /// # Safety
    ///
    /// This end enlisted `waiter`.
    unsafe fn withdraw(&self, waiter: &Waiter<P>);
}

impl<T, P: Park> End<P> for Receiver<T, P> {
    fn side(&self) -> Side {
        Side::Recv
    }

    fn address(&self) -> Option<usize> {
        self.chan.as_ref().map(Chan::address)
    }

    fn is_ready(&self) -> bool {
        self.chan.is_some_and(|chan| chan.is_ready(Side::Recv))
    }

    unsafe fn attempt(&self, slot: *mut ()) -> Attempt {
        match self
            .chan
            .as_ref()
            .map(|chan| chan.recv(&mut Patience::None))
        {
            Some(Ok(value)) => {
                // SAFETY: the caller's promise.
                unsafe { slot.cast::<Option<T>>().write(Some(value)) };
                Attempt::Filled
            }
            Some(Err(RecvTimeoutError::Disconnected)) => Attempt::Unfilled,
            Some(Err(RecvTimeoutError::Timeout)) | None => Attempt::Blocked,
        }
    }

    unsafe fn undo(&self, slot: *mut ()) {
        // SAFETY: the caller's promise.
        let value = unsafe { slot.cast::<Option<T>>().read() };
        if let (Some(chan), Some(value)) = (&self.chan, value) {
            chan.put_back(value);
        }
    }

    unsafe fn enlist(&self, waiter: &Waiter<P>) -> Readiness {
        // SAFETY: the caller's promise.
        self.chan.map_or(Readiness::Blocked(None), |chan| unsafe {
            chan.enlist(Side::Recv, waiter)
        })
    }

    unsafe fn withdraw(&self, waiter: &Waiter<P>) {
        if let Some(chan) = &self.chan {
            // SAFETY: the caller's promise.
            unsafe { chan.withdraw(Side::Recv, waiter) }
        }
    }
}

impl<T, P: Park> End<P> for Sender<T, P> {
    fn side(&self) -> Side {
        Side::Send
    }

    fn address(&self) -> Option<usize> {
        Some(self.chan.address())
    }

    fn is_ready(&self) -> bool {
        self.chan.is_ready(Side::Send)
    }

    unsafe fn attempt(&self, slot: *mut ()) -> Attempt {
        match self.chan.reserve() {
            Ok(permit) => {
                // SAFETY: the caller's promise.
                unsafe { slot.cast::<Option<Permit<T, P>>>().write(Some(permit)) };
                Attempt::Filled
            }
            Err(TrySendError::Disconnected(())) => Attempt::Unfilled,
            Err(TrySendError::Full(())) => Attempt::Blocked,
        }
    }

    unsafe fn undo(&self, slot: *mut ()) {
        // SAFETY: the caller's promise.
        unsafe { slot.cast::<Option<Permit<T, P>>>().drop_in_place() }
    }

    unsafe fn enlist(&self, waiter: &Waiter<P>) -> Readiness {
        // SAFETY: the caller's promise.
        unsafe { self.chan.enlist(Side::Send, waiter) }
    }

    unsafe fn withdraw(&self, waiter: &Waiter<P>) {
        // SAFETY: the caller's promise.
        unsafe { self.chan.withdraw(Side::Send, waiter) }
    }
}

/// One operation of a select.
pub struct Arm<'a, P: Park> {
    pub(super) end: &'a dyn End<P>,
    /// Borrowed for `'a`, or null if the select supplies the slot.
    slot: *mut (),
    pub(super) index: usize,
}

impl<'a, P: Park> Arm<'a, P> {
    /// A receive that leaves its value in `slot`.
    #[inline]
    pub fn recv<T>(index: usize, end: &'a Receiver<T, P>, slot: &'a mut Option<T>) -> Self {
        Self {
            end,
            slot: ptr::from_mut(slot).cast(),
            index,
        }
    }

    /// A send that leaves its permit in `slot`.
    #[inline]
    pub fn send<T>(
        index: usize,
        end: &'a Sender<T, P>,
        slot: &'a mut Option<Permit<T, P>>,
    ) -> Self {
        Self {
            end,
            slot: ptr::from_mut(slot).cast(),
            index,
        }
    }

    pub(super) fn without_slot(index: usize, end: &'a dyn End<P>) -> Self {
        Self {
            end,
            slot: ptr::null_mut(),
            index,
        }
    }

    #[inline]
    pub(super) fn slot_or(&self, shared: *mut ()) -> *mut () {
        if self.slot.is_null() {
            shared
        } else {
            self.slot
        }
    }
}

impl<P: Park> fmt::Debug for Arm<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arm")
            .field("index", &self.index)
            .finish_non_exhaustive()
    }
}
