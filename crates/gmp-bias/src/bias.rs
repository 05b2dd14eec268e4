//! Who may skip the atomics, and when.
//!
//! | the owner, alone | a visitor that finds it so |
//! | --- | --- |
//! | sets `busy` | sets `gate` to `VISITED` |
//! | light fence | heavy fence |
//! | reads `gate` | reads `busy` |
//!
//! At least one sees the other's write. The owner then uses its atomics, or the visitor waits.

use crate::fence;
use gmp_park::shim::atomic::Ordering::{Acquire, Relaxed, Release};
use gmp_park::shim::atomic::{AtomicBool, AtomicU8};
use gmp_park::shim::hint;

const ALONE: u8 = 0;
const VISITED: u8 = u8::MAX;
/// The owner's operations in one round.
const ROUND: u8 = if cfg!(loom) { 1 } else { 32 };
/// An owner that stays busy for this many looks has been descheduled.
const LOOKS: usize = if cfg!(loom) { 1 } else { 100 };

/// Guards data that one owner uses often and others seldom. The owner is left alone after
/// `PATIENCE` rounds of 32 operations, from 1 to 254, in which no visitor has come.
#[derive(Debug)]
pub struct Bias<const PATIENCE: u8> {
    /// `VISITED` during a visit, and otherwise the rounds that are left until `ALONE`.
    gate: AtomicU8,
    /// The owner is in an operation that uses no atomics.
    busy: AtomicBool,
    /// Counts the owner's operations. Relaxed: only it looks.
    operations: AtomicU8,
}

impl<const PATIENCE: u8> Bias<PATIENCE> {
    /// A bias whose owner is not alone yet.
    pub fn new() -> Self {
        const { assert!(PATIENCE != ALONE && PATIENCE != VISITED) };
        let alone = cfg!(loom) && fence::is_cheap();
        Self {
            gate: AtomicU8::new(if alone { ALONE } else { PATIENCE }),
            busy: AtomicBool::new(false),
            operations: AtomicU8::new(0),
        }
    }

    /// One operation of the owner's, as `alone` if no visit can overlap it, and otherwise as
    /// `shared`. `alone` is ordered after every earlier visit and before every later one. It should
    /// be brief, and if it unwinds, visits fail from then on.
    ///
    /// These promises hold only if each call of `own` happens after the one before has returned.
    #[inline]
    pub fn own<R>(&self, alone: impl FnOnce() -> R, shared: impl FnOnce() -> R) -> R {
        if self.gate.load(Relaxed) == ALONE {
            self.busy.store(true, Relaxed);
            fence::light();
            if self.gate.load(Relaxed) == ALONE {
                let result = alone();
                // Release pairs with the acquire in `evict`.
                self.busy.store(false, Release);
                return result;
            }
            self.busy.store(false, Release);
        }
        unlikely();
        let operations = self.operations.load(Relaxed).wrapping_add(1);
        self.operations.store(operations, Relaxed);
        if operations.is_multiple_of(ROUND) {
            self.end_round();
        }
        shared()
    }

    #[cold]
    #[inline(never)]
    fn end_round(&self) {
        let left = self.gate.load(Relaxed);
        if left != ALONE && left != VISITED && (left > 1 || fence::is_cheap()) {
            // Acquire pairs with the release at the end of a visit.
            _ = self.gate.compare_exchange(left, left - 1, Acquire, Relaxed);
        }
    }

    /// Runs `f` while the owner uses its `shared` operations. It does not wait, and returns `None`
    /// during another visit, or if the owner has been stopped in the middle of an operation. If `f`
    /// unwinds, visits fail from then on.
    pub fn visit<R>(&self, f: impl FnOnce() -> R) -> Option<R> {
        // Acquire pairs with the releases below, which pass on what an earlier visitor saw.
        let enter = |gate| (gate != VISITED).then_some(VISITED);
        if self.gate.fetch_update(Acquire, Relaxed, enter).ok()? == ALONE && !self.evict() {
            self.gate.store(ALONE, Release);
            return None;
        }
        let result = f();
        self.gate.store(PATIENCE, Release);
        Some(result)
    }

    /// Says whether the owner's last operation alone is over.
    #[cold]
    fn evict(&self) -> bool {
        fence::heavy();
        (0..LOOKS).any(|_| {
            let is_over = !self.busy.load(Acquire);
            if !is_over && !cfg!(loom) {
                hint::spin_loop();
            }
            is_over
        })
    }

    /// Whether a visit would have cost a heavy fence a moment ago.
    pub fn is_alone(&self) -> bool {
        self.gate.load(Relaxed) == ALONE
    }

    /// For a signal handler on the owner's thread: whether it has broken into an operation that
    /// uses no atomics. If not, it may change the data as a visitor would.
    pub fn is_interrupted(&self) -> bool {
        self.busy.load(Relaxed)
    }
}

#[cold]
#[inline(always)]
fn unlikely() {}

impl<const PATIENCE: u8> Default for Bias<PATIENCE> {
    fn default() -> Self {
        Self::new()
    }
}
