//! Every way to send and to receive, on two channels at once.

use crate::actor::{Actor, Part};
use crate::ledger::Value;
use gmp::Runtime;
use gmp::chan::{self, Receiver, Select, Sender};
use std::pin::pin;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

/// Each value that a send accepted arrives once, or is still in the buffer at the end.
pub(super) fn traffic(actor: &mut Actor, other: &Runtime) {
    let mut channel = || match actor.rng.u8(..4) {
        0 => chan::unbounded(),
        1 => chan::bounded(0),
        _ => chan::bounded(actor.rng.usize(1..9)),
    };
    let ((a, from_a), (b, from_b)) = (channel(), channel());
    let (senders, receivers) = ([a, b], [from_a, from_b]);
    let (sent, received) = (&Mutex::new(Vec::new()), &Mutex::new(Vec::new()));
    let mut parts: Vec<Part<'_>> = Vec::new();
    for _ in 0..actor.rng.usize(1..8) {
        let senders = senders.clone();
        parts.push(Box::new(move |actor| {
            let count = actor.rng.usize(..200);
            let ids: Vec<_> = (0..count).filter_map(|_| send(actor, &senders)).collect();
            sent.lock().unwrap().extend(ids);
        }));
    }
    // The last consumer to go closes the channels, since `receivers` keeps them connected.
    let closer = std::sync::Arc::new(Closer(receivers.clone()));
    for _ in 0..actor.rng.usize(1..8) {
        let closer = closer.clone();
        parts.push(Box::new(move |actor| {
            let ids = consume(actor, &closer.0);
            received.lock().unwrap().extend(ids);
        }));
    }
    drop((senders, closer));
    actor.rng.shuffle(&mut parts);
    actor.ensemble(other, parts);

    let (mut sent, mut received) = (sent.lock().unwrap(), received.lock().unwrap());
    received.extend(
        receivers
            .iter()
            .flat_map(Receiver::try_iter)
            .map(|it| it.id()),
    );
    sent.sort_unstable();
    received.sort_unstable();
    assert_eq!(*sent, *received);
}

struct Closer([Receiver<Value>; 2]);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.iter().for_each(|receiver| _ = receiver.close());
    }
}

/// Polls `future` once, and cancels it a little later if it is not ready.
fn try_briefly<F: Future>(actor: &mut Actor, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    if let Poll::Ready(output) = future
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()))
    {
        return Some(output);
    }
    actor.fidget();
    None
}

/// Offers a new value, and returns its id if a channel took it.
fn send(actor: &mut Actor, senders: &[Sender<Value>; 2]) -> Option<usize> {
    actor.fidget();
    let (value, sender) = (Value::new(), &senders[actor.rng.usize(..2)]);
    let id = value.id();
    let accepted = match actor.rng.u8(..8) {
        0 => sender.try_send(value).is_ok(),
        1 => sender.send_timeout(value, actor.moment()).is_ok(),
        2 => gmp::block_on(sender.send_async(value)).is_ok(),
        3 => gmp::select! {
            send(senders[0], value) -> sent => sent.is_ok(),
            send(senders[1], { actor.fidget(); value }) -> sent => sent.is_ok(),
        },
        4 => gmp::select! {
            send(sender, value) -> sent => sent.is_ok(),
            default(actor.moment()) => false,
        },
        _ => sender.send(value).is_ok(),
    };
    accepted.then_some(id)
}

/// Receives until both channels have ended, or now and then stops early.
fn consume(actor: &mut Actor, receivers: &[Receiver<Value>; 2]) -> Vec<usize> {
    let (mut open, mut ids) = (Vec::from_iter(receivers), Vec::new());
    while !open.is_empty() && actor.rng.u32(..2000) != 0 {
        actor.fidget();
        let one = open[actor.rng.usize(..open.len())];
        // To wait for ever on one channel while the other fills would be a deadlock.
        let value = match actor.rng.u8(..8) {
            0 => one.try_recv().ok(),
            1 => one.recv_timeout(actor.moment()).ok(),
            2 => try_briefly(actor, one.recv_async()).and_then(Result::ok),
            3 => gmp::select! {
                recv(receivers[0]) -> value => value.ok(),
                recv(receivers[1]) -> value => value.ok(),
                recv(gmp::time::after(actor.moment())) -> _ => None,
            },
            4 if open.len() == 1 => gmp::block_on(one.recv_async()).ok(),
            5 if open.len() == 1 => one.recv().ok(),
            _ => {
                let mut select = Select::new();
                open.iter().for_each(|&receiver| _ = select.recv(receiver));
                let chosen = select.select();
                let index = chosen.index();
                let value = chosen.recv(open[index]);
                value.inspect_err(|_| _ = open.remove(index)).ok()
            }
        };
        ids.extend(value.as_ref().map(Value::id));
    }
    ids
}
