//! Every interleaving of small programs, within a bound on preemptions.
#![cfg(loom)]

use gmp_park::{Claim, Hasty, Park, Reason, Seat, ThreadWaker, Threads};
use gmp_sync::chan::{self, Receiver, RecvTimeoutError, Select, SendError, Sender};
use gmp_sync::{Condvar, Mutex, MutexGuard, RawMutex, RawRwLock, RwLock, WaitGroup, select};
use loom::cell::Cell;
use loom::thread::spawn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

/// Any timeout: under `Hasty` it strikes at a point of loom's choosing.
const SOON: Duration = Duration::from_secs(3600);

fn model(preemptions: usize, program: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 10_000;
    builder.check(program);
}

fn bounded(capacity: usize) -> (Sender<u8, Hasty>, Receiver<u8, Hasty>) {
    chan::bounded(capacity)
}

/// Data whose unsynchronised use loom reports.
struct Data(Cell<u8>);

// SAFETY: loom fails the model if two threads race on it.
unsafe impl Sync for Data {}

impl Data {
    fn new() -> Self {
        Self(Cell::new(0))
    }

    fn bump(&self) {
        self.0.set(self.0.get() + 1);
    }
}

fn mutex() -> Arc<Mutex<Data, Hasty>> {
    Arc::new(Mutex::from_raw(RawMutex::new(), Data::new()))
}

#[test]
fn values_arrive_in_order_and_then_the_disconnection() {
    for capacity in [0, 1] {
        model(3, move || {
            let (sender, receiver) = bounded(capacity);
            let other = spawn(move || (1..=2).for_each(|value| sender.send(value).unwrap()));
            assert!(receiver.iter().eq([1, 2]));
            other.join().unwrap();
        });
    }
}

#[test]
fn a_send_that_races_with_close_is_received_or_returned() {
    for capacity in [0, 1] {
        model(3, move || {
            let (sender, receiver) = bounded(capacity);
            let receiver = Arc::new(receiver);
            let closer = Arc::clone(&receiver);
            let closing = spawn(move || closer.close());
            let sending = spawn(move || (sender.send(7), sender));
            let got = receiver.recv();
            let (sent, _sender) = sending.join().unwrap();
            assert!(closing.join().unwrap());
            assert!(matches!(
                (sent, got),
                (Ok(()), Ok(7)) | (Err(SendError(7)), Err(_))
            ));
        });
    }
}

#[test]
fn two_selects_agree_on_one_transfer() {
    model(3, || {
        let ((send_a, recv_a), (send_b, recv_b)) = (bounded(0), bounded(0));
        let other = spawn(move || {
            let outcome = select! {
                send(send_a, 1) -> sent => sent.map(|()| 1).ok(),
                recv(recv_b) -> got => got.ok(),
            };
            (outcome, send_a, recv_b)
        });
        let ours = select! {
            send(send_b, 2) -> sent => sent.map(|()| 2).ok(),
            recv(recv_a) -> got => got.ok(),
        };
        assert!(ours.is_some());
        assert_eq!(other.join().unwrap().0, ours);
    });
}

#[test]
fn a_select_takes_one_of_two_racing_values() {
    model(3, || {
        let ((send_a, recv_a), (send_b, recv_b)) = (bounded(1), bounded(1));
        let others = [(send_a, 1), (send_b, 2)]
            .map(|(sender, value)| spawn(move || (sender.send(value), sender)));
        let got = select! {
            recv(recv_a) -> got => got.unwrap(),
            recv(recv_b) -> got => got.unwrap(),
        };
        let _senders = others.map(|other| other.join().unwrap());
        assert!(recv_a.try_iter().chain(recv_b.try_iter()).eq([3 - got]));
    });
}

#[test]
fn a_timeout_and_a_delivery_exclude_each_other() {
    model(4, || {
        let (sender, receiver) = bounded(0);
        let other = spawn(move || (sender.send_timeout(7, SOON).is_ok(), sender));
        let got = receiver.recv_timeout(SOON);
        let expected = if other.join().unwrap().0 {
            Ok(7)
        } else {
            Err(RecvTimeoutError::Timeout)
        };
        assert_eq!(got, expected);
    });
}

#[test]
fn a_send_arm_that_times_out_delivers_nothing() {
    model(4, || {
        let (sender, receiver) = bounded(0);
        let other = spawn(move || {
            let sent = select! {
                send(sender, 7) -> sent => sent.is_ok(),
                default(SOON) => false,
            };
            (sent, sender)
        });
        let got = receiver.recv_timeout(SOON).ok();
        assert_eq!(got, other.join().unwrap().0.then_some(7));
    });
}

#[test]
fn default_does_not_win_while_some_arm_is_always_ready() {
    model(3, || {
        let ((send_a, recv_a), (send_b, recv_b)) = (bounded(1), bounded(1));
        send_b.send(2).unwrap();
        let thief = recv_b.clone();
        let other = spawn(move || (send_a.send(1), thief.try_recv(), send_a));
        select! {
            recv(recv_a) -> _ => {}
            recv(recv_b) -> _ => {}
            default => panic!("one channel was ready at every instant"),
        }
        let _ = other.join().unwrap();
    });
}

#[test]
fn ready_hears_of_a_waiting_sender() {
    model(3, || {
        let (sender, receiver) = bounded(0);
        let other = spawn(move || select!(send(sender, 7) -> sent => sent.unwrap()));
        let mut set = Select::new();
        set.recv(&receiver);
        set.ready();
        assert_eq!(receiver.try_recv(), Ok(7));
        other.join().unwrap();
    });
}

#[test]
fn a_dropped_future_passes_its_value_on() {
    model(3, || {
        let (sender, receiver) = bounded(0);
        let heir = receiver.clone();
        let mut future = receiver.recv_async();
        let polled = Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop()));
        assert_eq!(polled, Poll::Pending);
        let sending = spawn(move || (sender.send(7), sender));
        let receiving = spawn(move || heir.recv());
        drop(future);
        assert_eq!(receiving.join().unwrap(), Ok(7));
        assert_eq!(sending.join().unwrap().0, Ok(()));
    });
}

#[test]
fn the_mutex_excludes_and_hands_over_to_a_neglected_waiter() {
    model(3, || {
        let mutex = mutex();
        let shared = Arc::clone(&mutex);
        let other = spawn(move || shared.lock().bump());
        (0..3).for_each(|_| mutex.lock().bump());
        other.join().unwrap();
        assert_eq!(mutex.lock().0.get(), 4);
    });
}

#[test]
fn a_mutex_waiter_that_times_out_strands_nobody() {
    for fair in [false, true] {
        model(3, move || {
            let mutex = mutex();
            let guard = mutex.lock();
            let (hasty, patient) = (Arc::clone(&mutex), Arc::clone(&mutex));
            let hasty = spawn(move || hasty.try_lock_for(SOON).map(|data| data.bump()).is_some());
            let patient = spawn(move || patient.lock().bump());
            guard.bump();
            if fair {
                MutexGuard::unlock_fair(guard)
            } else {
                drop(guard)
            }
            let got_in = hasty.join().unwrap();
            patient.join().unwrap();
            assert_eq!(mutex.try_lock().unwrap().0.get(), 2 + u8::from(got_in));
        });
    }
}

#[test]
fn a_writer_excludes_readers_and_may_give_up() {
    for timed in [false, true] {
        model(3, move || {
            let lock = Arc::new(RwLock::<_, Hasty>::from_raw(RawRwLock::new(), Data::new()));
            let shared = Arc::clone(&lock);
            let writer = spawn(move || {
                let guard = if timed {
                    shared.try_write_for(SOON)
                } else {
                    Some(shared.write())
                };
                guard.map(|data| data.bump()).is_some()
            });
            let seen = [(); 2].map(|()| lock.read().0.get());
            assert!(seen[0] <= seen[1]);
            let wrote = writer.join().unwrap();
            assert_eq!(lock.try_write().unwrap().0.get(), u8::from(wrote));
        });
    }
}

#[test]
fn a_notification_is_not_lost() {
    model(3, || {
        let shared = (mutex(), Arc::new(Condvar::new()));
        let (mutex, condvar) = shared.clone();
        let other = spawn(move || {
            shared.0.lock().bump();
            shared.1.notify_one();
        });
        condvar.wait_while(&mut mutex.lock(), |data| data.0.get() == 0);
        other.join().unwrap();
    });
}

#[test]
fn a_wait_group_publishes_every_members_work() {
    model(3, || {
        let group = WaitGroup::<Hasty>::new();
        let members = [(); 2].map(|()| {
            let data = Arc::new(Data::new());
            let (membership, shared) = (group.enter(), Arc::clone(&data));
            let member = spawn(move || {
                shared.bump();
                drop(membership);
            });
            (data, member)
        });
        group.wait();
        assert!(members.iter().all(|(data, _)| data.0.get() == 1));
        members
            .into_iter()
            .for_each(|(_, member)| member.join().unwrap());
    });
}

/// `Threads`, with a seat for each.
struct Seated;

// SAFETY: it is `Threads`, and no two threads share a seat.
unsafe impl Park for Seated {
    type Waker = ThreadWaker;

    fn waker() -> ThreadWaker {
        Threads::waker()
    }

    unsafe fn park(reason: Reason) {
        // SAFETY: the caller's promise.
        unsafe { Threads::park(reason) }
    }

    unsafe fn park_until(reason: Reason, deadline: Option<Instant>, claim: &Claim) {
        // SAFETY: the caller's promise.
        unsafe { Hasty::park_until(reason, deadline, claim) }
    }

    unsafe fn wake(waker: ThreadWaker) {
        // SAFETY: the caller's promise.
        unsafe { Threads::wake(waker) }
    }

    fn seat() -> Option<&'static Seat> {
        loom::thread_local!(static SEAT: &'static Seat = Box::leak(Box::default()));
        Some(SEAT.with(|seat| *seat))
    }
}

#[test]
fn a_channel_changes_its_favourite_and_loses_nothing() {
    gmp_bias::enable();
    model(3, || {
        let (sender, receiver) = chan::bounded::<u8, Seated>(1);
        let other = spawn(move || (1..=2).for_each(|value| sender.send(value).unwrap()));
        assert!(receiver.iter().eq([1, 2]));
        other.join().unwrap();
    });
}
