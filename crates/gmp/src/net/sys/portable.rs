//! POSIX sets a new socket's flags in a second call.

use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use std::io;
use std::os::fd::RawFd;

/// A non-blocking stream socket.
pub(super) fn stream(domain: Domain) -> io::Result<Socket> {
    let socket = Socket::new(domain, Type::STREAM, None)?;
    socket.set_nonblocking(true).map(|()| socket)
}

/// The next connection, in non-blocking mode.
pub(super) fn accept(listener: SockRef<'_>) -> io::Result<(Socket, SockAddr)> {
    let (socket, peer) = listener.accept()?;
    socket.set_nonblocking(true).map(|()| (socket, peer))
}

/// `dup2` with close-on-exec.
///
/// # Safety
///
/// `from` is open, and the caller owns `to`.
pub(super) unsafe fn replace(from: RawFd, to: RawFd) -> libc::c_int {
    // SAFETY: the caller's promise.
    unsafe {
        match libc::dup2(from, to) {
            -1 => -1,
            _ => libc::fcntl(to, libc::F_SETFD, libc::FD_CLOEXEC),
        }
    }
}
