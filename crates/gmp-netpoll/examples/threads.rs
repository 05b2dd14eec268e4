//! Three reads on a plain thread, ended by data, by a deadline and by a close.

use gmp_netpoll::{Direction, Poller, Source, Wait};
use gmp_park::Threads;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

fn main() -> io::Result<()> {
    let poller = Arc::new(Poller::<Threads>::new()?);
    let (mut peer, socket) = UnixStream::pair()?;
    socket.set_nonblocking(true)?;
    let source = Source::new(socket);
    let read = || {
        source.run(
            Direction::Read,
            || Ok(poller.clone()),
            |mut s| s.read(&mut [0; 64]),
        )
    };

    thread::scope(|scope| {
        scope.spawn(|| {
            let mut guard = poller.lock();
            while !poller.is_shut_down() {
                guard.wait(Wait::Forever);
                guard.wake();
            }
        });

        scope.spawn(|| peer.write_all(b"hello"));
        println!("data:     {:?}", read());

        source.set_deadline(
            Direction::Read,
            Some(Instant::now() + Duration::from_millis(5)),
        );
        println!("deadline: {:?}", read());

        source.set_deadline(Direction::Read, None);
        scope.spawn(|| source.close());
        println!("close:    {:?}", read());

        poller.shut_down();
        poller.interrupt();
    });
    Ok(())
}
