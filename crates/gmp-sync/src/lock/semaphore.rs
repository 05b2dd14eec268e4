//! The counting semaphore.

use crate::patience::Patience;
use crate::spin::Spin;
use crate::waiter::{Held, List, Outcome, wait_in};
use gmp_park::{Park, Reason, Threads};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Nobody waits while a permit is free.
struct State<P: Park> {
    free: usize,
    waiters: List<P>,
}

/// Bounds how many tasks do something at once. Waiters get permits in order of arrival.
pub struct Semaphore<P: Park = Threads>(Spin<State<P>, P>);

impl<P: Park> Semaphore<P> {
    const_fn! {
        /// A semaphore with `permits` free.
        pub fn new(permits: usize) -> Self {
            Self(Spin::new(State { free: permits, waiters: List::new() }))
        }
    }

    fn take(&self, mut patience: Patience) -> bool {
        P::checkpoint();
        let mut state = self.0.lock();
        if state.free > 0 {
            state.free -= 1;
            return true;
        }
        let pass_on = |outcome| self.add_permits(usize::from(outcome == Outcome::Served));
        patience.remains()
            && wait_in(
                state,
                |state| &mut state.waiters,
                Reason::Semaphore,
                patience.deadline(),
                Some(&pass_on),
            ) == Outcome::Served
    }

    /// Waits for a permit.
    pub fn acquire(&self) -> SemaphorePermit<'_, P> {
        self.take(Patience::Forever);
        SemaphorePermit(self)
    }

    /// Waits for a permit that can move into a spawned task.
    pub fn acquire_owned(self: &Arc<Self>) -> OwnedSemaphorePermit<P> {
        self.take(Patience::Forever);
        OwnedSemaphorePermit(Arc::clone(self))
    }

    /// A permit, if one is free.
    pub fn try_acquire(&self) -> Option<SemaphorePermit<'_, P>> {
        self.take(Patience::None).then(|| SemaphorePermit(self))
    }

    /// Like [`acquire`](Self::acquire), but gives up after `timeout`.
    pub fn try_acquire_for(&self, timeout: Duration) -> Option<SemaphorePermit<'_, P>> {
        self.take(Patience::For(timeout))
            .then(|| SemaphorePermit(self))
    }

    /// Adds `count` permits.
    ///
    /// # Panics
    ///
    /// If more than `usize::MAX` would be free.
    pub fn add_permits(&self, mut count: usize) {
        let mut held = Held::<_, P>::lock(&self.0);
        while count > 0
            && let Some(waiter) = held.state.waiters.claim()
        {
            held.wakeups.add(waiter, Outcome::Served);
            count -= 1;
        }
        let Some(free) = held.state.free.checked_add(count) else {
            drop(held);
            panic!("the number of `Semaphore` permits overflowed");
        };
        held.state.free = free;
    }

    /// How many permits are free.
    pub fn available_permits(&self) -> usize {
        self.0.lock().free
    }
}

impl<P: Park> fmt::Debug for Semaphore<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore")
            .field("available", &self.available_permits())
            .finish()
    }
}

/// A permit of a [`Semaphore`], which dropping releases.
#[must_use = "dropping a permit releases it"]
pub struct SemaphorePermit<'a, P: Park = Threads>(&'a Semaphore<P>);

impl<P: Park> Drop for SemaphorePermit<'_, P> {
    fn drop(&mut self) {
        self.0.add_permits(1);
    }
}

impl<P: Park> fmt::Debug for SemaphorePermit<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("SemaphorePermit { .. }")
    }
}

/// A [`SemaphorePermit`] that keeps its semaphore alive.
#[must_use = "dropping a permit releases it"]
pub struct OwnedSemaphorePermit<P: Park = Threads>(Arc<Semaphore<P>>);

impl<P: Park> Drop for OwnedSemaphorePermit<P> {
    fn drop(&mut self) {
        self.0.add_permits(1);
    }
}

impl<P: Park> fmt::Debug for OwnedSemaphorePermit<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("OwnedSemaphorePermit { .. }")
    }
}
