//! Passing values between coroutines. may's channels are unbounded, so a semaphore limits those
//! whose senders could run ahead.

use bench_common::shape::{MPMC_CAPACITY, SENDERS, STAGE_MICROS, STAGES};
use bench_common::work::{churn, seed, share};
use may::sync::{Semphore, mpmc, spsc};

use crate::{go, sum_of};

/// Starts a coroutine that sends `values` through a channel of capacity 1.
fn source(
    values: impl Iterator<Item = u64> + Send + 'static,
) -> Box<dyn Iterator<Item = u64> + Send> {
    let ((tx, rx), room) = (spsc::channel(), share(Semphore::new(1)));
    go(move || {
        values
            .inspect(|_| room.wait())
            .try_for_each(|value| tx.send(value))
            .is_ok()
    });
    Box::new(rx.into_iter().inspect(|_| room.post()))
}

pub fn ring(members: u64, laps: u64) -> u64 {
    let (first, mut last) = spsc::channel();
    for _ in 1..members {
        let (tx, rx) = spsc::channel();
        let input = std::mem::replace(&mut last, rx);
        go(move || input.iter().for_each(|token| tx.send(token + 1).unwrap()));
    }
    (0..laps).fold(0, |token, _| {
        first.send(token + 1).unwrap();
        last.recv().unwrap()
    })
}

pub fn mpmc(each: u64) -> u64 {
    let ((tx, rx), room) = (mpmc::channel(), share(Semphore::new(MPMC_CAPACITY)));
    for tx in vec![tx; SENDERS as usize] {
        go(move || {
            for value in 0..each {
                room.wait();
                tx.send(value).unwrap();
            }
        });
    }
    sum_of(SENDERS, move || {
        rx.iter().take(each as usize).inspect(|_| room.post()).sum()
    })
}

pub fn sieve(primes: u64) -> u64 {
    let mut candidates = source(2..);
    let mut prime = 0;
    for _ in 0..primes {
        prime = candidates.next().unwrap();
        candidates = source(candidates.filter(move |n| n % prime != 0));
    }
    prime
}

pub fn stages(values: u64) -> u64 {
    let mut output = source((0..values).map(seed));
    for _ in 0..STAGES {
        output = source(output.map(|value| churn(value, STAGE_MICROS)));
    }
    output.fold(0, |answer, value| answer ^ value)
}
