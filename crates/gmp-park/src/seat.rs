//! What a lock may know of the thread that takes it.

use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::{Acquire, Relaxed, Release};

/// Belongs to one worker thread, and shows which brief internal lock its task holds. That lets a lock
/// favour one worker, and tells a scheduler when a pause would hold up other tasks.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Seat(AtomicUsize);

impl Seat {
    /// For its own thread, or a signal handler there: whether it shows a lock.
    #[inline]
    pub fn is_taken(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Whether it shows `lock`. If not, its thread's earlier uses of that lock are over.
    #[inline]
    pub fn shows(&self, lock: usize) -> bool {
        // Acquire pairs with `show`.
        self.0.load(Acquire) == lock
    }

    /// For its own thread: shows `lock`, or none if that is 0.
    #[inline]
    pub fn show(&self, lock: usize) {
        self.0.store(lock, Release);
    }
}
