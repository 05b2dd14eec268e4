//! What Linux tells of the process's threads.

use super::Sleeper;
use gmp_sysmon::os::OsThread;
use std::os::fd::{FromRawFd, OwnedFd};
use std::{fs, io};

pub(in crate::inspect) fn thread_ids() -> io::Result<Vec<i32>> {
    // Without `/proc` no thread is gone, and trying again is of no use.
    let entries = fs::read_dir("/proc/self/task").map_err(io::Error::other)?;
    let mut ids = Vec::new();
    for entry in entries {
        ids.extend(
            entry?
                .file_name()
                .to_str()
                .and_then(|id| id.parse::<i32>().ok()),
        );
    }
    Ok(ids)
}

/// Every thread but `caller`, or `None` if one is awake.
pub(in crate::inspect) fn sleepers(caller: OsThread) -> io::Result<Option<Vec<Sleeper>>> {
    let (ids, mut sleepers) = (thread_ids()?, Vec::new());
    for &id in ids.iter().filter(|&&id| id != caller.0) {
        let status = fs::read(format!("/proc/self/task/{id}/status"))?;
        let status = String::from_utf8_lossy(&status);
        let field = |name: &str| {
            let value = |line| str::strip_prefix(line, name)?.strip_prefix(":\t");
            status
                .lines()
                .find_map(value)
                .ok_or(io::ErrorKind::Unsupported)
        };
        // A listing can skip a thread while another exits.
        if !field("State")?.starts_with('S') || field("Threads")?.parse() != Ok(ids.len()) {
            return Ok(None);
        }
        sleepers.push(Sleeper {
            id,
            name: field("Name")?.into(),
            sleeps: field("voluntary_ctxt_switches")?.into(),
            cpu_time: OsThread(id).cpu_time(),
        });
    }
    Ok(Some(sleepers))
}

/// A descriptor that becomes readable when the thread exits. It needs Linux 6.9.
pub(in crate::inspect) fn watch_exit(id: i32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes two numbers, and the descriptor that it returns is ours.
    unsafe {
        match libc::syscall(libc::SYS_pidfd_open, id, libc::PIDFD_THREAD) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as i32)),
        }
    }
}
