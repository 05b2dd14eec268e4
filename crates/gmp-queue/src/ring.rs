//! The memory that an owner shares with its thieves.
//!
//! Slots `head..tail` hold tasks. Only the owner writes slots and `tail`. Everybody takes from the
//! head in the same way: read the slots, then move `head` past them with a CAS, whose success proves
//! that they were not taken, overwritten or rearranged meanwhile. To take a task from the middle,
//! the owner makes the head's epoch odd, which fails every such CAS, and even again afterwards.
//!
//! Thieves are the visitors of a [`Bias`]. While none comes, the owner's CAS is a plain store.

use crate::Task;
use gmp_bias::Bias;
use gmp_park::shim::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

/// How many tasks a local queue holds beside its run-next slot.
pub const CAPACITY: usize = if cfg!(loom) { 4 } else { 256 };

/// The index of the oldest task in the upper half, and the epoch in the lower.
#[derive(Clone, Copy)]
pub(crate) struct Head(u64);

impl Head {
    pub(crate) fn index(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub(crate) fn is_being_edited(self) -> bool {
        self.0 & 1 == 1
    }

    pub(crate) fn advanced(self, count: u32) -> Self {
        Self(self.0.wrapping_add(u64::from(count) << 32))
    }

    pub(crate) fn next_epoch(self) -> Self {
        Self(self.0 >> 32 << 32 | u64::from((self.0 as u32).wrapping_add(1)))
    }
}

#[repr(C, align(128))]
pub(crate) struct Ring<T: Task> {
    head: AtomicU64,
    pub(crate) tail: AtomicU32,
    /// Its patience makes the atomics that the owner saves worth more than the next thief's barrier.
    pub(crate) bias: Bias<64>,
    pub(crate) next: AtomicPtr<()>,
    slots: [AtomicPtr<()>; CAPACITY],
    /// Invariant in `T`, and `Sync` because tasks only move through the ring.
    tasks: PhantomData<std::sync::Mutex<T>>,
}

impl<T: Task> Ring<T> {
    pub(crate) fn new() -> Self {
        Self {
            head: AtomicU64::new(0),
            tail: AtomicU32::new(0),
            bias: Bias::new(),
            next: AtomicPtr::new(ptr::null_mut()),
            slots: std::array::from_fn(|_| AtomicPtr::new(ptr::null_mut())),
            tasks: PhantomData,
        }
    }

    /// Acquire pairs with `move_head` and `set_head`: their reads of slots are over, and `tail`
    /// is at least as new as they saw it.
    pub(crate) fn head(&self) -> Head {
        Head(self.head.load(Ordering::Acquire))
    }

    /// Moves the head, if nobody else has since `from` was read.
    pub(crate) fn move_head(&self, from: Head, to: Head) -> bool {
        self.head
            .compare_exchange(from.0, to.0, Ordering::AcqRel, Ordering::Relaxed)
            .is_ok()
    }

    /// Ends an edit, or moves the head for an owner that is alone.
    pub(crate) fn set_head(&self, head: Head) {
        self.head.store(head.0, Ordering::Release);
    }

    /// Slots are relaxed: the release of `tail` publishes them.
    pub(crate) fn read(&self, index: u32) -> *mut () {
        self.slots[index as usize % CAPACITY].load(Ordering::Relaxed)
    }

    pub(crate) fn write(&self, index: u32, raw: *mut ()) {
        self.slots[index as usize % CAPACITY].store(raw, Ordering::Relaxed);
    }

    /// The head and the number of tasks after it, as they were at one recent moment.
    pub(crate) fn span(&self) -> (Head, u32) {
        let head = self.head();
        // Acquire pairs with the owner's release of `tail`, which publishes slots and tasks.
        let len = self.tail.load(Ordering::Acquire).wrapping_sub(head.index());
        // A head that has since moved on gives too much, and fails the caller's CAS.
        (head, len.min(CAPACITY as u32))
    }

    /// Takes the oldest task, by way of `move_head`. `None` also means that the owner is editing.
    #[inline]
    pub(crate) fn pop(&self, move_head: impl Fn(Head, Head) -> bool) -> Option<T> {
        loop {
            let (head, len) = self.span();
            if len == 0 || head.is_being_edited() {
                return None;
            }
            let raw = self.read(head.index());
            if move_head(head, head.advanced(1)) {
                // SAFETY: moving the head took this slot's task for us alone.
                return unsafe { own(raw) };
            }
        }
    }

    pub(crate) fn pop_shared(&self) -> Option<T> {
        self.pop(|from, to| self.move_head(from, to))
    }

    /// Exchanges the run-next slot's task. Release publishes the new one, and acquire the old.
    #[inline]
    pub(crate) fn swap_next(&self, raw: *mut ()) -> Option<T> {
        // SAFETY: the swap takes the task for us alone.
        unsafe { own(self.next.swap(raw, Ordering::AcqRel)) }
    }

    pub(crate) fn has_next(&self) -> bool {
        !self.next.load(Ordering::Relaxed).is_null()
    }

    pub(crate) fn len(&self) -> usize {
        self.span().1 as usize + usize::from(self.has_next())
    }
}

impl<T: Task> Drop for Ring<T> {
    fn drop(&mut self) {
        drop(self.swap_next(ptr::null_mut()));
        while self.pop_shared().is_some() {}
    }
}

/// # Safety
///
/// `raw` is null, or a task that the caller alone has taken from a ring.
pub(crate) unsafe fn own<T: Task>(raw: *mut ()) -> Option<T> {
    // SAFETY: the caller's promise.
    NonNull::new(raw).map(|raw| unsafe { T::from_raw(raw) })
}
