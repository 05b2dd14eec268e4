//! The mutex.
//!
//! An unlock normally frees the lock and wakes one waiter, who competes with newcomers: a running
//! task should not queue behind a sleeping one. Until that waiter has looked, no other is woken.
//! Once it has been passed over for [`PATIENCE`], an unlock hands it the lock instead, even if it
//! has not had a turn to run yet.

use crate::patience::Patience;
use crate::spin::{self, Spin};
use crate::waiter::{self, Held, List, Outcome};
use gmp_park::shim::UnsafeCell;
use gmp_park::shim::atomic::AtomicU32;
use gmp_park::shim::atomic::Ordering::{Acquire, Relaxed, Release};
use gmp_park::{Park, Reason, Threads};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fmt, ptr};

const LOCKED: u32 = 1;
/// The list may have waiters. It changes only under the list's lock.
const QUEUED: u32 = 2;
/// A waiter has been woken, and has neither taken the lock nor gone back to the list.
const WOKEN: u32 = 4;
/// The lock is held on behalf of the woken waiter.
const HANDED: u32 = 8;

/// In microseconds.
const PATIENCE: u32 = 500;
const SPIN_ROUNDS: u32 = if cfg!(loom) { 0 } else { 4 };

/// How long the first waiter has been passed over.
#[derive(Clone, Copy)]
struct Neglect {
    unlocks: u32,
    /// The time of the first of those unlocks, in wrapping microseconds.
    since: u32,
}

impl Neglect {
    const NONE: Self = Self {
        unlocks: 0,
        since: 0,
    };

    /// Counts an unlock, and says whether the waiter is overdue. While the waiter is on its way it
    /// reads the clock ever more rarely, since many unlocks within the limit mean short critical
    /// sections. Those may grow, so it always does if the waiter has gone back to sleep.
    fn is_overdue(&mut self, asleep: bool) -> bool {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        self.unlocks = self.unlocks.wrapping_add(1);
        if cfg!(loom) {
            // A model cannot depend on the clock.
            return self.unlocks > 1;
        }
        if !asleep && !self.unlocks.is_power_of_two() && !self.unlocks.is_multiple_of(16) {
            return false;
        }
        let now = EPOCH.elapsed().as_micros() as u32;
        if self.unlocks == 1 {
            self.since = now;
        }
        now.wrapping_sub(self.since) >= PATIENCE
    }
}

/// The lock of a [`Mutex`](super::Mutex), without the data.
///
/// Locking and unlocking cost one atomic operation each. Newcomers may overtake the first waiter
/// for about half a millisecond; then it is handed the lock.
pub struct RawMutex<P: Park = Threads> {
    /// Every acquisition is `Acquire`, and pairs with the `Release` of the unlock before it.
    state: AtomicU32,
    /// Belongs to the holder of the mutex.
    neglect: UnsafeCell<Neglect>,
    waiters: Spin<List<P>, P>,
}

// SAFETY: `neglect` is guarded by the mutex itself.
unsafe impl<P: Park> Sync for RawMutex<P> {}
impl<P: Park> UnwindSafe for RawMutex<P> {}
impl<P: Park> RefUnwindSafe for RawMutex<P> {}

impl<P: Park> RawMutex<P> {
    const_fn! {
        /// An unlocked mutex.
        pub fn new() -> Self {
            Self {
                state: AtomicU32::new(0),
                neglect: UnsafeCell::new(Neglect::NONE),
                waiters: Spin::new(List::new()),
            }
        }
    }

    #[inline]
    fn try_acquire(&self) -> bool {
        self.state.fetch_or(LOCKED, Acquire) & LOCKED == 0
    }

    #[inline]
    pub(super) fn acquire(&self, reason: Reason, patience: &mut Patience) -> bool {
        self.try_acquire() || self.contend(reason, patience)
    }

    #[cold]
    fn contend(&self, reason: Reason, patience: &mut Patience) -> bool {
        if *patience == Patience::None {
            return false;
        }
        P::checkpoint();
        self.compete(reason, patience, 0)
    }

    /// `woken` is `WOKEN` while that flag is ours to clear, and otherwise 0.
    fn compete(&self, reason: Reason, patience: &mut Patience, mut woken: u32) -> bool {
        let mut round = 0;
        loop {
            let state = self.state.load(Relaxed);
            if state & LOCKED == 0 || (woken != 0 && state & HANDED != 0) {
                let taken = (state | LOCKED) & !(woken | HANDED);
                if self
                    .state
                    .compare_exchange(state, taken, Acquire, Relaxed)
                    .is_ok()
                {
                    break;
                }
            } else if round < SPIN_ROUNDS && state & HANDED == 0 && P::may_spin() {
                spin::pause(round + 2);
                round += 1;
            } else if !patience.remains() {
                // The lock is held, so its unlock wakes the next waiter in our place.
                if self
                    .state
                    .compare_exchange(state, state & !woken, Relaxed, Relaxed)
                    .is_ok()
                {
                    return false;
                }
            } else {
                match self.wait(state, woken, reason, patience.deadline()) {
                    None => {}
                    Some(Outcome::Retry) => (woken, round) = (WOKEN, 0),
                    Some(Outcome::Served) => return true,
                    Some(Outcome::Unserved) => return false,
                }
            }
        }
        if woken != 0 {
            self.with_neglect(|neglect| *neglect = Neglect::NONE);
        }
        true
    }

    /// Waits in the list, unless the state is no longer `seen`.
    fn wait(
        &self,
        seen: u32,
        woken: u32,
        reason: Reason,
        deadline: Option<Instant>,
    ) -> Option<Outcome> {
        let mut list = self.waiters.lock();
        // The list's lock orders this before an unlock that sees the flag looks at the list.
        self.state
            .compare_exchange(seen, (seen | QUEUED) & !woken, Relaxed, Relaxed)
            .ok()?;
        let pass_on = |outcome| {
            let holds = match outcome {
                Outcome::Served => true,
                Outcome::Retry => self.compete(reason, &mut Patience::None, WOKEN),
                Outcome::Unserved => false,
            };
            if holds {
                self.release(false);
            }
        };
        // SAFETY: the closures link and remove the waiter under the list's lock. Any thread may
        // unlock, and `compete` does not park without patience.
        Some(unsafe {
            waiter::wait(
                reason,
                deadline,
                ptr::null_mut(),
                move |waiter| {
                    if woken == 0 {
                        list.push(waiter)
                    } else {
                        list.push_front(waiter)
                    }
                },
                |waiter| self.waiters.lock().remove(waiter),
                Some(&pass_on),
            )
        })
    }

    /// Called only while holding the mutex.
    fn with_neglect<R>(&self, f: impl FnOnce(&mut Neglect) -> R) -> R {
        // SAFETY: the holder has it to itself.
        self.neglect.with_mut(|neglect| f(unsafe { &mut *neglect }))
    }

    #[inline]
    fn release(&self, fair: bool) {
        // The load spares a failed exchange on every unlock while there are waiters.
        if self.state.load(Relaxed) != LOCKED
            || self
                .state
                .compare_exchange(LOCKED, 0, Release, Relaxed)
                .is_err()
        {
            self.release_contended(fair);
        }
    }

    #[inline(never)]
    fn release_contended(&self, fair: bool) {
        let asleep = self.state.load(Relaxed) & WOKEN == 0;
        let hand_over = fair || self.with_neglect(|neglect| neglect.is_overdue(asleep));
        let leave_to_woken = |state| {
            let next = if hand_over {
                state | HANDED
            } else {
                state & !LOCKED
            };
            (state & WOKEN != 0).then_some(next)
        };
        if self
            .state
            .fetch_update(Release, Relaxed, leave_to_woken)
            .is_err()
        {
            self.wake_first(hand_over);
        }
    }

    fn wake_first(&self, hand_over: bool) {
        // With the mutex and its list held and nobody woken, no one else can change the state.
        let mut list = Held::<_, P>::lock(&self.waiters);
        let first = list.state.claim();
        let queued = if list.state.is_empty() { 0 } else { QUEUED };
        if hand_over || first.is_none() {
            self.with_neglect(|neglect| *neglect = Neglect::NONE);
        }
        let (state, outcome) = match first {
            None => (0, Outcome::Unserved),
            Some(_) if hand_over => (LOCKED | queued, Outcome::Served),
            Some(_) => (WOKEN | queued, Outcome::Retry),
        };
        self.state.swap(state, Release);
        if let Some(first) = first {
            list.wakeups.add(first, outcome);
        }
    }
}

// SAFETY: `LOCKED` is set by one party at a time, and a hand-over passes it to exactly one waiter.
unsafe impl<P: Park> lock_api::RawMutex for RawMutex<P> {
    const INIT: Self = unlocked!();
    type GuardMarker = lock_api::GuardSend;

    #[inline]
    fn lock(&self) {
        if !self.try_acquire() {
            self.contend(Reason::Mutex, &mut Patience::Forever);
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.try_acquire()
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.release(false);
    }

    fn is_locked(&self) -> bool {
        self.state.load(Relaxed) & LOCKED != 0
    }
}

// SAFETY: as above.
unsafe impl<P: Park> lock_api::RawMutexFair for RawMutex<P> {
    unsafe fn unlock_fair(&self) {
        self.release(true);
    }
}

// SAFETY: as above.
unsafe impl<P: Park> lock_api::RawMutexTimed for RawMutex<P> {
    type Duration = Duration;
    type Instant = Instant;

    fn try_lock_for(&self, timeout: Duration) -> bool {
        self.acquire(Reason::Mutex, &mut Patience::For(timeout))
    }

    fn try_lock_until(&self, deadline: Instant) -> bool {
        self.acquire(Reason::Mutex, &mut Patience::Until(deadline))
    }
}

impl<P: Park> Default for RawMutex<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Park> fmt::Debug for RawMutex<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("RawMutex { .. }")
    }
}
