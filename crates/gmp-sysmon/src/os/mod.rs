//! What a monitor needs from the kernel: a thread's state, and a way to pause it.
//!
//! A thread is paused inside a signal handler, which is safe at any instruction because it neither
//! switches stacks nor takes a lock. The signal, `SIGURG`, comes from a timer on the thread's own
//! CPU time. Linux checks such a timer as the thread returns to user mode, so the signal interrupts
//! no system call, and a blocked thread gets it only once it computes again. Debuggers pass
//! `SIGURG` on in silence, and a handler that the program installed earlier still gets its own. While
//! one that it installed later is in place, no timer is armed.
//!
//! On other systems no thread counts as blocked and no timer fires, so a monitor falls back on
//! retaking the P of a thread that overruns its slice.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "other.rs")]
mod system;

pub use system::{
    CpuTimer, Gate, Interruption, OsThread, allow_interruptions, install_handler, sharpen_sleeps,
};
