//! The one decision about who ends a wait.

use crate::shim::atomic::{AtomicUsize, Ordering};

const OPEN: usize = usize::MAX;

/// Decides which of several parties ends a wait: the first bid wins.
#[derive(Debug)]
pub struct Claim(AtomicUsize);

impl Claim {
    /// The bid of a deadline. Callers use any smaller number.
    pub const TIMED_OUT: usize = usize::MAX - 1;

    /// A claim that nobody has won.
    #[inline]
    pub fn new() -> Self {
        Self(AtomicUsize::new(OPEN))
    }

    /// Bids `token`, and says whether it won.
    #[inline]
    pub fn bid(&self, token: usize) -> bool {
        debug_assert_ne!(token, OPEN);
        // Release pairs with the acquire in `winner` and in a losing bid.
        self.0
            .compare_exchange(OPEN, token, Ordering::AcqRel, Ordering::Acquire)
            .is_ok()
    }

    /// The bid that won, if any has.
    #[inline]
    pub fn winner(&self) -> Option<usize> {
        Some(self.0.load(Ordering::Acquire)).filter(|&token| token != OPEN)
    }
}

impl Default for Claim {
    fn default() -> Self {
        Self::new()
    }
}
