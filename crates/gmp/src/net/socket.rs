//! What all five socket types are inside.

use super::sys;
use crate::Parker;
use crate::io::perform;
use gmp_netpoll::{Direction, Source};
use socket2::{SockAddr, SockRef};
use std::io::{self, PipeReader};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, OnceLock};

/// A duplicate of the descriptor may have put it back into blocking mode.
pub(super) const RECEIVE: libc::c_int = libc::MSG_DONTWAIT;
pub(super) const PEEK: libc::c_int = RECEIVE | libc::MSG_PEEK;
pub(super) const SEND: libc::c_int = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;

/// A `std` socket in non-blocking mode. Clones share it, as they share its kernel state in `std`.
pub(super) struct Socket<T>(Arc<Source<T, Parker>>);

/// Takes the place of a closed socket, to keep its number reserved. Socket calls fail on it.
fn placeholder() -> io::Result<&'static PipeReader> {
    static PLACEHOLDER: OnceLock<PipeReader> = OnceLock::new();
    match PLACEHOLDER.get() {
        Some(placeholder) => Ok(placeholder),
        None => io::pipe().map(|(reader, _)| PLACEHOLDER.get_or_init(|| reader)),
    }
}

impl<T: AsFd + From<OwnedFd>> Socket<T> {
    /// Wraps a socket that is in non-blocking mode.
    pub(super) fn new(socket: T) -> Self {
        // Made early, since `close` is most wanted when descriptors have run out. If this fails,
        // `close` tries again and reports it.
        let _ = placeholder();
        Self(Arc::new(Source::new(socket)))
    }

    /// Wraps a new socket that is in blocking mode.
    pub(super) fn from_blocking(socket: T) -> io::Result<Self> {
        SockRef::from(&socket).set_nonblocking(true)?;
        Ok(Self::new(socket))
    }

    /// Wraps a new listener, and gives it the system's full backlog.
    pub(super) fn from_listener(listener: T) -> io::Result<Self> {
        // The kernel cuts this down to its `somaxconn`.
        SockRef::from(&listener).listen(i32::MAX)?;
        Self::from_blocking(listener)
    }

    /// Wraps the user's socket, and takes over its timeouts.
    pub(super) fn from_std(socket: T) -> Self {
        let socket = Self::new(socket);
        // These fail only on what is not a socket, and then so does each later call.
        let raw = SockRef::from(socket.0.get_ref());
        let _ = raw.set_nonblocking(true);
        let _ = socket
            .0
            .set_timeout(Direction::Read, raw.read_timeout().unwrap_or(None));
        let _ = socket
            .0
            .set_timeout(Direction::Write, raw.write_timeout().unwrap_or(None));
        socket
    }

    /// Gives the socket back with the mode and the timeouts that its user has asked for.
    pub(super) fn into_std(self) -> T {
        // These fail only on a closed socket.
        let raw = SockRef::from(self.0.get_ref());
        let _ = raw.set_nonblocking(self.0.is_nonblocking());
        let _ = raw.set_read_timeout(self.0.timeout(Direction::Read));
        let _ = raw.set_write_timeout(self.0.timeout(Direction::Write));
        Arc::try_unwrap(self.0)
            .map(Source::into_inner)
            .unwrap_or_else(|shared| {
                let duplicate = shared.get_ref().as_fd().try_clone_to_owned();
                duplicate
                    .expect("cannot duplicate the descriptor of a cloned socket")
                    .into()
            })
    }

    pub(super) fn source(&self) -> &Source<T, Parker> {
        &self.0
    }

    pub(super) fn try_clone(&self) -> io::Result<Self> {
        self.call(|_| Ok(Self(Arc::clone(&self.0))))
    }

    /// Makes a call that never waits.
    pub(super) fn call<R>(&self, call: impl FnOnce(&T) -> io::Result<R>) -> io::Result<R> {
        let result = call(self.0.get_ref());
        // Afterwards, so that a call that met the placeholder is caught too.
        self.0.check_open().and(result)
    }

    /// Makes a call that may have to wait.
    #[inline]
    pub(super) fn run<R>(
        &self,
        direction: Direction,
        call: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        perform(|poller| self.0.run(direction, poller, call))
    }

    /// Waits for data, and returns its length and, for a datagram, its sender.
    pub(super) fn receive(
        &self,
        buffer: &mut [u8],
        flags: libc::c_int,
    ) -> io::Result<(usize, SockAddr)> {
        // SAFETY: the layouts are the same, and the kernel writes only initialised bytes.
        let buffer = unsafe { &mut *(std::ptr::from_mut(buffer) as *mut [MaybeUninit<u8>]) };
        self.run(Direction::Read, |socket| {
            SockRef::from(socket).recv_from_with_flags(buffer, flags)
        })
    }

    pub(super) fn close(&self) -> io::Result<()> {
        let release = |socket: &T| {
            // SAFETY: the placeholder is never closed, and we own the socket. Its number stays open.
            match unsafe { sys::replace(placeholder()?.as_raw_fd(), socket.as_fd().as_raw_fd()) } {
                -1 => Err(io::Error::last_os_error()),
                _ => Ok(()),
            }
        };
        self.0.close_with(release).unwrap_or(Ok(()))
    }
}
