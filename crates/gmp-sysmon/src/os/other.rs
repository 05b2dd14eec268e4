//! Systems with no per-thread CPU timer, where no thread is ever paused.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

/// A thread of this process. This system tells nothing about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OsThread(pub i32);

impl OsThread {
    /// The calling thread.
    pub fn current() -> Self {
        Self(0)
    }

    /// Unknown.
    pub fn cpu_time(self) -> Option<Duration> {
        None
    }

    /// Unknown, and so false.
    pub fn is_blocked(self) -> bool {
        false
    }
}

/// This system does not stretch short sleeps in a way that can be changed.
pub fn sharpen_sleeps() {}

/// A timer that this system cannot make.
#[derive(Debug)]
pub struct CpuTimer(Infallible);

impl CpuTimer {
    /// Fails as unsupported.
    pub fn new(_: OsThread) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The thread that it interrupts.
    pub fn thread(&self) -> OsThread {
        match self.0 {}
    }

    /// Starts the interruptions.
    pub fn arm(&self, _grace: Duration) {
        match self.0 {}
    }
}

/// A firing of a [`CpuTimer`], which never comes.
#[derive(Debug)]
pub struct Interruption(Infallible);

impl Interruption {
    /// Whether the thread was inside the C library.
    pub fn in_libc(&self) -> bool {
        match self.0 {}
    }

    /// Arms or disarms the timer.
    pub fn set_timer(&self, _grace: Option<Duration>) {
        match self.0 {}
    }
}

/// Does nothing, since no timer fires.
///
/// # Safety
///
/// `handler` is async-signal-safe, as other systems require.
pub unsafe fn install_handler(_handler: fn(&Interruption)) {}

/// Does nothing, since no timer fires.
pub fn allow_interruptions() {}

/// Where a paused thread would wait.
#[derive(Debug, Default)]
pub struct Gate(());

impl Gate {
    /// Waits for the timeout.
    pub fn wait(&self, timeout: Duration) {
        std::thread::sleep(timeout);
    }

    /// Does nothing, since nobody waits.
    pub fn open(&self) {}
}
