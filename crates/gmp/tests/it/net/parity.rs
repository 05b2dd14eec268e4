//! Code written for `std` runs after a change of import.

use super::*;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::panic::{RefUnwindSafe, UnwindSafe};

fn is_a_socket<T>()
where
    T: AsFd + AsRawFd + FromRawFd + IntoRawFd + From<OwnedFd> + Into<OwnedFd>,
    T: Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe,
{
}

/// One program, which reports what it sees, compiled against the given imports.
macro_rules! program {
    ($($import:item)*) => {{
        $($import)*
        is_a_socket::<TcpListener>();
        is_a_socket::<TcpStream>();
        is_a_socket::<UdpSocket>();
        is_a_socket::<UnixListener>();
        is_a_socket::<UnixStream>();
        let mut seen = Vec::new();
        let mut see = |value: &dyn Debug| seen.push(format!("{value:?}"));

        let listener = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        see(&kind(listener.accept()));
        listener.set_nonblocking(false).unwrap();
        see(&(listener.set_ttl(9), listener.ttl(), listener.take_error()));
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut server = listener.try_clone().unwrap().incoming().next().unwrap().unwrap();
        see(&(server.peer_addr().unwrap() == client.local_addr().unwrap()));
        see(&(client.nodelay(), client.set_nodelay(true), client.nodelay()));
        see(&(client.set_write_timeout(Some(HANG)), client.try_clone().unwrap().write_timeout()));
        server.try_clone().unwrap().set_nonblocking(true).unwrap();
        see(&(kind(server.read(&mut [0])), kind(server.peek(&mut [0]))));
        server.set_nonblocking(false).unwrap();
        see(&(client.write(b"abc"), client.flush(), client.shutdown(Shutdown::Write)));
        see(&(server.peek(&mut [0; 8]), io::read_to_string(&server), client.write(b"more")));

        let [one, other] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        see(&(one.peer_addr(), one.send(b"to nobody"), one.connect(other.local_addr().unwrap())));
        see(&(one.send(b"datagram"), other.peek(&mut [0; 64]), other.recv(&mut [0; 4])));
        see(&(one.set_broadcast(true), one.broadcast(), one.read_timeout()));
        see(&(one.set_multicast_loop_v4(false), one.multicast_loop_v4()));
        see(&(one.set_multicast_ttl_v4(3), one.multicast_ttl_v4()));
        see(&one.join_multicast_v4(&Ipv4Addr::LOCALHOST, &Ipv4Addr::LOCALHOST));

        let path = std::env::temp_dir().join(format!("gmp-parity-{}", std::process::id()));
        see(&kind(UnixStream::connect(&path)));
        let listener = UnixListener::bind(&path).unwrap();
        let mut client = UnixStream::connect_addr(&listener.local_addr().unwrap()).unwrap();
        see(&(kind(UnixListener::bind(&path)), client.peer_addr(), client.local_addr()));
        std::fs::remove_file(&path).unwrap();
        let server = (&listener).into_iter().next().unwrap().unwrap();
        see(&(client.write(b"abc"), client.shutdown(Shutdown::Both), io::read_to_string(server)));
        seen
    }};
}

#[test]
fn a_program_sees_the_same_as_with_std() {
    on(1, || {
        let with_std = program!(
            use std::net::*;
            use std::os::unix::net::{UnixListener, UnixStream};
        );
        assert_eq!(
            program!(
                use gmp::net::*;
            ),
            with_std
        );
    });
}

#[test]
fn conversions_carry_the_timeouts_and_restore_blocking_mode() {
    on(1, || {
        let (stream, mut peer) = pair();
        let (fd, clone) = (stream.as_raw_fd(), peer.try_clone().unwrap());
        stream.set_read_timeout(Some(HANG)).unwrap();
        let plain = std::net::TcpStream::from(stream);
        assert_eq!(
            (plain.as_raw_fd(), plain.read_timeout().unwrap()),
            (fd, Some(HANG))
        );
        assert!(!socket2::SockRef::from(&plain).nonblocking().unwrap());

        let stream = TcpStream::from(plain);
        assert_eq!(stream.read_timeout().unwrap(), Some(HANG));
        stream.set_read_deadline(soon()).unwrap();
        assert_eq!(kind(read_byte(&stream)), ErrorKind::TimedOut);

        // A clone gets a descriptor of its own, and the original still waits on the poller.
        assert_ne!(OwnedFd::from(clone).as_raw_fd(), peer.as_raw_fd());
        peer.set_read_deadline(soon()).unwrap();
        assert_eq!(kind(peer.read(&mut [0])), ErrorKind::TimedOut);
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_listener_has_the_systems_full_backlog() {
    let listener = listen();
    // SAFETY: it holds only integers.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let mut size = size_of_val(&info) as libc::socklen_t;
    let (fd, out) = (listener.as_raw_fd(), (&raw mut info).cast());
    // SAFETY: the kernel writes at most `size` bytes.
    let status = unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, out, &mut size) };
    assert_eq!(status, 0);
    let most = std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap();
    // For a listener, this field holds the backlog.
    assert_eq!(info.tcpi_sacked.to_string(), most.trim());
}

#[test]
fn clones_of_a_socket_that_was_converted_to_std_keep_their_deadlines() {
    on(1, || {
        let (stream, _peer) = pair();
        let _plain = std::net::TcpStream::from(stream.try_clone().unwrap());
        stream.set_read_deadline(soon()).unwrap();
        assert_eq!(kind(stream.peek(&mut [0])), ErrorKind::TimedOut);

        let receives: [fn(&gmp::net::UdpSocket) -> ErrorKind; 4] = [
            |socket| kind(socket.recv(&mut [0])),
            |socket| kind(socket.peek(&mut [0])),
            |socket| kind(socket.recv_from(&mut [0])),
            |socket| kind(socket.peek_from(&mut [0])),
        ];
        for receive in receives {
            let socket = gmp::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            let _plain = std::net::UdpSocket::from(socket.try_clone().unwrap());
            socket.set_read_deadline(soon()).unwrap();
            assert_eq!(receive(&socket), ErrorKind::TimedOut);
        }
    });
}
