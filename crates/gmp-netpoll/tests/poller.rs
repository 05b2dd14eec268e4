//! Real sockets on plain threads. Each test polls by hand, so that it decides the order.
#![cfg(not(loom))]

use gmp_netpoll::{Closed, Direction, Poller, Source, Wait};
use gmp_park::Threads;
use socket2::SockRef;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

const HANG: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_micros(200);

fn poller() -> Arc<Poller<Threads>> {
    Arc::new(Poller::new().unwrap())
}

/// One end of a TCP connection, which counts its reads.
struct End {
    poller: Arc<Poller<Threads>>,
    source: Source<TcpStream, Threads>,
    calls: AtomicUsize,
}

impl End {
    fn pair(poller: &Arc<Poller<Threads>>) -> (Self, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        peer.set_nodelay(true).unwrap();
        let socket = listener.accept().unwrap().0;
        socket.set_nonblocking(true).unwrap();
        let source = Source::new(socket);
        source.set_deadline(Direction::Read, Some(Instant::now() + HANG));
        (
            Self {
                poller: poller.clone(),
                source,
                calls: AtomicUsize::new(0),
            },
            peer,
        )
    }

    fn read(&self, wanted: usize) -> io::Result<Vec<u8>> {
        let mut buffer = vec![0; wanted];
        let read = self.source.transfer(
            Direction::Read,
            wanted,
            || Ok(self.poller.clone()),
            |mut socket| {
                self.calls.fetch_add(1, Relaxed);
                socket.read(&mut buffer)
            },
        )?;
        buffer.truncate(read);
        Ok(buffer)
    }
}

fn await_waiters(poller: &Poller<Threads>, count: usize) {
    let start = Instant::now();
    while poller.waiters() != count {
        assert!(start.elapsed() < HANG, "{count} waiters never came");
        thread::sleep(MOMENT);
    }
}

fn poll_until(poller: &Poller<Threads>, done: impl Fn() -> bool) {
    let mut guard = poller.lock();
    while !done() {
        guard.wait(Wait::Until(Instant::now() + MOMENT));
        guard.wake();
    }
}

/// Runs `f` on a thread of its own while this one polls.
fn polled<R: Send>(poller: &Poller<Threads>, f: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| {
        let task = scope.spawn(f);
        poll_until(poller, || task.is_finished());
        task.join().unwrap()
    })
}

#[test]
fn a_source_that_never_waits_is_never_registered() {
    let (end, mut peer) = End::pair(&poller());
    peer.write_all(b"a").unwrap();
    while end.source.get_ref().peek(&mut [0]).is_err() {}
    assert_eq!(end.read(1).unwrap(), b"a");
    assert!(!end.poller.has_sources());
}

#[test]
#[cfg(target_os = "linux")]
fn each_message_costs_one_read() {
    let (end, mut peer) = End::pair(&poller());
    thread::scope(|scope| {
        scope.spawn(|| (0..50).for_each(|_| assert_eq!(end.read(64).unwrap(), b"ping")));
        for _ in 0..50 {
            await_waiters(&end.poller, 1);
            peer.write_all(b"ping").unwrap();
            poll_until(&end.poller, {
                let calls = end.calls.load(Relaxed);
                let end = &end;
                move || end.calls.load(Relaxed) > calls
            });
        }
    });
    assert_eq!(end.calls.load(Relaxed), 51);
}

/// What a reader gets when everything that `send` does has been announced before its first read.
fn read_after_one_event(send: impl FnOnce(&mut TcpStream), wanted: usize) -> Vec<Vec<u8>> {
    let (end, mut peer) = End::pair(&poller());
    send(&mut peer);
    end.source.register(&end.poller).unwrap();
    let mut guard = end.poller.lock();
    while !guard.wait(Wait::Forever) {}
    guard.wake();
    drop(guard);
    polled(&end.poller, || {
        (0..wanted).map(|_| end.read(64).unwrap()).collect()
    })
}

#[test]
fn the_end_of_the_stream_behind_a_short_read_is_seen() {
    let send = |peer: &mut TcpStream| {
        peer.write_all(b"last").unwrap();
        peer.shutdown(Shutdown::Write).unwrap();
    };
    assert_eq!(read_after_one_event(send, 3), [&b"last"[..], b"", b""]);
}

#[test]
fn data_behind_an_urgent_mark_is_seen() {
    let send = |peer: &mut TcpStream| {
        peer.write_all(b"before").unwrap();
        SockRef::from(&*peer).send_out_of_band(b"!").unwrap();
        peer.write_all(b"after").unwrap();
    };
    assert_eq!(read_after_one_event(send, 2), [&b"before"[..], b"after"]);
}

#[test]
fn a_timeout_does_not_hide_data_that_the_poller_has_yet_to_report() {
    let (end, mut peer) = End::pair(&poller());
    end.source
        .set_timeout(Direction::Read, Some(MOMENT))
        .unwrap();
    assert_eq!(end.read(8).unwrap_err().kind(), ErrorKind::TimedOut);
    peer.write_all(b"a").unwrap();
    while end.source.get_ref().peek(&mut [0]).is_err() {}
    assert_eq!(end.read(8).unwrap(), b"a");
}

#[test]
fn one_byte_wakes_few_of_many_waiters_and_close_wakes_the_rest() {
    let (end, mut peer) = End::pair(&poller());
    thread::scope(|scope| {
        let readers = Vec::from_iter((0..20).map(|_| scope.spawn(|| end.read(1))));
        await_waiters(&end.poller, 20);
        let before = end.calls.load(Relaxed);
        peer.write_all(b"a").unwrap();
        poll_until(&end.poller, || {
            readers.iter().any(|reader| reader.is_finished())
        });
        await_waiters(&end.poller, 19);
        assert_eq!(end.calls.load(Relaxed) - before, 2);
        end.source.close();
        let errors = readers
            .into_iter()
            .filter_map(|reader| reader.join().unwrap().err());
        assert_eq!(errors.filter(Closed::caused).count(), 19);
    });
    assert!(!end.poller.has_sources());
}

#[test]
fn a_waiter_that_panics_passes_its_event_on() {
    let (end, mut peer) = End::pair(&poller());
    thread::scope(|scope| {
        let first = scope.spawn(|| {
            end.source.run(
                Direction::Read,
                || Ok(end.poller.clone()),
                |socket| socket.peek(&mut [0]).map(|_| panic!("with data waiting")),
            )
        });
        await_waiters(&end.poller, 1);
        let second = scope.spawn(|| end.read(1));
        await_waiters(&end.poller, 2);
        peer.write_all(b"a").unwrap();
        poll_until(&end.poller, || second.is_finished());
        assert!(first.join().is_err());
        assert_eq!(second.join().unwrap().unwrap(), b"a");
    });
}

#[test]
fn an_event_for_a_dropped_source_does_not_reach_its_successor() {
    let poller = poller();
    let ((old, mut peer), (new, _peer)) = (End::pair(&poller), End::pair(&poller));
    peer.write_all(b"a").unwrap();
    while old.source.get_ref().peek(&mut [0]).is_err() {}
    old.source.register(&poller).unwrap();
    assert!(poller.lock().wait(Wait::Now));
    drop(old);
    thread::scope(|scope| {
        scope.spawn(|| new.read(1).unwrap_err());
        await_waiters(&poller, 1);
        let mut guard = poller.lock();
        assert!(
            guard.wait(Wait::Forever),
            "the old event is kept until it is dispatched"
        );
        guard.wake();
        await_waiters(&poller, 1);
        new.source.close();
    });
    assert_eq!(new.calls.load(Relaxed), 1);
}

#[test]
fn a_waiter_moves_on_when_its_poller_shuts_down() {
    let (old, new) = (poller(), poller());
    let (end, mut peer) = End::pair(&new);
    end.source.register(&old).unwrap();
    thread::scope(|scope| {
        let reader = scope.spawn(|| end.read(8));
        await_waiters(&old, 1);
        peer.write_all(b"a").unwrap();
        old.shut_down();
        poll_until(&new, || reader.is_finished());
        assert_eq!(reader.join().unwrap().unwrap(), b"a");
    });
    assert_eq!(Arc::strong_count(&old), 1);
}

#[test]
fn a_descriptor_can_be_registered_again_after_its_source_is_gone() {
    let (end, _peer) = End::pair(&poller());
    let fd = end.source.get_ref().as_raw_fd();
    end.source.register(&end.poller).unwrap();
    let again = Source::new(end.source.into_inner());
    assert!(!end.poller.has_sources());
    again.register(&end.poller).unwrap();
    assert_eq!(again.get_ref().as_raw_fd(), fd);
}

#[test]
#[cfg(target_os = "linux")]
fn a_descriptor_that_cannot_be_polled_gives_the_kernels_error() {
    let (poller, file) = (
        poller(),
        Source::new(std::fs::File::open("/dev/null").unwrap()),
    );
    assert_eq!(
        file.register(&poller).unwrap_err().kind(),
        ErrorKind::PermissionDenied
    );
    assert!(!poller.has_sources());
}

#[test]
fn an_interrupt_survives_a_poll_that_does_not_block() {
    let poller = poller();
    poller.interrupt();
    let mut guard = poller.lock();
    assert!(poller.try_lock().is_none());
    assert!(!guard.wait(Wait::Now));
    let limit = Instant::now() + HANG;
    assert!(!guard.wait(Wait::Until(limit)));
    assert!(Instant::now() < limit);
}

#[test]
fn no_interrupt_is_lost_on_the_way_to_sleep() {
    let (poller, sent, seen) = (poller(), AtomicUsize::new(0), AtomicUsize::new(0));
    let limit = Instant::now() + HANG;
    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            for round in 1..=2000 {
                sent.store(round, Relaxed);
                poller.interrupt();
                while seen.load(Relaxed) < round {
                    thread::park();
                }
            }
        });
        while seen.load(Relaxed) < 2000 {
            let mut guard = poller.lock();
            guard.wait(Wait::Now);
            guard.wait(Wait::Until(limit));
            seen.store(sent.load(Relaxed), Relaxed);
            sender.thread().unpark();
        }
    });
    assert!(Instant::now() < limit);
}

#[test]
fn a_short_wait_is_not_rounded_up_to_a_millisecond_and_does_not_spin() {
    let poller = poller();
    let mut guard = poller.lock();
    poller.interrupt();
    guard.wait(Wait::Until(Instant::now() + HANG));
    // Load can delay any one wait, but rounding would delay them all.
    let precise = (0..2000).any(|_| {
        let start = Instant::now();
        guard.wait(Wait::Until(start + MOMENT));
        assert!((MOMENT..HANG / 2).contains(&start.elapsed()));
        start.elapsed() < Duration::from_millis(1)
    });
    assert!(precise);
}

#[test]
fn random_chunks_arrive_whole_and_in_order() {
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let sent = Vec::from_iter((0..300_000).map(|_| rng.u8(..)));
        let (end, peer) = End::pair(&poller());
        SockRef::from(&peer).set_send_buffer_size(65_536).unwrap();
        peer.set_nonblocking(true).unwrap();
        let (peer, mut sizes) = (Source::new(peer), rng.fork());
        let write = || {
            let mut left = &sent[..];
            while !left.is_empty() {
                let most = 1 << sizes.u8(..19);
                let chunk = &left[..sizes.usize(1..=most).min(left.len())];
                let poller = || Ok(end.poller.clone());
                let written = peer.transfer(Direction::Write, chunk.len(), poller, |mut s| {
                    s.write(chunk)
                });
                left = &left[written.unwrap()..];
            }
            drop(peer);
        };
        let chunks = std::iter::repeat_with(|| end.read(rng.usize(1..20_000)).unwrap());
        let received: Vec<u8> = polled(&end.poller, || {
            thread::scope(|scope| {
                scope.spawn(write);
                chunks
                    .take_while(|chunk| !chunk.is_empty())
                    .flatten()
                    .collect()
            })
        });
        assert!(received == sent, "seed {seed}");
    }
}
