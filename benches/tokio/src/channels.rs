//! Passing values between tasks. tokio has no rendezvous channel, so capacity 1 stands in.

use bench_common::shape::{
    LAPS, MPMC_CAPACITY, SELECT_CAPACITY, SENDERS, STAGE_MICROS, STAGES, STRINGS_CAPACITY,
};
use bench_common::work::{self, churn, seed};
use tokio::sync::mpsc::{self, Receiver};

use crate::sum_of;

/// Starts a task that sends `values`.
fn source<T: Send + 'static>(
    capacity: usize,
    values: impl Iterator<Item = T> + Send + 'static,
) -> Receiver<T> {
    let (tx, rx) = mpsc::channel(capacity);
    tokio::spawn(async move {
        for value in values {
            if tx.send(value).await.is_err() {
                break;
            }
        }
    });
    rx
}

/// Starts a task that passes on what `step` makes of each value.
fn stage<T: Send + 'static>(
    capacity: usize,
    mut input: Receiver<T>,
    step: impl Fn(T) -> Option<T> + Send + 'static,
) -> Receiver<T> {
    let (tx, rx) = mpsc::channel(capacity);
    tokio::spawn(async move {
        while let Some(value) = input.recv().await {
            if let Some(value) = step(value)
                && tx.send(value).await.is_err()
            {
                break;
            }
        }
    });
    rx
}

pub async fn pingpong(trips: u64) -> u64 {
    let (ping, pinged) = mpsc::channel(1);
    let mut pong = stage(1, pinged, |ball| Some(ball + 1));
    let mut ball = 0;
    for _ in 0..trips {
        ping.send(ball).await.unwrap();
        ball = pong.recv().await.unwrap();
    }
    ball
}

pub async fn ring(members: u64) -> u64 {
    let (first, mut last) = mpsc::channel(1);
    for _ in 1..members {
        last = stage(1, last, |token| Some(token + 1));
    }
    let mut token = 0;
    for _ in 0..LAPS {
        first.send(token + 1).await.unwrap();
        token = last.recv().await.unwrap();
    }
    token
}

/// tokio has no channel for many receivers. Of the two usual ones, flume is the faster on one
/// worker and async-channel on more, so each runs where it wins.
pub async fn mpmc(each: u64, workers: u64) -> u64 {
    macro_rules! over {
        ($library:ident, $send:ident, $recv:ident) => {{
            let (tx, rx) = $library::bounded(MPMC_CAPACITY);
            for tx in vec![tx; SENDERS as usize] {
                tokio::spawn(async move {
                    for value in 0..each {
                        tx.$send(value).await.unwrap();
                    }
                });
            }
            let receiver = |_| {
                let rx = rx.clone();
                async move {
                    let mut sum = 0;
                    while let Ok(value) = rx.$recv().await {
                        sum += value;
                    }
                    sum
                }
            };
            sum_of(SENDERS, receiver).await
        }};
    }
    match workers {
        1 => over!(flume, send_async, recv_async),
        _ => over!(async_channel, send, recv),
    }
}

pub async fn select(each: u64) -> u64 {
    let [mut a, mut b, mut c, mut d] =
        [(); SENDERS as usize].map(|()| source(SELECT_CAPACITY, 0..each));
    let mut sum = 0;
    for _ in 0..SENDERS * each {
        sum += tokio::select! {
            Some(value) = a.recv() => value,
            Some(value) = b.recv() => value,
            Some(value) = c.recv() => value,
            Some(value) = d.recv() => value,
        };
    }
    sum
}

pub async fn sieve(primes: u64) -> u64 {
    let mut candidates = source(1, 2u32..);
    let mut prime = 0;
    for _ in 0..primes {
        prime = candidates.recv().await.unwrap();
        candidates = stage(1, candidates, move |n| (n % prime != 0).then_some(n));
    }
    prime.into()
}

pub async fn stages(values: u64) -> u64 {
    let mut output = source(1, (0..values).map(seed));
    for _ in 0..STAGES {
        output = stage(1, output, |value| Some(churn(value, STAGE_MICROS)));
    }
    let mut answer = 0;
    while let Some(value) = output.recv().await {
        answer ^= value;
    }
    answer
}

pub async fn strings(count: u64) -> u64 {
    let lines = source(STRINGS_CAPACITY, (0..count).map(work::line));
    let shouted = stage(STRINGS_CAPACITY, lines, |line| Some(work::shout(&line)));
    let mut labelled = stage(STRINGS_CAPACITY, shouted, |line| Some(work::label(&line)));
    let mut weight = 0;
    while let Some(line) = labelled.recv().await {
        weight += work::weigh(&line);
    }
    weight
}

pub async fn feed(each: u64) -> u64 {
    let (tx, mut rx) = mpsc::unbounded_channel();
    for tx in vec![tx; SENDERS as usize] {
        std::thread::spawn(move || (0..each).for_each(|value| tx.send(value).unwrap()));
    }
    let mut sum = 0;
    while let Some(value) = rx.recv().await {
        sum += value;
    }
    sum
}
