//! Starting, joining and switching goroutines.

use std::ops::{BitXor, Range};

use bench_common::shape::{
    CALL_MICROS, CALL_TIMEOUT, CALLERS, CALLS, CPU_MICROS, LEAF_MICROS, YIELDERS,
};
use bench_common::work::{children, churn, repeat, seed};
use gmp::chan;

use crate::{crowd, joined, results};

pub fn spawn(count: u64) -> u64 {
    crowd(count, || true, |_| ())
}

pub fn spawn_join(count: u64) -> u64 {
    (0..count).map(|i| gmp::go(move || i).join().unwrap()).sum()
}

pub fn skynet(leaves: Range<u64>) -> u64 {
    if leaves.end - leaves.start == 1 {
        return leaves.start;
    }
    joined(
        children(leaves)
            .map(|part| gmp::go(move || skynet(part)))
            .collect(),
    )
    .sum()
}

pub fn yields(each: u64) -> u64 {
    results(YIELDERS, move |_| repeat(each, gmp::yield_now)).sum()
}

pub fn fanout(requests: u64) -> u64 {
    let caller = move |id: u64| {
        let mut answer = 0;
        for request in id * requests..(id + 1) * requests {
            let replies: [_; CALLS as usize] = std::array::from_fn(|call| {
                let (tx, rx) = chan::bounded(1);
                let input = seed(request * CALLS + call as u64);
                gmp::go(move || tx.send(churn(input, CALL_MICROS)).unwrap());
                rx
            });
            for reply in replies {
                answer ^= reply.recv_timeout(CALL_TIMEOUT).unwrap();
            }
        }
        answer
    };
    results(CALLERS, caller).fold(0, u64::bitxor)
}

pub fn forkjoin(first: u64, count: u64) -> u64 {
    if count == 1 {
        return churn(seed(first), LEAF_MICROS);
    }
    let half = count / 2;
    let right = gmp::go(move || forkjoin(first + half, count - half));
    forkjoin(first, half) ^ right.join().unwrap()
}

pub fn cpu(count: u64) -> u64 {
    results(count, |piece| churn(seed(piece), CPU_MICROS)).fold(0, u64::bitxor)
}
