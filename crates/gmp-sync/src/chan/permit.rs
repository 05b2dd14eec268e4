//! The right to send one value without waiting.

use super::{Chan, SendError};
use crate::waiter::Ticket;
use gmp_park::Park;
use std::fmt;
use std::mem::ManuallyDrop;

/// What is set aside for a permit's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Backing {
    /// A place in the buffer.
    Buffer,
    /// The receiver with this ticket, which stays parked until the permit is used or the channel
    /// closes.
    Receiver(Ticket),
}

/// What a select's send arm holds from winning until its value has been computed. Dropping it gives
/// back what was set aside. It keeps the channel allocated and borrows nothing, so the value's
/// expression may do what it likes with the `Sender`.
pub struct Permit<T, P: Park> {
    pub(super) chan: Chan<T, P>,
    pub(super) backing: Backing,
}

impl<T, P: Park> Permit<T, P> {
    pub(crate) fn send(self, value: T) -> Result<(), SendError<T>> {
        match ManuallyDrop::new(self).redeem(Some(value)) {
            None => Ok(()),
            Some(value) => Err(SendError(value)),
        }
    }

    fn redeem(&mut self, value: Option<T>) -> Option<T> {
        // SAFETY: `redeem` takes this permit off the owners, and both callers then forget it.
        unsafe { self.chan.leave(|chan| chan.redeem(self.backing, value)) }
    }
}

impl<T, P: Park> Drop for Permit<T, P> {
    fn drop(&mut self) {
        self.redeem(None);
    }
}

impl<T, P: Park> fmt::Debug for Permit<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Permit { .. }")
    }
}
