//! An M's seat.

use crate::lock;
use gmp_park::Seat;
use std::sync::Mutex;

/// A lock may favour a seat for ever, so those of Ms that have exited are kept for new ones.
static VACANT: Mutex<Vec<&'static Seat>> = Mutex::new(Vec::new());

pub(super) struct OwnSeat(pub(super) &'static Seat);

impl Default for OwnSeat {
    fn default() -> Self {
        let vacant = lock(&VACANT).pop();
        Self(vacant.unwrap_or_else(|| Box::leak(Box::default())))
    }
}

impl Drop for OwnSeat {
    fn drop(&mut self) {
        lock(&VACANT).push(self.0);
    }
}
