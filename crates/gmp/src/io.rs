//! Waiting on descriptors other than [`net`](crate::net)'s sockets.

use crate::Parker;
use crate::sched::Current;
use gmp_netpoll::{Direction, Poller, Source};
use gmp_park::Park;
use shared::{SharedRead, SharedWrite};
use std::fmt;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;

pub use gmp_netpoll::Closed;

type FindPoller = fn() -> io::Result<Arc<Poller<Parker>>>;

/// Performs an operation on a source. The checkpoint makes a descriptor that is always ready yield.
/// It comes last, so that a goroutine whose blocking call cost it its P still sends its answer at once.
#[inline]
pub(crate) fn perform<R>(operation: impl FnOnce(FindPoller) -> R) -> R {
    // One that has outlived its runtime stops here, before it takes input from the living.
    if Current::get().is_some_and(|current| current.sched().is_stopped()) {
        Parker::checkpoint();
    }
    let result = operation(crate::runtime::poller);
    Parker::checkpoint();
    result
}

/// The deadline methods of a type, given how to get from `self` to its `Source`.
macro_rules! deadlines {
    ($self:ident => $source:expr) => {
        /// From `deadline` on, reads and accepts fail with `TimedOut`, even those that already
        /// wait and those that could go on. A later deadline, or `None`, lets them work again.
        pub fn set_read_deadline(&$self, deadline: Option<std::time::Instant>) -> std::io::Result<()> {
            $source.set_deadline(gmp_netpoll::Direction::Read, deadline);
            $source.check_open()
        }

        /// [`set_read_deadline`](Self::set_read_deadline), for writes.
        pub fn set_write_deadline(&$self, deadline: Option<std::time::Instant>) -> std::io::Result<()> {
            $source.set_deadline(gmp_netpoll::Direction::Write, deadline);
            $source.check_open()
        }
    };
}

/// The timeout methods of a type, given how to get from `self` to its `Source`.
macro_rules! timeouts {
    ($self:ident => $source:expr) => {
        /// Makes each later read fail with `TimedOut` once it has waited this long. Zero is
        /// `InvalidInput`.
        pub fn set_read_timeout(&$self, timeout: Option<std::time::Duration>) -> std::io::Result<()> {
            $source.check_open()?;
            $source.set_timeout(gmp_netpoll::Direction::Read, timeout)
        }

        /// [`set_read_timeout`](Self::set_read_timeout), for writes.
        pub fn set_write_timeout(&$self, timeout: Option<std::time::Duration>) -> std::io::Result<()> {
            $source.check_open()?;
            $source.set_timeout(gmp_netpoll::Direction::Write, timeout)
        }

        /// How long a read may wait.
        pub fn read_timeout(&$self) -> std::io::Result<Option<std::time::Duration>> {
            $source.check_open()?;
            Ok($source.timeout(gmp_netpoll::Direction::Read))
        }

        /// How long a write may wait.
        pub fn write_timeout(&$self) -> std::io::Result<Option<std::time::Duration>> {
            $source.check_open()?;
            Ok($source.timeout(gmp_netpoll::Direction::Write))
        }
    };
}

pub(crate) use {deadlines, timeouts};

/// Makes a pipe, a child's output or any other pollable descriptor wait on the poller.
///
/// The descriptor, and so each duplicate of it, is in non-blocking mode until the drop. A regular
/// file is always ready, so it gains nothing.
///
/// ```
/// use std::io::Read;
/// use std::process::{Command, Stdio};
///
/// let mut child = Command::new("echo").arg("hello").stdout(Stdio::piped()).spawn()?;
/// let mut output = String::new();
/// gmp::io::Polled::new(child.stdout.take().unwrap())?.read_to_string(&mut output)?;
/// assert_eq!(output, "hello\n");
/// gmp::blocking(|| child.wait())?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Polled<T: AsFd>(Source<Nonblocking<T>, Parker>);

impl<T: AsFd> Polled<T> {
    /// Wraps `io`, which must keep one descriptor for its whole life.
    pub fn new(io: T) -> io::Result<Self> {
        let was_blocking = !swap_nonblocking(io.as_fd(), true)?;
        Ok(Self(Source::new(Nonblocking {
            io: Some(io),
            was_blocking,
        })))
    }

    /// The wrapped value.
    pub fn get_ref(&self) -> &T {
        self.0.get_ref().get()
    }

    /// The wrapped value, in the mode that it had.
    pub fn into_inner(self) -> T {
        self.0.into_inner().release().expect(PRESENT)
    }

    /// Repeats `read` until its result is not `WouldBlock`, and waits for input in between.
    pub fn read_with<R>(&self, mut read: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        perform(|poller| self.0.run(Direction::Read, poller, |io| read(io.get())))
    }

    /// Repeats `write` until its result is not `WouldBlock`, and waits for room in between.
    pub fn write_with<R>(&self, mut write: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        perform(|poller| self.0.run(Direction::Write, poller, |io| write(io.get())))
    }

    fn run_mut<R>(
        &mut self,
        direction: Direction,
        mut call: impl FnMut(&mut T) -> io::Result<R>,
    ) -> io::Result<R> {
        perform(|poller| {
            self.0
                .run_mut(direction, poller, |io| call(io.io.as_mut().expect(PRESENT)))
        })
    }

    /// Fails waiting and later calls with [`Closed`]. `T` may only borrow its descriptor, so that
    /// stays open until the drop.
    pub fn close(&self) -> io::Result<()> {
        self.0.close();
        Ok(())
    }

    deadlines!(self => self.0);
    timeouts!(self => self.0);
}

impl<T: AsFd + Read> Read for Polled<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.run_mut(Direction::Read, |io| io.read(buffer))
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.run_mut(Direction::Read, |io| io.read_vectored(buffers))
    }
}

impl<T: AsFd + Write> Write for Polled<T> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.run_mut(Direction::Write, |io| io.write(buffer))
    }

    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.run_mut(Direction::Write, |io| io.write_vectored(buffers))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.run_mut(Direction::Write, T::flush)
    }
}

/// Stand-ins for the bounds `&T: Read` and `&T: Write`. On the impls below, those would send
/// inference through `Polled<Polled<..>>` without end, in any program with such a bound of its own.
mod shared {
    use std::io::{Read, Write};

    /// A type whose shared reference is [`Read`], such as a file or a pipe.
    pub trait SharedRead {
        /// The reference, as a reader.
        fn reader(&self) -> impl Read;
    }

    impl<T> SharedRead for T
    where
        for<'a> &'a T: Read,
    {
        fn reader(&self) -> impl Read {
            self
        }
    }

    /// A type whose shared reference is [`Write`], such as a file or a pipe.
    pub trait SharedWrite {
        /// The reference, as a writer.
        fn writer(&self) -> impl Write;
    }

    impl<T> SharedWrite for T
    where
        for<'a> &'a T: Write,
    {
        fn writer(&self) -> impl Write {
            self
        }
    }
}

impl<T: AsFd + SharedRead> Read for &Polled<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_with(|io| io.reader().read(buffer))
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.read_with(|io| io.reader().read_vectored(buffers))
    }
}

impl<T: AsFd + SharedWrite> Write for &Polled<T> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.write_with(|io| io.writer().write(buffer))
    }

    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write_with(|io| io.writer().write_vectored(buffers))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write_with(|io| io.writer().flush())
    }
}

impl<T: AsFd> AsFd for Polled<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.get_ref().as_fd()
    }
}

impl<T: AsFd> AsRawFd for Polled<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl<T: AsFd + fmt::Debug> fmt::Debug for Polled<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Polled").field(self.get_ref()).finish()
    }
}

/// Puts a descriptor's mode back at the end, since other processes may share it, as with stdin.
struct Nonblocking<T: AsFd> {
    io: Option<T>,
    was_blocking: bool,
}

const PRESENT: &str = "the value is taken only at the end";

impl<T: AsFd> Nonblocking<T> {
    fn get(&self) -> &T {
        self.io.as_ref().expect(PRESENT)
    }

    fn release(&mut self) -> Option<T> {
        let io = self.io.take()?;
        if self.was_blocking {
            // It worked on this descriptor before, and a drop has nobody to tell.
            let _ = swap_nonblocking(io.as_fd(), false);
        }
        Some(io)
    }
}

impl<T: AsFd> AsFd for Nonblocking<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.get().as_fd()
    }
}

impl<T: AsFd> Drop for Nonblocking<T> {
    fn drop(&mut self) {
        self.release();
    }
}

/// Sets `O_NONBLOCK` to `on`, and says whether it was set.
fn swap_nonblocking(fd: BorrowedFd<'_>, on: bool) -> io::Result<bool> {
    // socket2 does this with `fcntl`, which takes any descriptor.
    let fd = socket2::SockRef::from(&fd);
    let was = fd.nonblocking()?;
    fd.set_nonblocking(on).map(|()| was)
}
