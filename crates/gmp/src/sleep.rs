//! Sleeping, and starting a goroutine later.

use crate::sched::{Alarm, Current, Fresh, Parker, Sched, TimerKey, discard_late_work};
use crate::{lock, runtime};
use gmp_park::{Claim, Park, Reason};
use gmp_timer::{Clock, Monotonic};
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

/// Parks the goroutine for at least `duration`. On a plain thread it blocks the thread.
pub fn sleep(duration: Duration) {
    match duration.is_zero() {
        true => Parker::checkpoint(),
        false => wait_until(Instant::now().checked_add(duration)),
    }
}

/// Parks the goroutine until `deadline`.
pub fn sleep_until(deadline: Instant) {
    match deadline <= Instant::now() {
        true => Parker::checkpoint(),
        false => wait_until(Some(deadline)),
    }
}

fn wait_until(deadline: Option<Instant>) {
    // SAFETY: nobody has our waker, so only the deadline can end the wait.
    unsafe { Parker::park_until(Reason::Sleep, deadline, &Claim::new()) };
}

/// Runs `f` in a new goroutine after `delay`. Until then it has no stack. Dropping the result does
/// not stop it.
///
/// ```
/// let alarm = gmp::time::after_func(std::time::Duration::from_secs(60), || println!("too late"));
/// assert!(alarm.stop());
/// ```
#[track_caller]
pub fn after_func(delay: Duration, f: impl FnOnce() + Send + 'static) -> AfterFunc {
    let sched = runtime::current();
    // SAFETY: nothing is borrowed.
    let fresh = unsafe {
        Fresh::new(
            Current::get().map(Current::worker),
            f,
            Location::caller(),
            None,
            None,
        )
    };
    fresh.g().detach();
    let key = set(sched, delay, Alarm::Spawn(fresh));
    discard_late_work(sched);
    AfterFunc {
        key: Mutex::new(key),
        sched: Arc::downgrade(&sched.to_arc()),
    }
}

fn set(sched: &Sched, delay: Duration, alarm: Alarm) -> TimerKey {
    let at = Monotonic.now().saturating_add(delay);
    match Current::get().filter(|current| std::ptr::eq(current.sched(), sched)) {
        Some(current) => current.with_entry(|entry| TimerKey::set(sched, Some(entry), at, alarm)),
        None => TimerKey::set(sched, None, at, alarm),
    }
}

/// A call that [`after_func`] has put off.
pub struct AfterFunc {
    sched: Weak<Sched>,
    key: Mutex<TimerKey>,
}

impl AfterFunc {
    /// Drops the closure, unless it has started or been stopped, and says whether it did.
    pub fn stop(&self) -> bool {
        let alarm = self
            .sched
            .upgrade()
            .and_then(|sched| lock(&self.key).cancel(&sched));
        alarm.is_some()
    }

    /// Puts the call off until `delay` from now, unless it has started or been stopped, and says
    /// whether it did.
    pub fn reset(&self, delay: Duration) -> bool {
        let Some(sched) = self.sched.upgrade() else {
            return false;
        };
        let mut key = lock(&self.key);
        let moved = key
            .cancel(&sched)
            .map(|alarm| *key = set(&sched, delay, alarm));
        drop(key);
        discard_late_work(&sched);
        moved.is_some()
    }
}

impl fmt::Debug for AfterFunc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AfterFunc").finish_non_exhaustive()
    }
}
