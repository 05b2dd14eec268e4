//! Guards for any number of stacks, on kernels where each guard costs two mappings.
//!
//! Only a stack that runs needs a guard. So a bounded set of guards moves about: a stack gets one
//! before it runs, from the idle stack that has had one longest. Taking a guard away and running
//! both need the stack's latch, so no stack loses its guard while it runs.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};

use gmp_bias::Bias;
use gmp_park::shim::atomic::AtomicBool;

use crate::{Stack, os};

const UNARMED: u32 = u32::MAX;
const PERMANENT: u32 = u32::MAX - 1;
/// Linux's default `vm.max_map_count`.
const DEFAULT_MAPPINGS: usize = 65_530;

/// The exclusive right to one stack: to run on it, to trim it, or to take its guard away.
#[derive(Debug)]
pub struct Latch {
    held: AtomicBool,
    /// Its owner is whoever is next to run on the stack.
    bias: Bias<1>,
    /// Its index in [`Armed::entries`], or a constant above. Relaxed throughout: it is written
    /// under that lock, and becomes or ceases to be `UNARMED` only under this latch too.
    place: AtomicU32,
}

impl Latch {
    /// A latch for `stack`, which nobody holds.
    pub fn new(stack: &Stack) -> Self {
        let place = if stack.is_guarded() {
            PERMANENT
        } else {
            UNARMED
        };
        Self {
            held: AtomicBool::new(false),
            bias: Bias::new(),
            place: AtomicU32::new(place),
        }
    }

    /// Takes the latch if it is free, and nobody else is trying to. Another stack's
    /// [`arm`](Self::arm) may hold it for a moment.
    pub fn try_acquire(&self) -> bool {
        !self.held.load(Relaxed) && self.bias.visit(|| self.take_shared()) == Some(true)
    }

    /// Whether it has been taken in turn so often that [`try_acquire`](Self::try_acquire) would
    /// interrupt every core.
    pub fn is_in_demand(&self) -> bool {
        self.bias.is_alone()
    }

    /// As [`try_acquire`](Self::try_acquire), but faster.
    ///
    /// # Safety
    /// Each such call on this latch happens after the one before has returned.
    #[inline]
    pub unsafe fn try_acquire_in_turn(&self) -> bool {
        let alone = || {
            // Acquire as below.
            let is_free = !self.held.load(Acquire);
            if is_free {
                self.held.store(true, Relaxed);
            }
            is_free
        };
        self.bias.own(alone, || self.take_shared())
    }

    #[inline]
    fn take_shared(&self) -> bool {
        // Acquire pairs with `release`: the last holder's use of the stack comes before ours.
        self.held
            .compare_exchange(false, true, Acquire, Relaxed)
            .is_ok()
    }

    /// Lets go of the latch. It takes a pointer, because the next holder may free the latch at once.
    ///
    /// # Safety
    /// The caller holds it, and nothing runs on the stack.
    #[inline]
    pub unsafe fn release(this: *const Self) {
        // SAFETY: it is alive while held. Release pairs with `try_acquire`.
        unsafe { (*this).held.store(false, Release) };
    }

    /// Whether the guard is in place. For the holder, a yes lasts until it lets go.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.place.load(Relaxed) != UNARMED
    }

    /// Puts the guard in place, at least until the latch is released.
    ///
    /// # Errors
    /// If the process is out of mappings and no idle stack has a guard to give up.
    ///
    /// # Safety
    /// The caller holds the latch, which was made for `stack`. Until [`disarm`](Self::disarm), the
    /// latch neither moves nor is freed, and the stack's guard is not pinned.
    pub unsafe fn arm(&self, stack: &Stack) -> io::Result<()> {
        if self.is_armed() {
            return Ok(());
        }
        let mut armed = Armed::lock();
        if armed.entries.len() >= armed.budget {
            // If all of them are running, the set grows.
            armed.evict();
        }
        // SAFETY: it is the stack's guard.
        while let Err(error) = unsafe { os::protect(stack.guard()) } {
            if !armed.evict() {
                return Err(error);
            }
            // The rest of the process needs more mappings than we left it.
            armed.budget = armed.budget.min(armed.entries.len().max(1));
        }
        self.place.store(armed.entries.len() as u32, Relaxed);
        armed.entries.push(Entry {
            latch: self.into(),
            guard: stack.guard(),
        });
        Ok(())
    }

    /// Gives up a guard that [`arm`](Self::arm) put in place, before the stack is released.
    ///
    /// # Safety
    /// The caller holds the latch, and nothing runs on the stack.
    pub unsafe fn disarm(&self) {
        if self.place.load(Relaxed) < PERMANENT {
            let mut armed = Armed::lock();
            // SAFETY: by the contract. The index is read under the lock, since others move entries.
            unsafe { armed.remove(self.place.load(Relaxed) as usize) };
        }
    }
}

struct Entry {
    latch: NonNull<Latch>,
    guard: Range<usize>,
}

// SAFETY: `Latch` is `Sync`, and outlives its entry by the contract of `arm`.
unsafe impl Send for Entry {}

/// The guards now in place. Mappings are counted per process, so there is one set.
struct Armed {
    entries: Vec<Entry>,
    budget: usize,
    /// Where the search for an idle stack goes on.
    hand: usize,
}

impl Armed {
    fn lock() -> MutexGuard<'static, Self> {
        static ARMED: Mutex<Armed> = Mutex::new(Armed {
            entries: Vec::new(),
            budget: 0,
            hand: 0,
        });
        let mut armed = ARMED.lock().unwrap_or_else(PoisonError::into_inner);
        if armed.budget == 0 {
            // At two mappings a guard, this leaves half of them to the rest of the process.
            armed.budget = (os::max_mappings().unwrap_or(DEFAULT_MAPPINGS) / 4).max(1);
        }
        armed
    }

    /// Takes the guard from one idle stack, if there is one.
    fn evict(&mut self) -> bool {
        for _ in 0..self.entries.len() {
            self.hand = (self.hand + 1) % self.entries.len();
            let latch = self.entries[self.hand].latch;
            // SAFETY: a latch outlives its entry, and then our hold on it. While we hold it, nothing
            // runs on its stack.
            unsafe {
                if latch.as_ref().try_acquire() {
                    self.remove(self.hand);
                    Latch::release(latch.as_ptr());
                    return true;
                }
            }
        }
        false
    }

    /// # Safety
    /// The caller holds the entry's latch, and nothing runs on its stack.
    unsafe fn remove(&mut self, index: usize) {
        let entry = self.entries.swap_remove(index);
        // SAFETY: by the contract, and a latch outlives its entry.
        unsafe {
            os::unprotect(entry.guard);
            entry.latch.as_ref().place.store(UNARMED, Relaxed);
            if let Some(moved) = self.entries.get(index) {
                moved.latch.as_ref().place.store(index as u32, Relaxed);
            }
        }
    }
}
