//! Where a paused thread waits.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// A token to wait for, made of raw system calls so that a signal handler may use it.
#[derive(Debug, Default)]
pub struct Gate(AtomicU32);

impl Gate {
    /// Waits for [`open`](Self::open) or the timeout, and uses up the token. It may return early.
    pub fn wait(&self, timeout: Duration) {
        let timeout = super::timespec(timeout);
        let wait = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the word and the timeout are valid for the call.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                self.0.as_ptr(),
                wait,
                0,
                &raw const timeout,
            )
        };
        // Acquire pairs with `open`.
        self.0.swap(0, Ordering::Acquire);
    }

    /// Ends the current wait, or the next.
    pub fn open(&self) {
        self.0.store(1, Ordering::Release);
        let wake = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the word is valid for the call.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), wake, 1) };
    }
}
