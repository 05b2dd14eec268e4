//! The locked queue that every thread shares.

use crate::{CAPACITY, Owner, Task};
use gmp_park::shim::Mutex;
use gmp_park::shim::atomic::{AtomicUsize, Ordering};
use std::collections::VecDeque;
use std::fmt;
use std::sync::PoisonError;

/// An empty queue keeps a buffer of at most this many tasks.
const KEPT: usize = 1 << 16;

/// An unbounded first-in, first-out queue whose length can be read without its lock.
#[repr(align(128))]
pub struct Global<T> {
    len: AtomicUsize,
    tasks: Mutex<VecDeque<T>>,
}

impl<T> Global<T> {
    /// An empty queue.
    pub fn new() -> Self {
        Self {
            len: AtomicUsize::new(0),
            tasks: Mutex::new(VecDeque::new()),
        }
    }

    /// The number of tasks a moment ago. It is a relaxed load: a sleep protocol adds its own fences.
    #[inline]
    pub fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }

    /// Whether [`len`](Self::len) is zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds `task` at the back.
    pub fn push(&self, task: T) {
        self.edit(|tasks| tasks.push_back(task));
    }

    /// Adds `batch` at the back. The iterator runs under the lock.
    pub fn extend(&self, batch: impl IntoIterator<Item = T>) {
        self.edit(|tasks| tasks.extend(batch));
    }

    /// Takes the oldest task.
    #[inline]
    pub fn pop(&self) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        self.edit(VecDeque::pop_front)
    }

    /// Takes the oldest task that `wanted` accepts, if one of the `depth` oldest does.
    pub fn remove_first(&self, depth: usize, wanted: impl FnMut(&T) -> bool) -> Option<T> {
        self.edit(|tasks| tasks.remove(tasks.iter().take(depth).position(wanted)?))
    }

    /// Lends the tasks, oldest first, under the lock.
    pub fn edit<R>(&self, f: impl FnOnce(&mut VecDeque<T>) -> R) -> R {
        let mut tasks = self.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        let result = f(&mut tasks);
        self.len.store(tasks.len(), Ordering::Relaxed);
        if tasks.is_empty() && tasks.capacity() > KEPT {
            *tasks = VecDeque::new();
        }
        result
    }
}

impl<T: Task> Global<T> {
    /// Takes a fair share for one of `sharers`, at most half a ring. It returns the oldest task and
    /// adds the rest to `local`.
    #[inline]
    pub fn pop_share(&self, sharers: usize, local: &Owner<T>) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        self.edit(|tasks| {
            let first = tasks.pop_front()?;
            let share = (tasks.len() / sharers.max(1)).min(CAPACITY / 2 - 1);
            let mut tail = local.tail();
            for task in tasks.drain(..share.min(local.room())) {
                local.ring.write(tail, task.into_raw().as_ptr());
                tail = tail.wrapping_add(1);
            }
            local.publish(tail);
            Some(first)
        })
    }
}

impl<T> Default for Global<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Global<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Global").field("len", &self.len()).finish()
    }
}
