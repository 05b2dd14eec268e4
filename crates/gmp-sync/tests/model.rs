//! Random channel programs against a queue, counting drops.
#![cfg(not(loom))]

use gmp_sync::chan::{self, Receiver, RecvFuture, Select, SendFuture, Sender};
use gmp_sync::chan::{TryRecvError, TrySendError};
use gmp_sync::{Threads, select_biased};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// Records its drop at its number.
struct Value<'a>(usize, &'a RefCell<Vec<u8>>);

impl Drop for Value<'_> {
    fn drop(&mut self) {
        self.1.borrow_mut()[self.0] += 1;
    }
}

#[derive(Clone, Copy, Debug)]
enum Via {
    Method,
    Macro,
    Set,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Send(Via),
    Recv(Via),
    /// Starts a send that waits if it must.
    SendAsync,
    CancelSend(usize),
    /// Starts a receive and drops it unless it completes.
    RecvAsync,
    /// Wins a send arm, and leaves before the value is made.
    AbandonArm,
    Close,
}

fn step() -> impl Strategy<Value = Step> {
    let via = || prop_oneof![Just(Via::Method), Just(Via::Macro), Just(Via::Set)];
    prop_oneof![
        20 => via().prop_map(Step::Send),
        20 => via().prop_map(Step::Recv),
        12 => Just(Step::SendAsync),
        4 => any::<usize>().prop_map(Step::CancelSend),
        6 => Just(Step::RecvAsync),
        4 => Just(Step::AbandonArm),
        1 => Just(Step::Close),
    ]
}

#[derive(Default)]
struct Model {
    capacity: usize,
    buffer: VecDeque<usize>,
    waiting: VecDeque<usize>,
    closed: bool,
}

impl Model {
    fn send(&mut self, id: usize) -> Result<(), TrySendError<()>> {
        if self.closed {
            return Err(TrySendError::Disconnected(()));
        }
        if self.buffer.len() == self.capacity {
            return Err(TrySendError::Full(()));
        }
        self.buffer.push_back(id);
        Ok(())
    }

    fn recv(&mut self) -> Result<usize, TryRecvError> {
        if self.closed {
            return self.buffer.pop_front().ok_or(TryRecvError::Disconnected);
        }
        self.buffer.extend(self.waiting.pop_front());
        self.buffer.pop_front().ok_or(TryRecvError::Empty)
    }
}

fn poll<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

fn send<T>(via: Via, sender: &Sender<T>, value: T) -> Result<(), TrySendError<T>> {
    match via {
        Via::Method => sender.try_send(value),
        Via::Macro => select_biased! {
            recv(chan::never::<(), _>()) -> _ => unreachable!(),
            send(sender, value) -> sent => Ok(sent?),
            default => Err(TrySendError::Full(value)),
        },
        Via::Set => {
            let mut set = Select::new();
            set.send(sender);
            match set.try_select() {
                Ok(operation) => Ok(operation.send(sender, value)?),
                Err(_) => Err(TrySendError::Full(value)),
            }
        }
    }
}

fn recv<T>(via: Via, receiver: &Receiver<T>) -> Result<T, TryRecvError> {
    match via {
        Via::Method => receiver.try_recv(),
        Via::Macro => select_biased! {
            recv(receiver) -> got => Ok(got?),
            recv(receiver) -> _ => unreachable!(),
            default => Err(TryRecvError::Empty),
        },
        Via::Set => {
            let mut set = Select::new();
            set.recv(receiver);
            let ready = set.try_ready().is_ok();
            let operation = set.try_select();
            assert_eq!(ready, operation.is_ok());
            Ok(operation.map_err(|_| TryRecvError::Empty)?.recv(receiver)?)
        }
    }
}

#[allow(
    unreachable_code,
    clippy::diverging_sub_expression,
    reason = "the value's expression leaves on purpose"
)]
fn abandon_arm<T>(sender: &Sender<T>) {
    select_biased! {
        send(sender, return) -> _ => {}
        default => {}
    }
}

fn check(capacity: Option<usize>, steps: &[Step], sender_goes_first: bool) {
    let drops = RefCell::new(Vec::new());
    let make = || {
        drops.borrow_mut().push(0);
        Value(drops.borrow().len() - 1, &drops)
    };
    let (sender, receiver) = capacity.map_or_else(chan::unbounded::<_, Threads>, chan::bounded);
    let mut model = Model {
        capacity: capacity.unwrap_or(usize::MAX),
        ..Model::default()
    };
    let mut pending: Vec<(usize, SendFuture<'_, Value<'_>>)> = Vec::new();

    for &step in steps {
        match step {
            Step::Send(via) => {
                let value = make();
                let expected = model.send(value.0);
                let sent = send(via, &sender, value);
                assert_eq!(
                    sent.map_err(|e| e.is_full()),
                    expected.map_err(|e| e.is_full())
                );
            }
            Step::Recv(via) => assert_eq!(recv(via, &receiver).map(|value| value.0), model.recv()),
            Step::SendAsync => {
                let value = make();
                let id = value.0;
                let mut future = sender.send_async(value);
                match (poll(&mut future), model.send(id)) {
                    (Poll::Pending, Err(TrySendError::Full(()))) => {
                        model.waiting.push_back(id);
                        pending.push((id, future));
                    }
                    (Poll::Ready(Ok(())), Ok(())) => {}
                    (Poll::Ready(Err(_)), Err(TrySendError::Disconnected(()))) => {}
                    (_, expected) => panic!("`send_async` should have given {expected:?}"),
                }
            }
            Step::CancelSend(_) if pending.is_empty() => {}
            Step::CancelSend(pick) => {
                let (id, future) = pending.remove(pick % pending.len());
                let unsent = model.waiting.iter().position(|&waiting| waiting == id);
                let expected = unsent.and_then(|at| model.waiting.remove(at));
                assert_eq!(future.cancel().map(|value| value.0), expected);
            }
            Step::RecvAsync => {
                let mut future: RecvFuture<'_, _> = receiver.recv_async();
                let got = match poll(&mut future) {
                    Poll::Ready(got) => got.map(|value| value.0).map_err(Into::into),
                    Poll::Pending => Err(TryRecvError::Empty),
                };
                assert_eq!(got, model.recv());
            }
            Step::AbandonArm => abandon_arm(&sender),
            Step::Close => assert_eq!(sender.close(), !std::mem::replace(&mut model.closed, true)),
        }
        assert_eq!(receiver.len(), model.buffer.len());
        for (id, &count) in drops.borrow().iter().enumerate() {
            let held = model.buffer.contains(&id) || model.waiting.contains(&id);
            assert_eq!(count, u8::from(!held), "drops of value {id} after {step:?}");
        }
    }

    drop(pending);
    if sender_goes_first {
        drop(sender);
        assert!(receiver.into_iter().map(|value| value.0).eq(model.buffer));
    } else {
        drop(receiver);
    }
    assert!(drops.borrow().iter().all(|&count| count == 1));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_channel_behaves_as_a_queue_and_drops_each_value_once(
        capacity in proptest::option::weighted(0.85, 0..4usize),
        steps in proptest::collection::vec(step(), 0..80),
        sender_goes_first: bool,
    ) {
        check(capacity, &steps, sender_goes_first);
    }
}
