//! Close, deadlines and timeouts.

use super::*;
use crate::support::isolated;
use gmp::net::{UdpSocket, UnixStream};
use std::os::fd::{AsFd, AsRawFd};

#[test]
fn close_wakes_accept_read_and_write_with_an_error() {
    on(2, || {
        let (listener, (stream, _peer)) = (listen(), pair());
        let (udp, (unix, _peer)) = (
            UdpSocket::bind("127.0.0.1:0").unwrap(),
            UnixStream::pair().unwrap(),
        );
        gmp::scope(|scope| {
            for _ in 0..3 {
                scope.go(|| assert_closed(listener.accept()));
                scope.go(|| assert_closed(read_byte(&stream)));
                scope.go(|| assert_closed::<()>(Err(flood(&stream))));
                scope.go(|| assert_closed(udp.recv_from(&mut [0])));
                scope.go(|| assert_closed(read_byte(&unix)));
            }
            settle();
            listener.close().unwrap();
            stream.try_clone().unwrap().close().unwrap();
            udp.close().unwrap();
            unix.close().unwrap();
        });
        assert_closed((&stream).write(b""));
        assert_closed(stream.peer_addr());
        assert_closed(stream.try_clone());
        assert_closed(stream.set_read_deadline(None));
        stream.close().unwrap();
        assert_eq!(listener.incoming().take(5).map(assert_closed).count(), 1);
    });
}

#[test]
fn close_racing_with_reads_never_looks_like_the_end_of_the_stream() {
    on(2, || {
        for _ in 0..200 {
            let (stream, _peer) = UnixStream::pair().unwrap();
            gmp::scope(|scope| {
                scope.go(|| assert_closed(read_byte(&stream)));
                scope.go(|| stream.close().unwrap());
            });
        }
    });
}

// The next two count on descriptors and ports that no other test takes or passes to a child.
#[test]
fn close_frees_the_port_and_the_connection_but_keeps_the_number() {
    isolated(|| {
        let (listener, (stream, mut peer)) = (listen(), pair());
        let (address, borrowed) = (listener.local_addr().unwrap(), listener.as_fd());
        listener.close().unwrap();
        assert_eq!(
            kind(TcpStream::connect(address)),
            ErrorKind::ConnectionRefused
        );
        assert_ne!(
            TcpListener::bind(address).unwrap().as_raw_fd(),
            borrowed.as_raw_fd()
        );
        borrowed.try_clone_to_owned().unwrap();

        stream.close().unwrap();
        assert_eq!(peer.read(&mut [0]).unwrap(), 0);

        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = udp.local_addr().unwrap();
        udp.close().unwrap();
        UdpSocket::bind(address).unwrap();
    });
}

#[test]
fn a_reused_descriptor_number_inherits_no_event_or_deadline() {
    isolated(|| {
        on(2, || {
            let mut numbers = std::collections::HashSet::new();
            for round in 0..30 {
                let (stream, mut peer) = UnixStream::pair().unwrap();
                numbers.insert(stream.as_raw_fd());
                gmp::scope(|scope| {
                    scope.go(|| assert_eq!(read_byte(&stream).unwrap(), round));
                    gmp::sleep(Duration::from_millis(2));
                    peer.write_all(&[round]).unwrap();
                });
                // Leave behind an event, a deadline that is about to pass and, at times, a close.
                peer.write_all(b"stale").unwrap();
                stream
                    .set_read_deadline(Some(Instant::now() + Duration::from_millis(1)))
                    .unwrap();
                if round % 2 == 0 {
                    stream.close().unwrap();
                }
            }
            assert!(numbers.len() < 5, "numbers were not reused: {numbers:?}");
        });
    });
}

#[test]
fn a_deadline_reaches_calls_that_already_wait() {
    on(1, || {
        let (listener, (stream, _peer)) = (listen(), pair());
        gmp::scope(|scope| {
            let ends = [
                scope.go(|| (kind(listener.accept()), Instant::now())),
                scope.go(|| (kind(read_byte(&stream)), Instant::now())),
                scope.go(|| (flood(&stream).kind(), Instant::now())),
            ];
            settle();
            let deadline = soon();
            listener.set_read_deadline(deadline).unwrap();
            stream.set_read_deadline(deadline).unwrap();
            stream.set_write_deadline(deadline).unwrap();
            for (kind, at) in ends.map(|end| end.join().unwrap()) {
                assert_eq!(kind, ErrorKind::TimedOut);
                assert!(Some(at) >= deadline);
            }
        });
    });
}

#[test]
fn a_lifted_deadline_lets_a_waiting_call_go_on() {
    on(1, || {
        let (stream, mut peer) = pair();
        // Under load the deadline may pass before it is lifted; then try with a longer one.
        let mut patience = BRIEF;
        while gmp::scope(|scope| {
            patience *= 4;
            let deadline = Instant::now() + patience;
            stream.set_read_deadline(Some(deadline)).unwrap();
            let reader = scope.go(|| read_byte(&stream));
            settle();
            stream.set_read_deadline(None).unwrap();
            let too_late = Instant::now() >= deadline;
            gmp::sleep(patience);
            peer.write_all(&[7]).unwrap();
            let read = reader.join().unwrap();
            assert!(too_late || read.unwrap() == 7);
            too_late
        }) {}
    });
}

#[test]
fn a_passed_deadline_fails_a_read_that_has_data_and_loses_none() {
    on(1, || {
        let (stream, mut peer) = pair();
        peer.write_all(&[7]).unwrap();
        stream.peek(&mut [0]).unwrap();
        stream.set_read_deadline(Some(Instant::now())).unwrap();
        assert_eq!(kind(read_byte(&stream)), ErrorKind::TimedOut);
        (&stream).write_all(b"the other direction works").unwrap();
        stream.set_read_deadline(None).unwrap();
        assert_eq!(read_byte(&stream).unwrap(), 7);
    });
}

#[test]
fn a_timeout_applies_to_each_call_and_is_never_early() {
    on(1, || {
        let (stream, mut peer) = pair();
        assert_eq!(
            kind(stream.set_read_timeout(Some(Duration::ZERO))),
            ErrorKind::InvalidInput
        );
        stream
            .try_clone()
            .unwrap()
            .set_read_timeout(Some(BRIEF))
            .unwrap();
        for _ in 0..2 {
            let start = Instant::now();
            assert_eq!(kind(read_byte(&stream)), ErrorKind::TimedOut);
            assert!(start.elapsed() >= BRIEF);
        }
        stream.set_read_timeout(Some(Duration::MAX)).unwrap();
        gmp::go(move || peer.write_all(&[7]));
        assert_eq!(read_byte(&stream).unwrap(), 7);
    });
}
