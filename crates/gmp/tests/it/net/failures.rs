//! Peers that misbehave, connects that fail, and descriptors that run out.

use super::*;
use crate::support::isolated;
use gmp::context::{Context, Error};
use gmp::net::{Shutdown, SocketAddr, UdpSocket, UnixStream};
use socket2::{Domain, SockRef, Socket, Type};
use std::io::IoSlice;

/// A port that is taken, so that nobody else listens on it.
fn bound() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket
        .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// A listener whose backlog is full, so that a connect gets no answer.
fn jammed() -> (Socket, SocketAddr, Vec<TcpStream>) {
    let (listener, address) = bound();
    listener.listen(1).unwrap();
    let mut queued = Vec::new();
    loop {
        match TcpStream::connect_timeout(&address, 5 * BRIEF) {
            Ok(stream) => queued.push(stream),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::TimedOut);
                return (listener, address, queued);
            }
        }
    }
}

#[test]
fn a_reset_wakes_a_reader_with_the_error_that_std_gives() {
    on(2, || {
        let (stream, peer) = pair();
        let reader = gmp::go(move || kind(read_byte(&stream)));
        settle();
        SockRef::from(&peer)
            .set_linger(Some(Duration::ZERO))
            .unwrap();
        peer.close().unwrap();
        assert_eq!(reader.join().unwrap(), ErrorKind::ConnectionReset);
    });
}

#[test]
fn a_half_closed_peer_still_reads() {
    on(2, || {
        let (mut stream, mut peer) = pair();
        let server = gmp::go(move || {
            let request = io::read_to_string(&stream).unwrap();
            stream.write_all(request.to_uppercase().as_bytes()).unwrap();
        });
        peer.write_all(b"shout").unwrap();
        settle();
        peer.shutdown(Shutdown::Write).unwrap();
        assert_eq!(io::read_to_string(peer).unwrap(), "SHOUT");
        server.join().unwrap();
    });
}

#[test]
fn a_peer_that_never_reads_meets_the_timeout_and_its_exit_wakes_the_writer() {
    on(2, || {
        let (stream, peer) = pair();
        stream.set_write_timeout(Some(BRIEF)).unwrap();
        assert_eq!(flood(&stream).kind(), ErrorKind::TimedOut);
        stream.set_write_timeout(None).unwrap();
        let writer = gmp::go(move || flood(stream).kind());
        settle();
        drop(peer);
        let kind = writer.join().unwrap();
        assert!(
            matches!(kind, ErrorKind::ConnectionReset | ErrorKind::BrokenPipe),
            "{kind}"
        );
    });
}

#[test]
fn writing_to_a_peer_that_has_gone_raises_no_sigpipe() {
    fn breaks(mut stream: impl Write) {
        flood(&mut stream);
        assert_eq!(kind(stream.write(b"plain")), ErrorKind::BrokenPipe);
        assert_eq!(
            kind(stream.write_vectored(&[IoSlice::new(b"vectored")])),
            ErrorKind::BrokenPipe
        );
    }
    isolated(|| {
        // SAFETY: the default action needs no handler. Rust programs start with it ignored.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let (tcp, unix) = (pair().0, UnixStream::pair().unwrap().0);
        // Here, since this thread is sure not to block the signal.
        breaks(tcp);
        breaks(unix);
    });
}

#[test]
fn a_refused_connect_gives_the_real_error_and_the_next_address_is_tried() {
    on(1, || {
        let ((_taken, refusing), listener) = (bound(), listen());
        let working = listener.local_addr().unwrap();
        let error = TcpStream::connect(refusing).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ECONNREFUSED));
        assert_eq!(
            kind(TcpStream::connect_timeout(&refusing, HANG)),
            ErrorKind::ConnectionRefused
        );
        let stream = TcpStream::connect(&[refusing, working][..]).unwrap();
        assert_eq!(stream.peer_addr().unwrap(), working);
        let by_name = TcpStream::connect(("localhost", working.port())).unwrap();
        assert_eq!(by_name.peer_addr().unwrap(), working);

        assert_eq!(
            kind(TcpStream::connect(&[][..] as &[SocketAddr])),
            ErrorKind::InvalidInput
        );
        assert_eq!(kind(TcpStream::connect("no port")), ErrorKind::InvalidInput);
        assert_eq!(
            kind(TcpStream::connect_timeout(&working, Duration::ZERO)),
            ErrorKind::InvalidInput
        );
        assert_eq!(kind(TcpListener::bind(working)), ErrorKind::AddrInUse);
    });
}

#[test]
fn a_connect_that_must_wait_finishes_when_the_listener_has_room() {
    on(1, || {
        let (listener, address, _queued) = jammed();
        let connecting = gmp::go(move || TcpStream::connect_timeout(&address, HANG));
        let patient = gmp::go(move || TcpStream::connect_context(&Context::background(), address));
        settle();
        listener.listen(128).unwrap();
        patient.join().unwrap().unwrap().write_all(b"open").unwrap();
        let stream = connecting.join().unwrap().unwrap();
        assert_eq!(stream.write_timeout().unwrap(), None);
    });
}

#[test]
fn a_context_ends_a_connect() {
    on(1, || {
        let ((_listener, silent, _queued), listener) = (jammed(), listen());
        let working = listener.local_addr().unwrap();
        let cause = |error: io::Error| (error.kind(), error.downcast::<Error>().unwrap());

        let (context, cancel) = Context::background().with_cancel();
        TcpStream::connect_context(&context, working)
            .unwrap()
            .write_all(b"open")
            .unwrap();
        gmp::time::after_func(BRIEF, move || cancel.cancel());
        let error = TcpStream::connect_context(&context, &[silent, working][..]).unwrap_err();
        assert_eq!(cause(error), (ErrorKind::Other, Error::Canceled));

        let (context, _cancel) = Context::background().with_timeout(BRIEF);
        let error = TcpStream::connect_context(&context, silent).unwrap_err();
        assert_eq!(cause(error), (ErrorKind::TimedOut, Error::DeadlineExceeded));
    });
}

#[test]
fn a_refused_datagram_wakes_a_connected_receiver() {
    // Alone, so that no other test takes the freed port.
    isolated(|| {
        let [socket, gone] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        socket.connect(gone.local_addr().unwrap()).unwrap();
        drop(gone);
        gmp::scope(|scope| {
            scope.go(|| assert_eq!(kind(socket.recv(&mut [0])), ErrorKind::ConnectionRefused));
            settle();
            socket.send(b"anyone?").unwrap();
        });
    });
}

#[test]
fn accept_reports_that_descriptors_ran_out_and_then_works_again() {
    isolated(|| {
        on(2, || {
            let (listener, (spare, _peer)) = (listen(), pair());
            // Make it wait once, so that the connection below is announced by one event only.
            listener.set_read_deadline(soon()).unwrap();
            assert_eq!(kind(listener.accept()), ErrorKind::TimedOut);
            listener.set_read_deadline(None).unwrap();
            let client = connect(&listener);

            limit_descriptors(64);
            let mut hoard =
                Vec::from_iter(std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()));
            for _ in 0..2 {
                assert_eq!(
                    listener.accept().unwrap_err().raw_os_error(),
                    Some(libc::EMFILE)
                );
            }
            spare.close().unwrap();
            hoard.clear();
            assert_eq!(listener.accept().unwrap().1, client.local_addr().unwrap());
        });
    });
}
