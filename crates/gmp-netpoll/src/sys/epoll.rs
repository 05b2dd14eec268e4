//! What is particular to Linux.

use mio::{Interest, Registry, Token, unix::SourceFd};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

pub(crate) const INTEREST: Interest = Interest::READABLE
    .add(Interest::WRITABLE)
    .add(Interest::PRIORITY);

/// Whether events announce everything that makes a TCP read stop short of the queued data.
pub(crate) const REPORTS_BOUNDARIES: bool = true;

/// Keeps a far deadline within any `time_t`; a poll may return early.
const LONGEST: Duration = Duration::from_secs(i32::MAX as u64);

/// Ends a poll on time. `epoll_wait` counts in milliseconds, so this is a timerfd.
pub(crate) struct Alarm {
    timer: OwnedFd,
    /// It does not ring before this.
    set_for: Option<Instant>,
}

impl Alarm {
    pub(crate) fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        let fd = unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and so ours.
        let timer = unsafe { OwnedFd::from_raw_fd(fd) };
        // Each expiry is an edge and setting the timer clears it, so it is never read.
        registry.register(&mut SourceFd(&fd), token, Interest::READABLE)?;
        Ok(Self {
            timer,
            set_for: None,
        })
    }

    /// Arranges that the next poll ends by `deadline`, which is after `now`. Returns its timeout.
    pub(crate) fn set(&mut self, now: Instant, deadline: Instant) -> Option<Duration> {
        // An earlier alarm stays. A server's earliest deadline moves on with each request, and one
        // early return is cheaper than a system call for each.
        if self.set_for.is_some_and(|at| now < at && at <= deadline) {
            return None;
        }
        let delay = (deadline - now).min(LONGEST);
        // SAFETY: it holds only integers.
        let mut setting: libc::itimerspec = unsafe { std::mem::zeroed() };
        setting.it_value.tv_sec = delay.as_secs() as _;
        setting.it_value.tv_nsec = delay.subsec_nanos() as _;
        // SAFETY: `setting` outlives the call, and the old value may be null.
        let status = unsafe {
            libc::timerfd_settime(self.timer.as_raw_fd(), 0, &setting, std::ptr::null_mut())
        };
        assert_eq!(
            status,
            0,
            "cannot set the poller's timer: {}",
            io::Error::last_os_error()
        );
        self.set_for = Some(now + delay);
        None
    }
}
