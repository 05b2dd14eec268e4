//! The owner's side of a local queue.

use crate::ring::{CAPACITY, Head, Ring, own};
use crate::{Global, Task, Thief};
use gmp_park::shim::atomic::Ordering;
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;

/// The side of a local queue that pushes. It can move to another thread, but not be shared.
pub struct Owner<T: Task> {
    pub(crate) ring: Arc<Ring<T>>,
    not_sync: PhantomData<Cell<()>>,
}

impl<T: Task> Owner<T> {
    /// An empty queue.
    pub fn new() -> Self {
        Self {
            ring: Arc::new(Ring::new()),
            not_sync: PhantomData,
        }
    }

    /// The side that other threads use.
    pub fn thief(&self) -> Thief<T> {
        Thief::new(Arc::clone(&self.ring))
    }

    /// The number of tasks, the run-next slot included.
    #[inline]
    pub fn len(&self) -> usize {
        self.ring.len()
    }

    /// Whether the ring and the run-next slot are both empty.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds `task` at the tail. A full ring first moves its older half to `global`.
    #[inline]
    pub fn push(&self, task: T, global: &Global<T>) {
        let raw = task.into_raw();
        while self.room() == 0 {
            self.spill(CAPACITY / 2, global);
        }
        let tail = self.tail();
        self.ring.write(tail, raw.as_ptr());
        self.publish(tail.wrapping_add(1));
    }

    /// Puts `task` in the run-next slot, and the slot's previous holder at the tail.
    #[inline]
    pub fn push_next(&self, task: T, global: &Global<T>) {
        let (next, raw) = (&self.ring.next, task.into_raw().as_ptr());
        // Only we fill the slot, so an empty one stays empty. Release pairs with `swap_next`.
        if !self.ring.has_next() {
            next.store(raw, Ordering::Release);
            return;
        }
        self.displace_next(raw, global);
    }

    #[inline(never)]
    fn displace_next(&self, raw: *mut (), global: &Global<T>) {
        if let Some(previous) = self.swap_next(raw) {
            self.push(previous, global);
        }
    }

    #[inline]
    fn swap_next(&self, raw: *mut ()) -> Option<T> {
        let ring = &*self.ring;
        let alone = || {
            let previous = ring.next.load(Ordering::Relaxed);
            ring.next.store(raw, Ordering::Release);
            // SAFETY: no thief is here to take it too.
            unsafe { own(previous) }
        };
        ring.bias.own(alone, || ring.swap_next(raw))
    }

    /// As [`Ring::move_head`]. No thief has come since `from` was read if the owner is alone, because
    /// it becomes so only in one of its own shared operations, which here reads the head again.
    #[inline]
    fn move_head(&self, from: Head, to: Head) -> bool {
        let ring = &*self.ring;
        let alone = || {
            ring.set_head(to);
            true
        };
        ring.bias.own(alone, || ring.move_head(from, to))
    }

    /// Takes the oldest task in the ring.
    #[inline]
    pub fn pop(&self) -> Option<T> {
        self.ring.pop(|from, to| self.move_head(from, to))
    }

    /// Takes the task in the run-next slot.
    #[inline]
    pub fn pop_next(&self) -> Option<T> {
        self.ring
            .has_next()
            .then(|| self.swap_next(ptr::null_mut()))?
    }

    /// The pointer of the task that is `skip` places from the head, for prefetching. A thief may
    /// take that task at any time.
    #[inline]
    pub fn peek(&self, skip: u32) -> Option<NonNull<()>> {
        let (head, len) = self.ring.span();
        NonNull::new(self.ring.read(head.index().wrapping_add(skip))).filter(|_| skip < len)
    }

    /// Takes the task whose pointer is `raw` out of the ring, and keeps the order of the rest.
    /// The search starts at the tail.
    #[inline]
    pub fn remove(&self, raw: NonNull<()>) -> Option<T> {
        let ring = &*self.ring;
        loop {
            let (head, len) = ring.span();
            let at = |offset: u32| head.index().wrapping_add(offset);
            let holds = |offset: &u32| ring.read(at(*offset)) == raw.as_ptr();
            let found = (0..len.min(1))
                .find(holds)
                .or_else(|| (1..len).rfind(holds))?;
            let editing = head.next_epoch();
            if !self.move_head(head, editing) {
                continue;
            }
            if found < len / 2 {
                (0..found)
                    .rev()
                    .for_each(|i| ring.write(at(i + 1), ring.read(at(i))));
                ring.set_head(editing.next_epoch().advanced(1));
            } else {
                (found + 1..len).for_each(|i| ring.write(at(i - 1), ring.read(at(i))));
                self.publish(at(len - 1));
                ring.set_head(editing.next_epoch());
            }
            // SAFETY: it was in the ring when the edit shut the thieves out, and no longer is.
            return Some(unsafe { T::from_raw(raw) });
        }
    }

    /// Moves up to `count` of the ring's oldest tasks to the back of `global`.
    #[cold]
    pub fn spill(&self, count: usize, global: &Global<T>) {
        let (head, count) = loop {
            let (head, len) = self.ring.span();
            let count = (len as usize).min(count) as u32;
            if self.move_head(head, head.advanced(count)) {
                break (head, count);
            }
        };
        global.extend((0..count).map(|offset| {
            let raw = self.ring.read(head.index().wrapping_add(offset));
            // SAFETY: the CAS took these tasks, and only we could overwrite their slots.
            unsafe { T::from_raw(NonNull::new_unchecked(raw)) }
        }));
    }

    /// Free slots. Thieves can only add to them.
    pub(crate) fn room(&self) -> usize {
        CAPACITY - self.tail().wrapping_sub(self.ring.head().index()) as usize
    }

    pub(crate) fn tail(&self) -> u32 {
        self.ring.tail.load(Ordering::Relaxed)
    }

    /// Release pairs with `Ring::span`.
    pub(crate) fn publish(&self, tail: u32) {
        self.ring.tail.store(tail, Ordering::Release);
    }
}

impl<T: Task> Default for Owner<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Task> fmt::Debug for Owner<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").field("len", &self.len()).finish()
    }
}
