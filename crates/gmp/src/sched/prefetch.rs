//! Loading a context before its turn.
//!
//! Among thousands of goroutines, a switch misses the cache and the TLB on two pages, one after the
//! other. A guess at who runs later lets those misses overlap the work in between.

use super::{Current, Entry, Runnable};

/// How many turns ahead a queued goroutine is loaded.
const LEAD: u32 = 2;

impl Current {
    /// The caller has just woken `task`. In a pipeline, that goes on to wake whom it woke last time.
    #[inline]
    pub(super) fn prefetch_after(self, task: &Runnable) {
        let (Some(context), Some(slot)) = (task.context(), task.slot()) else {
            return;
        };
        self.slot().set_last_woken(context);
        if let Some(next) = slot.last_woken().filter(|&next| next != self.context()) {
            self.prefetch(next);
        }
    }

    /// The caller is about to switch.
    #[inline]
    pub(super) fn prefetch_queued(self, entry: &Entry<'_>) {
        if let Some(next) = entry.peek(LEAD).and_then(Runnable::context_at) {
            self.prefetch(next);
        }
    }
}
