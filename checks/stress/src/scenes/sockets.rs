//! Sockets, on loopback.

use crate::actor::{Actor, started};
use gmp::Runtime;
use gmp::net::{TcpListener, TcpStream, UdpSocket, UnixStream};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

/// Bytes come back whole and in order, while one goroutine writes and another reads with timeouts.
pub(super) fn echo(actor: &mut Actor, _: &Runtime) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.set_nodelay(true).unwrap();
    let most = 1 << actor.rng.u32(..20);
    let mut message = vec![0; actor.rng.usize(..most)];
    actor.rng.fill(&mut message);
    struct EndOnDrop<'a>(&'a TcpStream);
    impl Drop for EndOnDrop<'_> {
        fn drop(&mut self) {
            let _ = self.0.shutdown(Shutdown::Write);
        }
    }
    gmp::scope(|scope| {
        let server = scope.go(actor.cast(move |_| {
            let (stream, _) = listener.accept()?;
            stream.set_nodelay(true)?;
            io::copy(&mut &stream, &mut &stream)
        }));
        let (end, mut rest) = (EndOnDrop(&client), &message[..]);
        let writer = scope.go(actor.cast(move |actor| {
            let mut end = end;
            while !rest.is_empty() {
                let written = end.0.write(&rest[..actor.rng.usize(1..=rest.len())])?;
                rest = &rest[written..];
                actor.fidget();
            }
            io::Result::Ok(())
        }));
        let echoed = read_impatiently(actor, &client);
        if let (Some(server), Some(writer)) = (started(server.join()), started(writer.join())) {
            writer.unwrap();
            assert_eq!(server.unwrap(), message.len() as u64);
            assert!(echoed.unwrap() == message);
        }
    });
}

fn read_impatiently(actor: &mut Actor, mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let (mut all, mut buffer) = (Vec::new(), vec![0; 16 << 10]);
    loop {
        let deadline = actor.rng.bool().then(|| Instant::now() + actor.moment());
        stream.set_read_deadline(deadline)?;
        let most = actor.rng.usize(1..=buffer.len());
        match stream.read(&mut buffer[..most]) {
            Ok(0) => return Ok(all),
            Ok(count) => all.extend(&buffer[..count]),
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                assert!(Instant::now() >= deadline.unwrap());
            }
            Err(error) => return Err(error),
        }
        actor.fidget();
    }
}

/// Closing, or moving a deadline, wakes everybody who waits on a socket.
pub(super) fn close(actor: &mut Actor, _: &Runtime) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
    let (stream, _peer) = UnixStream::pair().unwrap();
    let hour = Instant::now() + Duration::from_secs(3600);
    datagrams.set_read_deadline(Some(hour)).unwrap();
    let wait = |actor: &mut Actor| match actor.rng.u8(..4) {
        0 => listener.accept().is_err(),
        1 => datagrams.recv(&mut [0]).unwrap_err().kind() == ErrorKind::TimedOut,
        2 => (&stream).read(&mut [0]).is_err(),
        _ => io::copy(&mut io::repeat(0), &mut &stream).is_err(),
    };
    gmp::scope(|scope| {
        let count = actor.rng.usize(1..10);
        let waiters = Vec::from_iter((0..count).map(|_| scope.go(actor.cast(wait))));
        gmp::sleep(actor.moment());
        let _ = (listener.close(), stream.close());
        datagrams.set_read_deadline(Some(Instant::now())).unwrap();
        for waiter in waiters {
            assert_ne!(started(waiter.join()), Some(false));
        }
    });
}
