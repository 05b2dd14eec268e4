//! The heap under a lock, with a summary that is read without it.

use crate::Tick;
use crate::heap::{Heap, Key};
use gmp_park::shim::atomic::{AtomicU64, AtomicUsize, Ordering};
use gmp_park::shim::{Mutex, MutexGuard};
use std::fmt;
use std::sync::PoisonError;

/// Values that each wait for a deadline. Each comes out once: fired, cancelled or drained.
pub struct Timers<T> {
    next: AtomicU64,
    len: AtomicUsize,
    heap: Mutex<Heap<T>>,
}

/// The locked heap. It publishes the summary before it unlocks, even in a panic.
struct Locked<'a, T> {
    timers: &'a Timers<T>,
    heap: MutexGuard<'a, Heap<T>>,
}

impl<T> Drop for Locked<'_, T> {
    fn drop(&mut self) {
        // These pair with the loads in `next` and `len`: whoever sees that a timer has gone also
        // sees what firing it did.
        self.timers
            .next
            .store(self.heap.earliest().0, Ordering::Release);
        self.timers.len.store(self.heap.len(), Ordering::Release);
    }
}

impl<T> Timers<T> {
    /// No timers. It allocates nothing.
    pub fn new() -> Self {
        Self {
            next: AtomicU64::new(Tick::NEVER.0),
            len: AtomicUsize::new(0),
            heap: Mutex::new(Heap::new()),
        }
    }

    fn lock(&self) -> Locked<'_, T> {
        // Only `fire`'s callback can panic under the lock, and the heap is whole while it runs.
        let heap = self.heap.lock().unwrap_or_else(PoisonError::into_inner);
        Locked { timers: self, heap }
    }

    /// Adds a timer, and says whether that brought [`next`](Self::next) forward, so that whoever
    /// sleeps until then must be told. A timer at [`Tick::NEVER`] never fires.
    pub fn insert(&self, at: Tick, value: T) -> (Key, bool) {
        let heap = &mut self.lock().heap;
        let earliest = at < heap.earliest();
        (heap.push(at, value), earliest)
    }

    /// Removes a timer. `None` means that it was gone, and that its callback, if any, has returned.
    pub fn cancel(&self, key: Key) -> Option<T> {
        self.lock().heap.remove(key)
    }

    /// The earliest deadline, or [`Tick::NEVER`].
    #[inline]
    pub fn next(&self) -> Tick {
        // Pairs with the store in `Locked::drop`.
        Tick(self.next.load(Ordering::Acquire))
    }

    /// How many timers are pending.
    #[inline]
    pub fn len(&self) -> usize {
        // Pairs with the store in `Locked::drop`.
        self.len.load(Ordering::Acquire)
    }

    /// Whether no timer is pending.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Gives `f` up to `limit` values that are due at `now`, and returns how many. They come in
    /// order of deadline, and then of insertion.
    ///
    /// `f` runs under the lock, so it must be brief and must not change these timers.
    pub fn fire(&self, now: Tick, limit: usize, mut f: impl FnMut(T)) -> usize {
        let is_due = |at: Tick| at <= now && at != Tick::NEVER;
        if !is_due(self.next()) {
            return 0;
        }
        let heap = &mut self.lock().heap;
        let mut fired = 0;
        while fired < limit
            && is_due(heap.earliest())
            && let Some((_, value)) = heap.pop()
        {
            f(value);
            fired += 1;
        }
        fired
    }

    /// Removes every timer, in the order in which they would fire.
    pub fn drain(&self) -> Vec<(Tick, T)> {
        let heap = &mut self.lock().heap;
        std::iter::from_fn(|| heap.pop()).collect()
    }
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Timers<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timers")
            .field("len", &self.len())
            .field("next", &self.next())
            .finish()
    }
}
