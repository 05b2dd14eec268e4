//! The other threads' side of a local queue.

use crate::ring::{Ring, own};
use crate::{Owner, Task};
use std::sync::Arc;
use std::{fmt, ptr};

/// The side of a local queue that steals. A steal never waits, and so may fail while another thief
/// or the owner is in the middle of taking a task.
pub struct Thief<T: Task>(Arc<Ring<T>>);

impl<T: Task> Thief<T> {
    pub(crate) fn new(ring: Arc<Ring<T>>) -> Self {
        Self(ring)
    }

    /// The number of tasks a moment ago, the run-next slot included.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The number of tasks a moment ago, without the run-next slot.
    pub fn ring_len(&self) -> usize {
        self.0.span().1 as usize
    }

    /// Whether the ring and the run-next slot were both empty a moment ago.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Takes the older half of the ring, rounded down, but at least one task. It returns the
    /// oldest and adds the rest to `own_queue`, taking no more than fit there.
    pub fn steal_into(&self, own_queue: &Owner<T>) -> Option<T> {
        self.visit(self.ring_len() > 0, || self.take_half(own_queue))
    }

    /// Leaves the owner's bias alone when there is nothing to take.
    fn visit(&self, worth_it: bool, take: impl FnOnce() -> Option<T>) -> Option<T> {
        worth_it.then(|| self.0.bias.visit(take)?)?
    }

    fn take_half(&self, own_queue: &Owner<T>) -> Option<T> {
        let (tail, room) = (own_queue.tail(), own_queue.room() as u32);
        loop {
            let (head, len) = self.0.span();
            if len == 0 || head.is_being_edited() {
                return None;
            }
            let extra = (len / 2).saturating_sub(1).min(room);
            let first = self.0.read(head.index());
            for offset in 0..extra {
                let raw = self.0.read(head.index().wrapping_add(offset + 1));
                own_queue.ring.write(tail.wrapping_add(offset), raw);
            }
            if self.0.move_head(head, head.advanced(extra + 1)) {
                own_queue.publish(tail.wrapping_add(extra));
                // SAFETY: the CAS took these tasks for us alone.
                return unsafe { own(first) };
            }
        }
    }

    /// Takes the oldest task in the ring.
    pub fn steal_one(&self) -> Option<T> {
        self.visit(self.ring_len() > 0, || self.0.pop_shared())
    }

    /// Takes the task in the run-next slot. The owner is likely to want it soon.
    pub fn steal_next(&self) -> Option<T> {
        self.visit(self.0.has_next(), || self.0.swap_next(ptr::null_mut()))
    }
}

impl<T: Task> Clone for Thief<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Task> fmt::Debug for Thief<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Thief").field("len", &self.len()).finish()
    }
}
