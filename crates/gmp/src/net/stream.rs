//! Reads and writes on TCP and Unix streams.
//!
//! The plain ones go through rustix, whose system calls are inline. libc's are cancellation points,
//! which cost a few percent of a small message.

use super::socket::{RECEIVE, SEND, Socket};
use crate::io::perform;
use gmp_netpoll::{Direction, LARGEST_TRANSFER};
use rustix::net::{RecvFlags, SendFlags};
use socket2::SockRef;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

/// `IOV_MAX` on Linux, macOS and the BSDs.
const MAX_SLICES: usize = 1024;

pub(super) trait Stream: AsFd + AsRawFd + From<OwnedFd> {
    /// Whether a short transfer shows that the next would block.
    const SHORT_MEANS_EXHAUSTED: bool;
}

impl Stream for std::net::TcpStream {
    const SHORT_MEANS_EXHAUSTED: bool = true;
}

impl Stream for std::os::unix::net::UnixStream {
    // A read also stops where descriptors or other credentials were sent.
    const SHORT_MEANS_EXHAUSTED: bool = false;
}

fn count(returned: isize) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| io::Error::last_os_error())
}

impl<T: Stream> Socket<T> {
    #[inline]
    fn transfer(
        &self,
        direction: Direction,
        wanted: usize,
        call: impl FnMut(&T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if wanted == 0 {
            match self.call(call) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
                result => result,
            }
        } else if T::SHORT_MEANS_EXHAUSTED {
            perform(|poller| self.source().transfer(direction, wanted, poller, call))
        } else {
            self.run(direction, call)
        }
    }

    #[inline]
    pub(super) fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let flags = RecvFlags::from_bits_retain(RECEIVE.cast_unsigned());
        let wanted = buffer.len().min(LARGEST_TRANSFER);
        self.transfer(Direction::Read, wanted, |socket| {
            Ok(rustix::net::recv(socket, &mut buffer[..wanted], flags)?.0)
        })
    }

    pub(super) fn read_vectored(&self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let (taken, wanted) = window(buffers);
        let buffers = &mut buffers[taken];
        self.transfer(Direction::Read, wanted, |socket| {
            // SAFETY: all zeros is a message with no address, data or control part.
            let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
            message.msg_iov = buffers.as_mut_ptr().cast();
            message.msg_iovlen = buffers.len() as _;
            // SAFETY: std promises that `IoSliceMut` is an `iovec`; the kernel writes within each.
            count(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, RECEIVE) })
        })
    }

    #[inline]
    pub(super) fn write(&self, buffer: &[u8]) -> io::Result<usize> {
        let flags = SendFlags::from_bits_retain(SEND.cast_unsigned());
        let wanted = buffer.len().min(LARGEST_TRANSFER);
        self.transfer(Direction::Write, wanted, |socket| {
            Ok(rustix::net::send(socket, &buffer[..wanted], flags)?)
        })
    }

    pub(super) fn write_vectored(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        let (taken, wanted) = window(buffers);
        let buffers = &buffers[taken];
        self.transfer(Direction::Write, wanted, |socket| {
            SockRef::from(socket).send_vectored_with_flags(buffers, SEND)
        })
    }
}

/// The slices that one call takes, and their total length. It skips empty ones at the front, which
/// could fill the call and make its result look like the end of the stream.
fn window(buffers: &[impl std::ops::Deref<Target = [u8]>]) -> (std::ops::Range<usize>, usize) {
    let start = buffers
        .iter()
        .position(|buffer| !buffer.is_empty())
        .unwrap_or(0);
    let taken = start..buffers.len().min(start + MAX_SLICES);
    let lengths = buffers[taken.clone()].iter().map(|buffer| buffer.len());
    (taken, lengths.fold(0, usize::saturating_add))
}
