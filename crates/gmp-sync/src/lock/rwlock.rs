//! The reader-writer lock.
//!
//! Writers and upgradable readers take turns on a mutex, the gate. A writer then sets `WRITER`,
//! which holds back new readers, and waits for those inside to leave. When it is done it lets in
//! every reader that queued meanwhile, before the next writer can start.

use super::RawMutex;
use crate::patience::Patience;
use crate::spin::Spin;
use crate::waiter::{Held, List, Outcome, wait_in};
use gmp_park::shim::atomic::AtomicUsize;
use gmp_park::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use gmp_park::{Park, Reason, Threads};
use lock_api::{RawMutex as _, RawMutexFair as _};
use std::fmt;
use std::time::{Duration, Instant};

/// The holder of the gate writes, or waits to.
const WRITER: usize = 1;
/// Readers may be waiting. It is set only beside `WRITER`, under the lists' lock.
const QUEUED: usize = 2;
/// The rest of the word counts the readers inside.
const READER: usize = 4;

struct Lists<P: Park> {
    readers: List<P>,
    /// The holder of the gate, while it waits for readers to leave.
    writer: List<P>,
}

/// The lock of a [`RwLock`](super::RwLock), without the data.
///
/// A waiting writer holds back new readers, so a task that reads twice should use `read_recursive`.
pub struct RawRwLock<P: Park = Threads> {
    /// Entering is `Acquire`, and pairs with the `Release` of those who left before.
    state: AtomicUsize,
    gate: RawMutex<P>,
    lists: Spin<Lists<P>, P>,
}

impl<P: Park> RawRwLock<P> {
    const_fn! {
        /// An unlocked lock.
        pub fn new() -> Self {
            Self {
                state: AtomicUsize::new(0),
                gate: RawMutex::new(),
                lists: Spin::new(Lists { readers: List::new(), writer: List::new() }),
            }
        }
    }

    #[inline]
    fn try_read(&self, recursive: bool) -> bool {
        let enter = |state: usize| {
            // Half the range is left for queued readers, who are admitted without this check.
            assert!(
                state < usize::MAX / 2,
                "too many readers hold this `RwLock`"
            );
            (state & WRITER == 0 || (recursive && state >= READER)).then_some(state + READER)
        };
        self.state.fetch_update(Acquire, Relaxed, enter).is_ok()
    }

    #[inline]
    fn read(&self, recursive: bool, patience: Patience) -> bool {
        self.try_read(recursive) || self.wait_to_read(recursive, patience)
    }

    #[cold]
    fn wait_to_read(&self, recursive: bool, mut patience: Patience) -> bool {
        P::checkpoint();
        while !self.try_read(recursive) {
            if !patience.remains() {
                return false;
            }
            let lists = self.lists.lock();
            let queue = |state| (state & WRITER != 0).then_some(state | QUEUED);
            if self.state.fetch_update(Relaxed, Relaxed, queue).is_ok() {
                let (reason, deadline) = (Reason::RwLockRead, patience.deadline());
                let pass_on = |outcome| {
                    if outcome == Outcome::Served {
                        // SAFETY: the waiter was counted as a reader, and will not leave by itself.
                        unsafe { lock_api::RawRwLock::unlock_shared(self) }
                    }
                };
                return wait_in(
                    lists,
                    |lists| &mut lists.readers,
                    reason,
                    deadline,
                    Some(&pass_on),
                ) == Outcome::Served;
            }
        }
        true
    }

    /// Called by the last reader to leave before a writer.
    #[cold]
    fn admit_writer(&self) {
        let mut lists = Held::<_, P>::lock(&self.lists);
        // That writer may have given up since, and another be waiting for other readers.
        if self.state.load(Acquire) >= READER {
            return;
        }
        if let Some(writer) = lists.state.writer.claim() {
            lists.wakeups.add(writer, Outcome::Served);
        }
    }

    /// With the gate held, shuts readers out. On a timeout it still holds the gate.
    #[inline]
    fn start_writing(&self, patience: &mut Patience) -> bool {
        if *patience == Patience::None {
            return self
                .state
                .compare_exchange(0, WRITER, Acquire, Relaxed)
                .is_ok();
        }
        self.state.fetch_add(WRITER, Acquire) < READER || self.drain(patience)
    }

    #[cold]
    fn drain(&self, patience: &mut Patience) -> bool {
        let patient = patience.remains();
        let lists = self.lists.lock();
        // The last reader leaves first and takes the lists' lock after, so it cannot be missed.
        if self.state.load(Acquire) < READER {
            return true;
        }
        if patient {
            let (reason, deadline) = (Reason::RwLockWrite, patience.deadline());
            let pass_on = |_| {
                self.stop_writing(0);
                // SAFETY: the waiter holds the gate, and will not release it.
                unsafe { self.gate.unlock() }
            };
            let outcome = wait_in(
                lists,
                |lists| &mut lists.writer,
                reason,
                deadline,
                Some(&pass_on),
            );
            if outcome == Outcome::Served {
                return true;
            }
        } else {
            drop(lists);
        }
        self.stop_writing(0);
        false
    }

    /// With the gate held, lets readers in again, the caller among them if `stay` is `READER`.
    #[inline]
    fn stop_writing(&self, stay: usize) {
        if self
            .state
            .compare_exchange(WRITER, stay, Release, Relaxed)
            .is_err()
        {
            self.admit_readers(stay);
        }
    }

    #[cold]
    fn admit_readers(&self, stay: usize) {
        let mut held = Held::<_, P>::lock(&self.lists);
        let admitted = held
            .state
            .readers
            .wake_all(Outcome::Served, &mut held.wakeups);
        let open = |state| Some((state & !(WRITER | QUEUED)) + admitted * READER + stay);
        // They are woken only when `held` is dropped, after they have been counted.
        let _ = self.state.fetch_update(AcqRel, Relaxed, open);
    }

    #[inline]
    fn write(&self, mut patience: Patience) -> bool {
        if !self.gate.acquire(Reason::RwLockWrite, &mut patience) {
            return false;
        }
        let writing = self.start_writing(&mut patience);
        if !writing {
            // SAFETY: taken above.
            unsafe { self.gate.unlock() };
        }
        writing
    }

    fn read_upgradable(&self, mut patience: Patience) -> bool {
        self.gate.acquire(Reason::RwLockRead, &mut patience)
    }
}

// SAFETY: a writer holds the gate and has seen no reader inside with `WRITER` set. A reader enters
// only without `WRITER`, or beside another reader. The same holds for every impl below.
unsafe impl<P: Park> lock_api::RawRwLock for RawRwLock<P> {
    const INIT: Self = unlocked!();
    type GuardMarker = lock_api::GuardSend;

    #[inline]
    fn lock_shared(&self) {
        self.read(false, Patience::Forever);
    }

    #[inline]
    fn try_lock_shared(&self) -> bool {
        self.try_read(false)
    }

    #[inline]
    unsafe fn unlock_shared(&self) {
        if self.state.fetch_sub(READER, Release) & !QUEUED == READER | WRITER {
            self.admit_writer();
        }
    }

    #[inline]
    fn lock_exclusive(&self) {
        self.write(Patience::Forever);
    }

    #[inline]
    fn try_lock_exclusive(&self) -> bool {
        self.write(Patience::None)
    }

    #[inline]
    unsafe fn unlock_exclusive(&self) {
        self.stop_writing(0);
        // SAFETY: a writer holds the gate.
        unsafe { self.gate.unlock() }
    }

    fn is_locked(&self) -> bool {
        self.state.load(Relaxed) != 0 || self.gate.is_locked()
    }

    fn is_locked_exclusive(&self) -> bool {
        self.state.load(Relaxed) & !QUEUED == WRITER
    }
}

// SAFETY: see `RawRwLock`.
unsafe impl<P: Park> lock_api::RawRwLockFair for RawRwLock<P> {
    unsafe fn unlock_shared_fair(&self) {
        // SAFETY: the caller reads. A reader's unlock is always fair.
        unsafe { lock_api::RawRwLock::unlock_shared(self) }
    }

    unsafe fn unlock_exclusive_fair(&self) {
        self.stop_writing(0);
        // SAFETY: a writer holds the gate.
        unsafe { self.gate.unlock_fair() }
    }
}

// SAFETY: see `RawRwLock`.
unsafe impl<P: Park> lock_api::RawRwLockDowngrade for RawRwLock<P> {
    unsafe fn downgrade(&self) {
        self.stop_writing(READER);
        // SAFETY: a writer holds the gate.
        unsafe { self.gate.unlock() }
    }
}

// SAFETY: see `RawRwLock`.
unsafe impl<P: Park> lock_api::RawRwLockTimed for RawRwLock<P> {
    type Duration = Duration;
    type Instant = Instant;

    fn try_lock_shared_for(&self, timeout: Duration) -> bool {
        self.read(false, Patience::For(timeout))
    }

    fn try_lock_shared_until(&self, deadline: Instant) -> bool {
        self.read(false, Patience::Until(deadline))
    }

    fn try_lock_exclusive_for(&self, timeout: Duration) -> bool {
        self.write(Patience::For(timeout))
    }

    fn try_lock_exclusive_until(&self, deadline: Instant) -> bool {
        self.write(Patience::Until(deadline))
    }
}

// SAFETY: see `RawRwLock`.
unsafe impl<P: Park> lock_api::RawRwLockRecursive for RawRwLock<P> {
    fn lock_shared_recursive(&self) {
        self.read(true, Patience::Forever);
    }

    fn try_lock_shared_recursive(&self) -> bool {
        self.try_read(true)
    }
}

// SAFETY: see `RawRwLock`.
unsafe impl<P: Park> lock_api::RawRwLockRecursiveTimed for RawRwLock<P> {
    fn try_lock_shared_recursive_for(&self, timeout: Duration) -> bool {
        self.read(true, Patience::For(timeout))
    }

    fn try_lock_shared_recursive_until(&self, deadline: Instant) -> bool {
        self.read(true, Patience::Until(deadline))
    }
}

// SAFETY: an upgradable reader holds the gate, which keeps out writers and others of its kind.
unsafe impl<P: Park> lock_api::RawRwLockUpgrade for RawRwLock<P> {
    fn lock_upgradable(&self) {
        self.read_upgradable(Patience::Forever);
    }

    fn try_lock_upgradable(&self) -> bool {
        self.gate.try_lock()
    }

    unsafe fn unlock_upgradable(&self) {
        // SAFETY: the caller holds the gate.
        unsafe { self.gate.unlock() }
    }

    unsafe fn upgrade(&self) {
        self.start_writing(&mut Patience::Forever);
    }

    unsafe fn try_upgrade(&self) -> bool {
        self.start_writing(&mut Patience::None)
    }
}

// SAFETY: see `RawRwLockUpgrade`.
unsafe impl<P: Park> lock_api::RawRwLockUpgradeFair for RawRwLock<P> {
    unsafe fn unlock_upgradable_fair(&self) {
        // SAFETY: the caller holds the gate.
        unsafe { self.gate.unlock_fair() }
    }
}

// SAFETY: see `RawRwLockUpgrade`.
unsafe impl<P: Park> lock_api::RawRwLockUpgradeDowngrade for RawRwLock<P> {
    unsafe fn downgrade_upgradable(&self) {
        let entered = self.try_read(false);
        debug_assert!(entered, "only the holder of the gate shuts readers out");
        // SAFETY: the caller holds the gate.
        unsafe { self.gate.unlock() }
    }

    unsafe fn downgrade_to_upgradable(&self) {
        self.stop_writing(0);
    }
}

// SAFETY: see `RawRwLockUpgrade`.
unsafe impl<P: Park> lock_api::RawRwLockUpgradeTimed for RawRwLock<P> {
    fn try_lock_upgradable_for(&self, timeout: Duration) -> bool {
        self.read_upgradable(Patience::For(timeout))
    }

    fn try_lock_upgradable_until(&self, deadline: Instant) -> bool {
        self.read_upgradable(Patience::Until(deadline))
    }

    unsafe fn try_upgrade_for(&self, timeout: Duration) -> bool {
        self.start_writing(&mut Patience::For(timeout))
    }

    unsafe fn try_upgrade_until(&self, deadline: Instant) -> bool {
        self.start_writing(&mut Patience::Until(deadline))
    }
}

impl<P: Park> Default for RawRwLock<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Park> fmt::Debug for RawRwLock<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("RawRwLock { .. }")
    }
}
