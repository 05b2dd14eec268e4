//! Passing values between goroutines.

use std::ops::BitXor;

use bench_common::shape::{
    LAPS, MPMC_CAPACITY, SELECT_CAPACITY, SENDERS, STAGE_MICROS, STAGES, STRINGS_CAPACITY,
};
use bench_common::work::{self, churn, seed};
use gmp::chan::{self, Receiver, Sender};

use crate::results;

/// Starts a goroutine that sends `values`, for as long as they are wanted.
fn source<T: Send + 'static>(
    capacity: usize,
    mut values: impl Iterator<Item = T> + Send + 'static,
) -> Receiver<T> {
    let (tx, rx) = chan::bounded(capacity);
    gmp::go(move || values.all(|value| tx.send(value).is_ok()));
    rx
}

fn send_below(end: u64, tx: &Sender<u64>) {
    (0..end).for_each(|value| tx.send(value).unwrap());
}

pub fn pingpong(trips: u64) -> u64 {
    let (ping, pinged) = chan::bounded(0);
    let pong = source(0, pinged.into_iter().map(|ball| ball + 1));
    (0..trips).fold(0, |ball, _| {
        ping.send(ball).unwrap();
        pong.recv().unwrap()
    })
}

pub fn ring(members: u64) -> u64 {
    let (first, mut last) = chan::bounded(0);
    for _ in 1..members {
        last = source(0, last.into_iter().map(|token| token + 1));
    }
    (0..LAPS).fold(0, |token, _| {
        first.send(token + 1).unwrap();
        last.recv().unwrap()
    })
}

pub fn mpmc(each: u64) -> u64 {
    let (tx, rx) = chan::bounded(MPMC_CAPACITY);
    for tx in vec![tx; SENDERS as usize] {
        gmp::go(move || send_below(each, &tx));
    }
    results(SENDERS, move |_| rx.iter().sum()).sum()
}

pub fn select(each: u64) -> u64 {
    // The senders stay alive here, so that no arm is ever ready for being disconnected.
    let channels = [(); SENDERS as usize].map(|()| chan::bounded(SELECT_CAPACITY));
    for (tx, _) in &channels {
        let tx = tx.clone();
        gmp::go(move || send_below(each, &tx));
    }
    let [(_, a), (_, b), (_, c), (_, d)] = &channels;
    let mut sum = 0;
    for _ in 0..SENDERS * each {
        sum += gmp::select! {
            recv(a) -> value => value.unwrap(),
            recv(b) -> value => value.unwrap(),
            recv(c) -> value => value.unwrap(),
            recv(d) -> value => value.unwrap(),
        };
    }
    sum
}

pub fn sieve(primes: u64) -> u64 {
    let mut candidates = source(0, 2u32..);
    let mut prime = 0;
    for _ in 0..primes {
        prime = candidates.recv().unwrap();
        candidates = source(0, candidates.into_iter().filter(move |n| n % prime != 0));
    }
    prime.into()
}

pub fn stages(values: u64) -> u64 {
    let mut output = source(1, (0..values).map(seed));
    for _ in 0..STAGES {
        output = source(
            1,
            output.into_iter().map(|value| churn(value, STAGE_MICROS)),
        );
    }
    output.iter().fold(0, u64::bitxor)
}

pub fn strings(count: u64) -> u64 {
    let lines = source(STRINGS_CAPACITY, (0..count).map(work::line));
    let shouted = source(
        STRINGS_CAPACITY,
        lines.into_iter().map(|line| work::shout(&line)),
    );
    let labelled = source(
        STRINGS_CAPACITY,
        shouted.into_iter().map(|line| work::label(&line)),
    );
    labelled.iter().map(|line| work::weigh(&line)).sum()
}

pub fn feed(each: u64) -> u64 {
    let (tx, rx) = chan::unbounded();
    for tx in vec![tx; SENDERS as usize] {
        std::thread::spawn(move || send_below(each, &tx));
    }
    rx.iter().sum()
}
