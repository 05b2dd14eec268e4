//! A counter of unfinished goroutines.

use crate::Parker;
use std::fmt;

/// Waits for a number of goroutines to finish. Clones share the counter, and it can be used again
/// once it has reached zero.
#[derive(Clone, Default)]
pub struct WaitGroup(gmp_sync::WaitGroup<Parker>);

impl WaitGroup {
    /// A group whose counter is zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `count` to the counter.
    ///
    /// # Panics
    ///
    /// If the counter would pass `i32::MAX`.
    #[inline]
    #[track_caller]
    pub fn add(&self, count: usize) {
        self.0.add(count);
    }

    /// Takes one off the counter, and wakes the waiters at zero.
    ///
    /// # Panics
    ///
    /// If the counter is zero already.
    #[inline]
    #[track_caller]
    pub fn done(&self) {
        self.0.done();
    }

    /// Waits until the counter is zero.
    pub fn wait(&self) {
        self.0.wait();
    }

    /// Runs `f` in a new goroutine, which counts until it has returned or panicked.
    #[inline]
    #[track_caller]
    pub fn go(&self, f: impl FnOnce() + Send + 'static) {
        // If the goroutine never starts, a tuple drops `f` before the member.
        let task = (f, self.0.enter());
        crate::go(move || {
            let task = task;
            (task.0)();
        });
    }
}

impl fmt::Debug for WaitGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
