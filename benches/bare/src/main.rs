//! The floor where the kernel does the work: its system calls, with no scheduler round them.

use std::io::{ErrorKind, Read, Write};
use std::thread;
use std::time::Duration;

use bench_common::shape::{CONNECTIONS, ECHO_BUFFER, MESSAGE};
use bench_common::work::block_thread;
use bench_common::{Job, http};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

fn main() {
    let mut job = Job::from_args();
    let (size, procs) = (job.size, job.procs);
    job.start();
    let answer = match job.name {
        "block" => sum_over_threads(size, |_| block_thread().into()),
        "echo" => sum_over_threads(procs, move |index| {
            echo((CONNECTIONS + index) / procs, size)
        }),
        "http" => serve(job),
        _ => job.unsupported(),
    };
    job.finish(answer)
}

fn sum_over_threads(count: u64, work: impl Fn(u64) -> u64 + Copy + Send + 'static) -> u64 {
    let threads = Vec::from_iter((0..count).map(|index| thread::spawn(move || work(index))));
    threads.into_iter().map(|it| it.join().unwrap()).sum()
}

/// Sockets, each with its state, at the index that is its token.
struct Sockets<T> {
    poll: Poll,
    all: Vec<(TcpStream, T)>,
}

impl<T> Sockets<T> {
    fn new() -> Self {
        let (poll, all) = (Poll::new().unwrap(), Vec::new());
        Self { poll, all }
    }

    fn add(&mut self, mut stream: TcpStream, state: T) {
        stream.set_nodelay(true).unwrap();
        let (registry, token) = (self.poll.registry(), Token(self.all.len()));
        registry
            .register(&mut stream, token, Interest::READABLE)
            .unwrap();
        self.all.push((stream, state));
    }
}

/// Runs both ends of each connection, and counts the round trips that came back intact.
fn echo(connections: u64, trips: u64) -> u64 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    // A client's state is the number of its trips so far.
    let mut sockets = Sockets::<Option<u64>>::new();
    for _ in 0..connections {
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.write_all(&[0; MESSAGE]).unwrap();
        for (stream, state) in [(listener.accept().unwrap().0, None), (client, Some(0))] {
            stream.set_nonblocking(true).unwrap();
            sockets.add(TcpStream::from_std(stream), state);
        }
    }
    let (mut events, mut buffer) = (Events::with_capacity(256), [0; ECHO_BUFFER]);
    let (mut calling, mut intact) = (connections, 0);
    while calling > 0 {
        sockets.poll.poll(&mut events, None).unwrap();
        for event in &events {
            let (stream, state) = &mut sockets.all[event.token().0];
            let length = stream.read(&mut buffer).unwrap();
            let message = &mut buffer[..length];
            if let Some(trip) = state {
                intact += u64::from(*message == [*trip as u8; MESSAGE]);
                *trip += 1;
                if *trip == trips {
                    calling -= 1;
                    continue;
                }
                message.fill(*trip as u8);
            }
            stream.write_all(message).unwrap();
        }
    }
    intact
}

/// One thread that never sleeps, so that `wrk`'s one thread never has to wake it.
fn serve(job: Job) -> ! {
    const LISTENER: Token = Token(usize::MAX);
    let mut listener = TcpListener::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut sockets = Sockets::<http::Framer>::new();
    let registry = sockets.poll.registry();
    registry
        .register(&mut listener, LISTENER, Interest::READABLE)
        .unwrap();
    http::announce(job, listener.local_addr().unwrap());
    let (mut events, mut buffer) = (Events::with_capacity(256), [0; http::BUFFER]);
    loop {
        sockets
            .poll
            .poll(&mut events, Some(Duration::ZERO))
            .unwrap();
        for event in &events {
            if event.token() == LISTENER {
                loop {
                    match listener.accept() {
                        Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                        accepted => sockets.add(accepted.unwrap().0, http::Framer::default()),
                    }
                }
                continue;
            }
            // An error means that the client has left.
            let (stream, framer) = &mut sockets.all[event.token().0];
            let length = stream.read(&mut buffer).unwrap_or(0);
            for _ in 0..framer.requests(&buffer[..length]) {
                http::count_request();
                _ = stream.write_all(http::RESPONSE);
            }
        }
    }
}
