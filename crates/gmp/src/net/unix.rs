//! Unix stream sockets, in place of [`std::os::unix::net`].

use super::socket::Socket;
use gmp_netpoll::Direction;
use std::io;
use std::os::unix::net;
use std::path::Path;

pub use std::os::unix::net::SocketAddr;

/// A Unix socket that accepts connections, like [`std::os::unix::net::UnixListener`].
pub struct UnixListener(Socket<net::UnixListener>);

socket!(UnixListener, net::UnixListener);
incoming!(UnixListener, UnixStream);

impl UnixListener {
    /// Listens at `path`, with the system's full backlog. As in `std`, the file is never removed.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::bind_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Listens at `address`, which may be an abstract name.
    pub fn bind_addr(address: &SocketAddr) -> io::Result<Self> {
        Socket::from_listener(net::UnixListener::bind_addr(address)?).map(Self)
    }

    /// Waits for a connection, and returns it with its peer's address.
    pub fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        let (stream, peer) = self.0.run(Direction::Read, net::UnixListener::accept)?;
        Ok((UnixStream::new(stream)?, peer))
    }

    forward! {
        /// The address that it listens on.
        fn local_addr() -> SocketAddr;
    }
}

impl<'a> IntoIterator for &'a UnixListener {
    type Item = io::Result<UnixStream>;
    type IntoIter = Incoming<'a>;

    fn into_iter(self) -> Incoming<'a> {
        self.incoming()
    }
}

/// A Unix stream connection, like [`std::os::unix::net::UnixStream`].
pub struct UnixStream(Socket<net::UnixStream>);

socket!(UnixStream, net::UnixStream);
stream!(UnixStream);

impl UnixStream {
    fn new(stream: net::UnixStream) -> io::Result<Self> {
        Socket::from_blocking(stream).map(Self)
    }

    /// Connects to the listener at `path`.
    pub fn connect<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Connects to the listener at `address`, which may be an abstract name.
    pub fn connect_addr(address: &SocketAddr) -> io::Result<Self> {
        // It waits only while the backlog is full, and no event tells of the end of that.
        Self::new(crate::blocking(|| net::UnixStream::connect_addr(address))?)
    }

    /// Two sockets that are connected to each other.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = net::UnixStream::pair()?;
        Ok((Self::new(one)?, Self::new(other)?))
    }

    forward! {
        /// The address of this end.
        fn local_addr() -> SocketAddr;
        /// The address of the other end.
        fn peer_addr() -> SocketAddr;
    }
}
