//! The condition variable.

use super::MutexGuard;
use crate::patience::Patience;
use crate::spin::Spin;
use crate::waiter::{self, Held, List, Outcome};
use gmp_park::{Park, Reason, Threads};
use lock_api::RawMutex as _;
use std::time::{Duration, Instant};
use std::{fmt, ptr};

/// Whether a timed wait on a [`Condvar`] ran out of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// Whether the wait ended for lack of time.
    pub fn timed_out(self) -> bool {
        self.0
    }
}

/// Lets the holder of a [`Mutex`](super::Mutex) wait for a change. Waiters wake in order of
/// arrival, and never spuriously.
pub struct Condvar<P: Park = Threads> {
    waiters: Spin<List<P>, P>,
}

impl<P: Park> Condvar<P> {
    const_fn! {
        /// A condition variable with no waiters.
        pub fn new() -> Self {
            Self { waiters: Spin::new(List::new()) }
        }
    }

    /// Wakes one waiter, and says whether there was one. If that one is abandoned before it runs,
    /// the notification goes to whoever is first then.
    pub fn notify_one(&self) -> bool {
        P::checkpoint();
        self.serve_first()
    }

    fn serve_first(&self) -> bool {
        let mut list = Held::<_, P>::lock(&self.waiters);
        let first = list.state.claim();
        first
            .map(|first| list.wakeups.add(first, Outcome::Served))
            .is_some()
    }

    /// Wakes every waiter, and counts them.
    pub fn notify_all(&self) -> usize {
        P::checkpoint();
        let mut list = Held::<_, P>::lock(&self.waiters);
        // Not `Served`: nobody is left to pass this notification on to.
        list.state.wake_all(Outcome::Retry, &mut list.wakeups)
    }

    fn wait_within<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T, P>,
        patience: &mut Patience,
    ) -> WaitTimeoutResult {
        P::checkpoint();
        if !patience.remains() {
            // A caller that polls must still let others change the condition.
            MutexGuard::bump(guard);
            return WaitTimeoutResult(true);
        }
        let pass_on = |outcome| {
            if outcome == Outcome::Served {
                self.serve_first();
            }
        };
        // SAFETY: the guard is borrowed until the mutex is locked again, and nothing between can
        // unwind. The closures link and remove the waiter under the list's lock, and an unlock
        // neither parks nor runs user code.
        unsafe {
            let mutex = MutexGuard::mutex(guard).raw();
            let outcome = waiter::wait(
                Reason::Condvar,
                patience.deadline(),
                ptr::null_mut(),
                |waiter| {
                    self.waiters.lock().push(waiter);
                    mutex.unlock();
                },
                |waiter| self.waiters.lock().remove(waiter),
                Some(&pass_on),
            );
            mutex.lock();
            WaitTimeoutResult(outcome == Outcome::Unserved)
        }
    }

    fn wait_while_within<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T, P>,
        mut condition: impl FnMut(&mut T) -> bool,
        mut patience: Patience,
    ) -> WaitTimeoutResult {
        let mut result = WaitTimeoutResult(false);
        while condition(guard) {
            if result.timed_out() {
                return result;
            }
            result = self.wait_within(guard, &mut patience);
        }
        WaitTimeoutResult(false)
    }

    /// Unlocks the mutex, waits for a notification and locks it again.
    pub fn wait<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T, P>) {
        self.wait_within(guard, &mut Patience::Forever);
    }

    /// Like [`wait`](Self::wait), but gives up after `timeout`.
    pub fn wait_for<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T, P>,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.wait_within(guard, &mut Patience::For(timeout))
    }

    /// Like [`wait`](Self::wait), but gives up at `deadline`.
    pub fn wait_until<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T, P>,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.wait_within(guard, &mut Patience::Until(deadline))
    }

    /// Waits for as long as `condition` holds.
    pub fn wait_while<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T, P>,
        condition: F,
    ) {
        self.wait_while_within(guard, condition, Patience::Forever);
    }

    /// Like [`wait_while`](Self::wait_while), but times out if `condition` holds after `timeout`.
    pub fn wait_while_for<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T, P>,
        condition: F,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.wait_while_within(guard, condition, Patience::For(timeout))
    }

    /// Like [`wait_while`](Self::wait_while), but times out if `condition` holds at `deadline`.
    pub fn wait_while_until<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T, P>,
        condition: F,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.wait_while_within(guard, condition, Patience::Until(deadline))
    }
}

impl<P: Park> Default for Condvar<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Park> fmt::Debug for Condvar<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Condvar { .. }")
    }
}
