//! A thread's state and CPU time.

use std::fs::File;
use std::io::{Read, Write};
use std::time::Duration;

/// A thread of this process, by the kernel's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OsThread(pub i32);

impl OsThread {
    /// The calling thread.
    pub fn current() -> Self {
        // SAFETY: `gettid` takes no arguments and cannot fail.
        Self(unsafe { libc::syscall(libc::SYS_gettid) } as i32)
    }

    /// The kernel's encoding of "this thread's scheduler clock", which works from any thread.
    pub(super) fn cpu_clock(self) -> libc::clockid_t {
        !self.0 << 3 | 6
    }

    /// The CPU time that the thread has used.
    pub fn cpu_time(self) -> Option<Duration> {
        let mut time = super::timespec(Duration::ZERO);
        // SAFETY: `time` is valid for the write.
        let failed = unsafe { libc::clock_gettime(self.cpu_clock(), &raw mut time) } != 0;
        (!failed).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    /// Whether the thread sleeps in the kernel, as opposed to running or waiting for a CPU.
    /// Without `/proc`, waiting for a CPU counts as blocked. It does not allocate.
    pub fn is_blocked(self) -> bool {
        let before = self.cpu_time();
        before == self.cpu_time() && self.state() != Some(b'R')
    }

    fn state(self) -> Option<u8> {
        let mut buffer = [0; 64];
        let mut free = &mut buffer[..];
        write!(free, "/proc/self/task/{}/stat", self.0).ok()?;
        let len = 64 - free.len();
        let mut file = File::open(str::from_utf8(&buffer[..len]).ok()?).ok()?;
        let len = file.read(&mut buffer).ok()?;
        // The line starts "TID (NAME) STATE ", and NAME may hold parentheses.
        let name_end = buffer[..len].iter().rposition(|&byte| byte == b')')?;
        buffer[..len].get(name_end + 2).copied()
    }
}

/// Stops the kernel from stretching the calling thread's short sleeps by 50 µs.
pub fn sharpen_sleeps() {
    // SAFETY: this option takes one number and touches no memory.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1_000 as libc::c_ulong) };
}
