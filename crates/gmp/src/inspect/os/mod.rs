//! What the inspector needs from the system.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "other.rs")]
mod system;

pub(super) use system::{sleepers, thread_ids, watch_exit};

use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};
use std::time::Duration;

/// A thread that sleeps in the kernel. If two looks are equal, it did not run in between.
#[derive(PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) struct Sleeper {
    pub(super) id: i32,
    pub(super) name: String,
    sleeps: String,
    cpu_time: Option<Duration>,
}

pub(super) fn thread_is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH))
}

/// Waits until one of `fds` is readable, the time is up or a signal comes, and says which are.
pub(super) fn poll<const N: usize>(
    fds: [Option<BorrowedFd<'_>>; N],
    timeout: Option<Duration>,
) -> [bool; N] {
    let mut fds = fds.map(|fd| libc::pollfd {
        fd: fd.map_or(-1, |fd| fd.as_raw_fd()),
        events: libc::POLLIN,
        revents: 0,
    });
    let millis = |time: Duration| time.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as i32;
    // SAFETY: the array has `N` entries.
    unsafe { libc::poll(fds.as_mut_ptr(), N as _, timeout.map_or(-1, millis)) };
    fds.map(|fd| fd.revents != 0)
}

/// Writes to standard error without its lock, which a goroutine that waits for ever may hold.
pub(crate) fn print(mut text: String) {
    text.push('\n');
    // SAFETY: standard error stays open, and this does not close it.
    let mut stderr = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    _ = stderr.write_all(text.as_bytes());
}
