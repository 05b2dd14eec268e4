//! Tying a goroutine to its thread.

use crate::sched::Current;

/// Keeps the calling goroutine on its thread, and every other off it, until the guard is dropped.
///
/// Calls about the kernel's thread need this: affinity, signal masks, priorities, namespaces.
/// Guards nest. A goroutine that ends with one forgotten ends its thread too, so that nobody
/// inherits what it changed. On a plain thread it does nothing.
pub fn lock_os_thread() -> OsThreadLock {
    let goroutine = Current::get().map(|current| {
        current.lock_thread();
        current.g().id()
    });
    OsThreadLock {
        goroutine,
        _not_send: [],
    }
}

/// The guard from [`lock_os_thread`].
#[derive(Debug)]
#[must_use = "the goroutine is locked to its thread only until this is dropped"]
pub struct OsThreadLock {
    goroutine: Option<u64>,
    _not_send: [*const (); 0],
}

impl Drop for OsThreadLock {
    fn drop(&mut self) {
        // A guard in a thread-local can outlive its goroutine.
        if let Some(current) =
            Current::get().filter(|current| Some(current.g().id()) == self.goroutine)
        {
            current.unlock_thread();
        }
    }
}
