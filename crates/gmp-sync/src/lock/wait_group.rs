//! A counter of unfinished work.

use crate::spin::Spin;
use crate::waiter::{Held, List, Outcome, wait_in};
use gmp_park::shim::Arc;
use gmp_park::shim::atomic::AtomicUsize;
use gmp_park::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use gmp_park::{Park, Reason, Threads};
use std::fmt;

/// The list may have waiters. It changes only under the list's lock.
const QUEUED: usize = 1;
/// The rest of the word is the counter.
const ONE: usize = 2;

struct Shared<P: Park> {
    /// Each `done` is `Release`, and pairs with the `Acquire` of whoever finds zero.
    state: AtomicUsize,
    waiters: Spin<List<P>>,
}

/// Waits for a number of tasks to finish. Clones share the counter, and it can be used again once
/// it has reached zero.
pub struct WaitGroup<P: Park = Threads>(Arc<Shared<P>>);

impl<P: Park> WaitGroup<P> {
    /// A group whose counter is zero.
    pub fn new() -> Self {
        Self(Arc::new(Shared {
            state: AtomicUsize::new(0),
            waiters: Spin::new(List::new()),
        }))
    }

    /// Adds `count` to the counter.
    ///
    /// # Panics
    ///
    /// If the counter would pass `isize::MAX`.
    #[inline]
    #[track_caller]
    pub fn add(&self, count: usize) {
        let add = |state: usize| state.checked_add(count.checked_mul(ONE)?);
        let added = self.0.state.fetch_update(Relaxed, Relaxed, add);
        assert!(added.is_ok(), "the `WaitGroup` counter overflowed");
    }

    /// Takes one off the counter, and wakes the waiters at zero.
    ///
    /// # Panics
    ///
    /// If the counter is zero already.
    #[inline]
    #[track_caller]
    pub fn done(&self) {
        let quietly = |state: usize| state.checked_sub(ONE).filter(|&left| left != QUEUED);
        if self
            .0
            .state
            .fetch_update(Release, Relaxed, quietly)
            .is_err()
        {
            self.finish();
        }
    }

    /// Reaches zero under the list's lock, so that it cannot wake a waiter of the group's next use.
    #[cold]
    #[track_caller]
    fn finish(&self) {
        let mut list = Held::<_, P>::lock(&self.0.waiters);
        let count_down = |state: usize| {
            state
                .checked_sub(ONE)
                .map(|left| if left < ONE { 0 } else { left })
        };
        let Ok(before) = self.0.state.fetch_update(AcqRel, Relaxed, count_down) else {
            drop(list);
            panic!("negative `WaitGroup` counter: `done` was called more often than `add`");
        };
        if before / ONE == 1 {
            list.state.wake_all(Outcome::Served, &mut list.wakeups);
        }
    }

    /// Waits until the counter is zero.
    pub fn wait(&self) {
        P::checkpoint();
        let list = self.0.waiters.lock();
        let queue = |state| (state >= ONE).then_some(state | QUEUED);
        if self.0.state.fetch_update(Acquire, Acquire, queue).is_ok() {
            wait_in(list, |list| list, Reason::WaitGroup, None);
        }
    }
}

impl<P: Park> Clone for WaitGroup<P> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<P: Park> Default for WaitGroup<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Park> fmt::Debug for WaitGroup<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitGroup")
            .field("count", &(self.0.state.load(Relaxed) / ONE))
            .finish()
    }
}
