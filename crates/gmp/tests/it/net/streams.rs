//! Nothing is missed, whoever reads and writes.

use super::*;
use gmp::net::{UdpSocket, UnixStream};
use std::io::{IoSlice, IoSliceMut};

#[test]
fn data_and_the_end_of_the_stream_arrive_together() {
    on(1, || {
        for _ in 0..50 {
            let (stream, mut peer) = pair();
            let reader = gmp::go(move || io::read_to_string(stream).unwrap());
            gmp::yield_now();
            peer.write_all(b"last words").unwrap();
            drop(peer);
            assert_eq!(reader.join().unwrap(), "last words");
        }
    });
}

#[test]
fn a_short_read_precedes_more_data() {
    on(2, || {
        let (stream, mut peer) = pair();
        gmp::go(move || io::copy(&mut &stream, &mut &stream));
        let mut buffer = [0; 64];
        for round in 0..2000 {
            peer.write_all(&[round as u8]).unwrap();
            assert_eq!(
                (peer.read(&mut buffer).unwrap(), buffer[0]),
                (1, round as u8)
            );
        }
    });
}

#[test]
fn a_unix_read_that_stops_at_a_descriptor_hides_nothing() {
    on(1, || {
        let (mut stream, mut peer) = UnixStream::pair().unwrap();
        stream.set_read_timeout(Some(BRIEF)).unwrap();
        assert_eq!(kind(read_byte(&stream)), ErrorKind::TimedOut);
        stream.set_read_timeout(None).unwrap();

        // A control message that carries descriptor 2.
        #[repr(C)]
        struct Rights(libc::cmsghdr, libc::c_int);
        // SAFETY: it holds only integers.
        let mut rights: Rights = unsafe { std::mem::zeroed() };
        let length = size_of::<libc::cmsghdr>() + size_of::<libc::c_int>();
        rights.0.cmsg_len = length as _;
        (rights.0.cmsg_level, rights.0.cmsg_type, rights.1) =
            (libc::SOL_SOCKET, libc::SCM_RIGHTS, 2);
        // SAFETY: those bytes are initialised.
        let control = unsafe { std::slice::from_raw_parts((&raw const rights).cast(), length) };
        let data = [IoSlice::new(b"with")];
        let message = socket2::MsgHdr::new()
            .with_buffers(&data)
            .with_control(control);
        socket2::SockRef::from(&peer).sendmsg(&message, 0).unwrap();
        peer.write_all(b"without").unwrap();
        settle();

        let mut buffer = [0; 64];
        assert_eq!(stream.read(&mut buffer).unwrap(), 4);
        assert_eq!(stream.read(&mut buffer).unwrap(), 7);
    });
}

/// Sends random bytes through an echo in random vectored pieces, reading and writing at once.
fn echo_random_pieces<S: Send + Sync>(seed: u64, (near, far): (S, S))
where
    for<'a> &'a S: Read + Write,
{
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut sent = vec![0; 1 << 20];
    rng.fill(&mut sent);
    let (sent, mut sizes) = (&sent, rng.fork());
    gmp::scope(|scope| {
        scope.go(|| io::copy(&mut (&far).take(sent.len() as u64), &mut &far).unwrap());
        scope.go(|| {
            let mut left = &sent[..];
            while !left.is_empty() {
                // At times more slices than one system call takes.
                let pieces = left.chunks(1 << sizes.u8(..10)).take(sizes.usize(1..2000));
                let slices = Vec::from_iter(pieces.map(IoSlice::new));
                left = &left[(&near).write_vectored(&slices).unwrap()..];
            }
        });
        let (mut received, mut filled) = (vec![0; sent.len()], 0);
        while filled < sent.len() {
            let pieces = received[filled..]
                .chunks_mut(1 << rng.u8(..10))
                .take(rng.usize(1..2000));
            filled += (&near)
                .read_vectored(&mut Vec::from_iter(pieces.map(IoSliceMut::new)))
                .unwrap();
        }
        assert!(received == *sent, "seed {seed}");
    });
}

#[test]
fn one_goroutine_reads_while_another_writes() {
    for seed in 0..4 {
        on(1 + seed as usize % 2, move || {
            let tcp = pair();
            socket2::SockRef::from(&tcp.0)
                .set_send_buffer_size(1 << 16)
                .unwrap();
            echo_random_pieces(seed, tcp);
            echo_random_pieces(seed, UnixStream::pair().unwrap());
        });
    }
}

#[test]
fn empty_buffers_neither_wait_nor_hide_data() {
    on(1, || {
        let (mut stream, mut peer) = pair();
        assert_eq!(stream.read(&mut []).unwrap(), 0);
        assert_eq!(stream.read_vectored(&mut []).unwrap(), 0);
        assert_eq!(peer.write_vectored(&[]).unwrap(), 0);
        let mut slices = vec![IoSlice::new(b""); 2000];
        slices.push(IoSlice::new(&[7]));
        assert_eq!(peer.write_vectored(&slices).unwrap(), 1);
        assert_eq!(read_byte(stream).unwrap(), 7);
    });
}

#[test]
fn several_goroutines_accept_a_burst_and_each_gets_one() {
    on(2, || {
        let listener = listen();
        gmp::scope(|scope| {
            let acceptors = [(); 8].map(|()| scope.go(|| listener.accept().unwrap().1));
            settle();
            let clients = [(); 8].map(|()| connect(&listener));
            let mut accepted = acceptors.map(|acceptor| acceptor.join().unwrap());
            let mut connected = clients.map(|client| client.local_addr().unwrap());
            accepted.sort();
            connected.sort();
            assert_eq!(accepted, connected);
        });
    });
}

#[test]
fn queued_datagrams_are_each_received_over_ipv4_and_ipv6() {
    on(1, || {
        for address in ["127.0.0.1:0", "[::1]:0"] {
            let [socket, peer] = [(); 2].map(|()| UdpSocket::bind(address).unwrap());
            let (to, from) = (socket.local_addr().unwrap(), peer.local_addr().unwrap());
            let receiver = gmp::go(move || {
                for length in [3, 0, 5] {
                    assert_eq!(socket.peek_from(&mut [0; 64]).unwrap(), (length, from));
                    assert_eq!(socket.recv_from(&mut [0; 64]).unwrap(), (length, from));
                }
            });
            settle();
            for datagram in ["one", "", "three"] {
                peer.send_to(datagram.as_bytes(), to).unwrap();
            }
            receiver.join().unwrap();
        }
    });
}
