//! TCP.

use super::resolve::try_each;
use super::socket::{PEEK, Socket};
use super::sys;
use crate::context::{self, Context};
use gmp_netpoll::Direction;
use socket2::Domain;
use std::io::{self, ErrorKind};
use std::net::{self, SocketAddr, ToSocketAddrs};
use std::time::Duration;

/// A TCP socket that accepts connections, like [`std::net::TcpListener`].
pub struct TcpListener(Socket<net::TcpListener>);

socket!(TcpListener, net::TcpListener);
incoming!(TcpListener, TcpStream);

impl TcpListener {
    /// Listens on the first of `address`'s addresses that works, with the system's full backlog.
    pub fn bind<A: ToSocketAddrs>(address: A) -> io::Result<Self> {
        Socket::from_listener(try_each(address, net::TcpListener::bind)?).map(Self)
    }

    /// Waits for a connection, and returns it with its peer's address.
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (stream, peer) = self
            .0
            .run(Direction::Read, |listener| sys::accept(listener.into()))?;
        let not_ip = || io::Error::new(ErrorKind::InvalidInput, "the listener is not an IP socket");
        let peer = peer.as_socket().ok_or_else(not_ip)?;
        Ok((TcpStream(Socket::new(stream.into())), peer))
    }

    forward! {
        /// The address that it listens on.
        fn local_addr() -> SocketAddr;
        /// Sets `IP_TTL`.
        fn set_ttl(ttl: u32) -> ();
        /// Reads `IP_TTL`.
        fn ttl() -> u32;
    }
}

/// A TCP connection, like [`std::net::TcpStream`].
pub struct TcpStream(Socket<net::TcpStream>);

socket!(TcpStream, net::TcpStream);
stream!(TcpStream);

impl TcpStream {
    /// Connects to the first of `address`'s addresses that accepts. If none does, the error is the
    /// last one's.
    pub fn connect<A: ToSocketAddrs>(address: A) -> io::Result<Self> {
        try_each(address, |address| {
            Self::dial(address, Self::await_connection)
        })
    }

    /// Connects, or gives up with `TimedOut`. A zero timeout is `InvalidInput`.
    pub fn connect_timeout(address: &SocketAddr, timeout: Duration) -> io::Result<Self> {
        if timeout.is_zero() {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                "a connect's timeout cannot be zero",
            ));
        }
        Self::dial(*address, |stream| {
            stream.set_write_timeout(Some(timeout))?;
            stream.await_connection()?;
            stream.set_write_timeout(None)
        })
    }

    /// [`connect`](Self::connect), until `context` ends. The error then holds the
    /// [`context::Error`], and is `TimedOut` for a deadline. A name look-up is not cut short.
    pub fn connect_context<A: ToSocketAddrs>(context: &Context, address: A) -> io::Result<Self> {
        let check = || match context.err() {
            None => Ok(()),
            Some(ended @ context::Error::Canceled) => Err(io::Error::other(ended)),
            Some(ended) => Err(io::Error::new(ErrorKind::TimedOut, ended)),
        };
        check()?;
        let connected = try_each(address, |address| {
            check()?;
            Self::dial(address, |stream| stream.await_connection_or(context))
        });
        // This also catches a close that came just after the connection.
        check().and(connected)
    }

    /// Starts to connect, and lets `finish` wait for the outcome.
    fn dial(address: SocketAddr, finish: impl FnOnce(&Self) -> io::Result<()>) -> io::Result<Self> {
        let socket = sys::stream(Domain::for_address(address))?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let stream = Self(Socket::new(socket.into()));
        finish(&stream).map(|()| stream)
    }

    /// Succeeds once the socket has a peer. On loopback it usually has one at once.
    fn connection(socket: &net::TcpStream) -> io::Result<()> {
        match socket.peer_addr() {
            Ok(_) => Ok(()),
            Err(_) => Err(socket.take_error()?.unwrap_or(ErrorKind::WouldBlock.into())),
        }
    }

    fn await_connection(&self) -> io::Result<()> {
        self.0.run(Direction::Write, Self::connection)
    }

    /// Waits for the connection, and closes the socket if `context` ends first.
    fn await_connection_or(&self, context: &Context) -> io::Result<()> {
        match self.0.call(Self::connection) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => return outcome,
        }
        crate::scope(|scope| {
            let (attempt, _finish) = context.with_cancel();
            scope.go(move || {
                let _ = attempt.done().recv();
                context.err().map(|_| self.close())
            });
            self.await_connection()
        })
    }

    /// Waits for data, and reads it without taking it from the socket.
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.0.receive(buffer, PEEK)?.0)
    }

    forward! {
        /// The address of the other end.
        fn peer_addr() -> SocketAddr;
        /// The address of this end.
        fn local_addr() -> SocketAddr;
        /// Sets `TCP_NODELAY`, which sends small writes at once. As in `std`, it starts off.
        fn set_nodelay(nodelay: bool) -> ();
        /// Reads `TCP_NODELAY`.
        fn nodelay() -> bool;
        /// Sets `IP_TTL`.
        fn set_ttl(ttl: u32) -> ();
        /// Reads `IP_TTL`.
        fn ttl() -> u32;
    }
}
