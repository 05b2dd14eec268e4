//! Models of the wait state. The poller and its events are real; a loom atomic stands for the
//! socket's buffer, so that loom sees who depends on it.
#![cfg(loom)]

use gmp_netpoll::{Closed, Direction::Read, Poller, Source, Wait};
use gmp_park::Hasty;
use loom::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use loom::thread;
use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

struct World {
    poller: Arc<Poller<Hasty>>,
    source: Source<UnixStream, Hasty>,
    peer: UnixStream,
    buffered: AtomicUsize,
}

impl World {
    fn unregistered() -> Arc<Self> {
        let (socket, peer) = UnixStream::pair().unwrap();
        Arc::new(Self {
            poller: Arc::new(Poller::new().unwrap()),
            source: Source::new(socket),
            peer,
            buffered: AtomicUsize::new(0),
        })
    }

    fn new() -> Arc<Self> {
        let world = Self::unregistered();
        world.source.register(&world.poller).unwrap();
        world
    }

    fn spawn<R: 'static>(self: &Arc<Self>, f: fn(&Self) -> R) -> thread::JoinHandle<R> {
        let world = Arc::clone(self);
        thread::spawn(move || f(&world))
    }

    fn take(&self) -> io::Result<usize> {
        // An update, as under the kernel's lock, so that it sees the latest value.
        match self.buffered.fetch_add(0, Relaxed) {
            0 => Err(ErrorKind::WouldBlock.into()),
            _ => Ok(self.buffered.fetch_sub(1, Relaxed).min(1)),
        }
    }

    fn read(&self) -> io::Result<usize> {
        self.source
            .run(Read, || Ok(self.poller.clone()), |_| self.take())
    }

    /// Buffers `count` messages under one event.
    fn deliver(&self, count: usize) {
        self.buffered.fetch_add(count, Relaxed);
        (&self.peer).write_all(&[0]).unwrap();
        let mut guard = self.poller.lock();
        guard.wait(Wait::Now);
        guard.wake();
    }
}

fn bounded(preemptions: usize, model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(model);
}

#[test]
fn an_event_is_not_lost_against_a_park() {
    loom::model(|| {
        let world = World::new();
        let reader = world.spawn(World::read);
        world.deliver(1);
        reader.join().unwrap().unwrap();
    });
}

#[test]
fn a_short_read_does_not_hide_the_next_event() {
    bounded(4, || {
        let world = World::new();
        let reader = world.spawn(|world| {
            let read_all = |_: &UnixStream| match world.buffered.swap(0, Relaxed) {
                0 => Err(ErrorKind::WouldBlock.into()),
                count => Ok(count),
            };
            let mut total = 0;
            while total < 2 {
                total += world
                    .source
                    .transfer(Read, 64, || unreachable!(), read_all)
                    .unwrap();
            }
        });
        world.deliver(1);
        world.deliver(1);
        reader.join().unwrap();
    });
}

#[test]
fn one_event_serves_two_readers() {
    bounded(3, || {
        let world = World::new();
        let readers = [world.spawn(World::read), world.spawn(World::read)];
        world.deliver(2);
        for reader in readers {
            reader.join().unwrap().unwrap();
        }
    });
}

#[test]
fn a_timeout_against_an_event_leaves_the_data_or_takes_it() {
    loom::model(|| {
        let world = World::new();
        world
            .source
            .set_timeout(Read, Some(Duration::from_secs(1)))
            .unwrap();
        let reader = world.spawn(World::read);
        world.deliver(1);
        let timed_out = reader.join().unwrap().is_err();
        assert_eq!(world.buffered.load(Relaxed), usize::from(timed_out));
        assert_eq!(world.poller.waiters(), 0);
    });
}

#[test]
fn a_waiter_that_times_out_does_not_swallow_anothers_event() {
    bounded(2, || {
        let world = World::new();
        world
            .source
            .set_timeout(Read, Some(Duration::from_secs(1)))
            .unwrap();
        let hasty = world.spawn(World::read);
        let patient = world.spawn(|world| {
            world.source.set_timeout(Read, None).unwrap();
            world.read()
        });
        world.deliver(2);
        patient.join().unwrap().unwrap();
        let _either = hasty.join().unwrap();
    });
}

#[test]
fn a_new_deadline_reaches_a_call_that_is_about_to_wait() {
    loom::model(|| {
        let world = World::new();
        let reader = world.spawn(World::read);
        world.source.set_deadline(Read, Some(Instant::now()));
        assert_eq!(
            reader.join().unwrap().unwrap_err().kind(),
            ErrorKind::TimedOut
        );
    });
}

#[test]
fn close_ends_a_call_that_registers_or_waits() {
    loom::model(|| {
        let world = World::unregistered();
        let reader = world.spawn(World::read);
        world.source.close();
        assert!(Closed::caused(&reader.join().unwrap().unwrap_err()));
        assert!(!world.poller.has_sources());
    });
}

#[test]
fn close_against_an_event_wakes_once() {
    bounded(3, || {
        let world = World::new();
        let reader = world.spawn(World::read);
        let closer = world.spawn(|world| world.source.close());
        world.deliver(1);
        closer.join().unwrap();
        let closed = reader.join().unwrap().is_err();
        assert_eq!(world.buffered.load(Relaxed), usize::from(closed));
    });
}

#[test]
fn nobody_is_left_waiting_on_a_poller_that_shuts_down() {
    loom::model(|| {
        let world = World::unregistered();
        let reader = world.spawn(World::read);
        world.poller.shut_down();
        let error = reader.join().unwrap().unwrap_err();
        assert_eq!(error.to_string(), "the poller has been shut down");
    });
}
