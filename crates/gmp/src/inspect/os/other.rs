//! Systems that do not show a process its threads, where no deadlock can be proven.

use super::Sleeper;
use gmp_sysmon::os::OsThread;
use std::io;
use std::os::fd::OwnedFd;

pub(in crate::inspect) fn thread_ids() -> io::Result<Vec<i32>> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(in crate::inspect) fn sleepers(_: OsThread) -> io::Result<Option<Vec<Sleeper>>> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(in crate::inspect) fn watch_exit(_: i32) -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}
