//! Linux sets a new socket's flags in the call that makes it.

use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use std::io;
use std::os::fd::RawFd;

/// A non-blocking stream socket.
pub(super) fn stream(domain: Domain) -> io::Result<Socket> {
    Socket::new(domain, Type::STREAM.nonblocking(), None)
}

/// The next connection, in non-blocking mode.
pub(super) fn accept(listener: SockRef<'_>) -> io::Result<(Socket, SockAddr)> {
    listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)
}

/// `dup2` with close-on-exec.
///
/// # Safety
///
/// `from` is open, and the caller owns `to`.
pub(super) unsafe fn replace(from: RawFd, to: RawFd) -> libc::c_int {
    // SAFETY: the caller's promise.
    unsafe { libc::dup3(from, to, libc::O_CLOEXEC) }
}
