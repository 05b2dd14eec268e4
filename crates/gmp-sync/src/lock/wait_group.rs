//! A counter of unfinished work.
//!
//! The counter shares a word with the count of handles, so that a member costs one atomic operation
//! to enter and one to leave.

use crate::spin::Spin;
use crate::waiter::{Held, List, Outcome, wait_in};
use gmp_park::shim::atomic::AtomicU64;
use gmp_park::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use gmp_park::{Park, Reason, Threads};
use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

/// The list may have waiters. It changes only under the list's lock.
const QUEUED: u64 = 1;
const ONE: u64 = 2;
/// The upper half of the word counts handles.
const HANDLE: u64 = 1 << 32;
const COUNTER: u64 = HANDLE - ONE;

struct Shared<P: Park> {
    /// Each decrement is `Release`, and pairs with the `Acquire` of whoever finds zero.
    state: AtomicU64,
    waiters: Spin<List<P>, P>,
}

/// Waits for a number of tasks to finish. Clones share the counter, and it can be used again once
/// it has reached zero.
pub struct WaitGroup<P: Park = Threads>(NonNull<Shared<P>>);

// SAFETY: it is a counted reference to a `Shared`, which is `Send` and `Sync`.
unsafe impl<P: Park> Send for WaitGroup<P> {}
// SAFETY: as above.
unsafe impl<P: Park> Sync for WaitGroup<P> {}

/// Whether taking one off the counter is neither misuse nor the moment to wake waiters.
#[inline]
fn is_quiet(state: u64) -> bool {
    state & COUNTER != 0 && state % HANDLE != ONE | QUEUED
}

impl<P: Park> WaitGroup<P> {
    /// A group whose counter is zero.
    pub fn new() -> Self {
        let shared = Shared {
            state: AtomicU64::new(HANDLE),
            waiters: Spin::new(List::new()),
        };
        Self(Box::leak(Box::new(shared)).into())
    }

    #[inline]
    fn shared(&self) -> &Shared<P> {
        // SAFETY: this handle is counted.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    #[track_caller]
    fn raise(&self, count: usize, handles: u64) {
        let raise = |state: u64| {
            let room = (COUNTER - (state & COUNTER)) / ONE;
            let count = u64::try_from(count).ok().filter(|&count| count <= room)?;
            state.checked_add(count * ONE + handles * HANDLE)
        };
        let raised = self.shared().state.fetch_update(Relaxed, Relaxed, raise);
        assert!(raised.is_ok(), "the `WaitGroup` counter overflowed");
    }

    /// Adds `count` to the counter.
    ///
    /// # Panics
    ///
    /// If the counter would pass `i32::MAX`.
    #[inline]
    #[track_caller]
    pub fn add(&self, count: usize) {
        self.raise(count, 0);
    }

    /// Adds one to the counter, until the result is dropped.
    #[inline]
    #[track_caller]
    pub fn enter(&self) -> WaitGroupMember<P> {
        self.raise(1, 1);
        WaitGroupMember(ManuallyDrop::new(Self(self.0)))
    }

    /// Takes one off the counter, and wakes the waiters at zero.
    ///
    /// # Panics
    ///
    /// If the counter is zero already.
    #[inline]
    #[track_caller]
    pub fn done(&self) {
        let quietly = |state| is_quiet(state).then(|| state - ONE);
        if self
            .shared()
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
        let shared = self.shared();
        let mut list = Held::<_, P>::lock(&shared.waiters);
        let count_down = |state: u64| match state & COUNTER {
            0 => None,
            ONE => Some((state - ONE) & !QUEUED),
            _ => Some(state - ONE),
        };
        let Ok(before) = shared.state.fetch_update(AcqRel, Relaxed, count_down) else {
            drop(list);
            panic!("negative `WaitGroup` counter: `done` was called more often than `add`");
        };
        if before & COUNTER == ONE {
            list.state.wake_all(Outcome::Served, &mut list.wakeups);
        }
    }

    /// Waits until the counter is zero.
    pub fn wait(&self) {
        P::checkpoint();
        let list = self.shared().waiters.lock();
        let queue = |state| (state & COUNTER != 0).then_some(state | QUEUED);
        if self
            .shared()
            .state
            .fetch_update(Acquire, Acquire, queue)
            .is_ok()
        {
            wait_in(list, |list| list, Reason::WaitGroup, None, None);
        }
    }
}

impl<P: Park> Clone for WaitGroup<P> {
    fn clone(&self) -> Self {
        self.raise(0, 1);
        Self(self.0)
    }
}

impl<P: Park> Drop for WaitGroup<P> {
    fn drop(&mut self) {
        if self.shared().state.fetch_sub(HANDLE, AcqRel) / HANDLE == 1 {
            // SAFETY: it came from a `Box`, and this was the last handle.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}

impl<P: Park> Default for WaitGroup<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Park> fmt::Debug for WaitGroup<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = (self.shared().state.load(Relaxed) & COUNTER) / ONE;
        f.debug_struct("WaitGroup").field("count", &count).finish()
    }
}

/// Counts as one in a [`WaitGroup`] until it is dropped.
#[must_use = "dropping a member counts as done"]
pub struct WaitGroupMember<P: Park = Threads>(ManuallyDrop<WaitGroup<P>>);

impl<P: Park> Drop for WaitGroupMember<P> {
    #[inline]
    fn drop(&mut self) {
        let quietly =
            |state| (is_quiet(state) && state >= 2 * HANDLE).then(|| state - ONE - HANDLE);
        if self
            .0
            .shared()
            .state
            .fetch_update(Release, Relaxed, quietly)
            .is_err()
        {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::take(&mut self.0) }.done();
        }
    }
}

impl<P: Park> fmt::Debug for WaitGroupMember<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("WaitGroupMember { .. }")
    }
}
