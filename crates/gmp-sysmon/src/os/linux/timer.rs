//! The timer that delivers the signal.

use super::{OsThread, signal, timespec};
use std::time::Duration;
use std::{io, mem, ptr};

/// Interrupts one thread on each kernel tick in which it computes, while armed.
#[derive(Debug)]
pub struct CpuTimer {
    id: libc::c_int,
    thread: OsThread,
}

impl CpuTimer {
    /// A disarmed timer for `thread`.
    pub fn new(thread: OsThread) -> io::Result<Self> {
        // SAFETY: all zeros is a valid `sigevent`.
        let mut event: libc::sigevent = unsafe { mem::zeroed() };
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_notify_thread_id = thread.0;
        event.sigev_signo = signal::SIGNAL;
        event.sigev_value.sival_ptr = signal::marker();
        let mut id: libc::c_int = 0;
        // SAFETY: both pointers are valid. The raw call gives the id that a `siginfo_t` carries.
        match unsafe {
            libc::syscall(
                libc::SYS_timer_create,
                thread.cpu_clock(),
                &raw const event,
                &raw mut id,
            )
        } {
            0 => Ok(Self { id, thread }),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// The thread that it interrupts.
    pub fn thread(&self) -> OsThread {
        self.thread
    }

    /// Starts the interruptions once the thread has computed for `grace`.
    pub fn arm(&self, grace: Duration) {
        set(self.id, signal::is_ours().then_some(grace));
    }
}

pub(super) fn set(id: libc::c_int, grace: Option<Duration>) {
    // A timer that is due as it is set fires from the setter's side, into any system call.
    let first = grace.map_or(Duration::ZERO, |grace| grace.max(Duration::from_micros(50)));
    let times = libc::itimerspec {
        it_value: timespec(first),
        it_interval: timespec(Duration::from_micros(500)),
    };
    // SAFETY: `times` is valid for the read. It fails only for a timer or thread that is gone.
    unsafe {
        libc::syscall(
            libc::SYS_timer_settime,
            id,
            0,
            &raw const times,
            ptr::null::<()>(),
        )
    };
}

impl Drop for CpuTimer {
    fn drop(&mut self) {
        // SAFETY: the timer is ours.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.id) };
    }
}
