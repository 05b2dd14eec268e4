//! Starting, joining and switching tasks.

use std::ops::Range;

use bench_common::shape::{CALL_MICROS, CALL_TIMEOUT, CALLERS, CALLS, LEAF_MICROS, YIELDERS};
use bench_common::work::{Mark, children, churn, seed};

use crate::latch::Latch;
use crate::{sum_of, total};

pub async fn spawn(count: u64) -> u64 {
    let (marks, finished) = (Mark::many(count), Latch::new(count));
    for mark in marks {
        tokio::spawn(async move {
            mark.set(true);
            finished.done();
        });
    }
    finished.wait().await;
    Mark::count(marks)
}

pub async fn spawn_join(count: u64) -> u64 {
    let mut sum = 0;
    for i in 0..count {
        sum += tokio::spawn(async move { i }).await.unwrap();
    }
    sum
}

#[expect(
    clippy::manual_async_fn,
    reason = "a recursive future must declare that it is Send"
)]
pub fn skynet(leaves: Range<u64>) -> impl Future<Output = u64> + Send {
    async move {
        if leaves.end - leaves.start == 1 {
            return leaves.start;
        }
        total(
            children(leaves)
                .map(|part| tokio::spawn(skynet(part)))
                .collect(),
        )
        .await
    }
}

pub async fn yields(each: u64) -> u64 {
    sum_of(YIELDERS, |_| async move {
        let mut resumed = 0;
        for _ in 0..each {
            tokio::task::yield_now().await;
            resumed += 1;
        }
        resumed
    })
    .await
}

pub async fn fanout(requests: u64) -> u64 {
    let caller = |id: u64| async move {
        let mut answer = 0;
        for request in id * requests..(id + 1) * requests {
            let calls: [_; CALLS as usize] = std::array::from_fn(|call| {
                let input = seed(request * CALLS + call as u64);
                tokio::spawn(async move { churn(input, CALL_MICROS) })
            });
            for call in calls {
                answer ^= tokio::time::timeout(CALL_TIMEOUT, call)
                    .await
                    .unwrap()
                    .unwrap();
            }
        }
        answer
    };
    let mut answer = 0;
    for caller in Vec::from_iter((0..CALLERS).map(caller).map(tokio::spawn)) {
        answer ^= caller.await.unwrap();
    }
    answer
}

/// The half that the task keeps is a loop, since recursion in place would need a box each time.
#[expect(
    clippy::manual_async_fn,
    reason = "a recursive future must declare that it is Send"
)]
pub fn forkjoin(first: u64, mut count: u64) -> impl Future<Output = u64> + Send {
    async move {
        let mut forks = Vec::new();
        while count > 1 {
            let half = count / 2;
            forks.push(tokio::spawn(forkjoin(first + half, count - half)));
            count = half;
        }
        let mut answer = churn(seed(first), LEAF_MICROS);
        while let Some(fork) = forks.pop() {
            answer ^= fork.await.unwrap();
        }
        answer
    }
}
