//! UDP.

use super::resolve::{no_address, resolve, try_each};
use super::socket::{PEEK, RECEIVE, SEND, Socket};
use gmp_netpoll::Direction::Write;
use socket2::{SockAddr, SockRef};
use std::io::{self, ErrorKind};
use std::net::{self, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

/// A UDP socket, like [`std::net::UdpSocket`].
pub struct UdpSocket(Socket<net::UdpSocket>);

socket!(UdpSocket, net::UdpSocket);

fn with_ip_sender((length, sender): (usize, SockAddr)) -> io::Result<(usize, SocketAddr)> {
    let not_ip = || io::Error::new(ErrorKind::InvalidInput, "the socket is not an IP socket");
    Ok((length, sender.as_socket().ok_or_else(not_ip)?))
}

impl UdpSocket {
    /// Binds to the first of `address`'s addresses that works.
    pub fn bind<A: ToSocketAddrs>(address: A) -> io::Result<Self> {
        Socket::from_blocking(try_each(address, net::UdpSocket::bind)?).map(Self)
    }

    /// Makes `address` the only peer, for [`send`](Self::send) and [`recv`](Self::recv).
    pub fn connect<A: ToSocketAddrs>(&self, address: A) -> io::Result<()> {
        try_each(address, |address| {
            self.0.call(|socket| socket.connect(address))
        })
    }

    /// Sends a datagram to the first of `address`'s addresses.
    pub fn send_to<A: ToSocketAddrs>(&self, buffer: &[u8], address: A) -> io::Result<usize> {
        let address = resolve(address)?.next().ok_or_else(no_address)?.into();
        self.0.run(Write, |socket| {
            SockRef::from(socket).send_to_with_flags(buffer, &address, SEND)
        })
    }

    /// Waits for a datagram, and returns its length and sender. What does not fit is lost.
    pub fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.0.receive(buffer, RECEIVE).and_then(with_ip_sender)
    }

    /// [`recv_from`](Self::recv_from), but the datagram stays queued.
    pub fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.0.receive(buffer, PEEK).and_then(with_ip_sender)
    }

    /// Sends a datagram to the connected peer.
    pub fn send(&self, buffer: &[u8]) -> io::Result<usize> {
        self.0.run(Write, |socket| {
            SockRef::from(socket).send_with_flags(buffer, SEND)
        })
    }

    /// Waits for a datagram, and returns its length. What does not fit is lost.
    pub fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.0.receive(buffer, RECEIVE)?.0)
    }

    /// [`recv`](Self::recv), but the datagram stays queued.
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.0.receive(buffer, PEEK)?.0)
    }

    crate::io::timeouts!(self => self.0.source());

    forward! {
        /// The address that it is bound to.
        fn local_addr() -> SocketAddr;
        /// The address that it is connected to.
        fn peer_addr() -> SocketAddr;
        /// Sets `SO_BROADCAST`.
        fn set_broadcast(broadcast: bool) -> ();
        /// Reads `SO_BROADCAST`.
        fn broadcast() -> bool;
        /// Sets `IP_TTL`.
        fn set_ttl(ttl: u32) -> ();
        /// Reads `IP_TTL`.
        fn ttl() -> u32;
        /// Sets `IP_MULTICAST_LOOP`.
        fn set_multicast_loop_v4(on: bool) -> ();
        /// Reads `IP_MULTICAST_LOOP`.
        fn multicast_loop_v4() -> bool;
        /// Sets `IP_MULTICAST_TTL`.
        fn set_multicast_ttl_v4(ttl: u32) -> ();
        /// Reads `IP_MULTICAST_TTL`.
        fn multicast_ttl_v4() -> u32;
        /// Sets `IPV6_MULTICAST_LOOP`.
        fn set_multicast_loop_v6(on: bool) -> ();
        /// Reads `IPV6_MULTICAST_LOOP`.
        fn multicast_loop_v6() -> bool;
        /// Joins `group` on the interface with that address, or on any if it is unspecified.
        fn join_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        /// Leaves an IPv4 group.
        fn leave_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        /// Joins `group` on the interface with that index, or on any if it is 0.
        fn join_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
        /// Leaves an IPv6 group.
        fn leave_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
    }
}
