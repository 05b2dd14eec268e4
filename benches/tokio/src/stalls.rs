//! How long a task is kept waiting by others that compute or block.

use std::io::Read;

use bench_common::Job;
use bench_common::hog::Watch;
use bench_common::probe::Events;
use bench_common::shape::{HOG_NAP, LOAD_MICROS, LOAD_PERIOD, LOAD_TASKS};
use bench_common::work::{block_thread, churn, seed};
use tokio::io::{Interest, unix::AsyncFd};
use tokio::time;

use crate::sum_of;

pub async fn hog(job: &mut Job) -> u64 {
    let mut watch = Watch::start(job, |hogs| drop(tokio::spawn(async { hogs.spin() })));
    while watch.lap() {
        time::sleep(HOG_NAP).await;
    }
    watch.report(job)
}

pub async fn block(count: u64) -> u64 {
    sum_of(count, |_| async { block_thread().into() }).await
}

pub async fn wake(job: &mut Job) -> u64 {
    let batch = LOAD_TASKS * job.busy_cores();
    tokio::spawn(async move {
        let mut period = time::interval(LOAD_PERIOD);
        loop {
            period.tick().await;
            for task in 0..batch {
                tokio::spawn(async move { churn(seed(task), LOAD_MICROS) });
            }
        }
    });
    let (mut events, timer) = Events::start(job.size);
    // SAFETY: a `File` keeps its one descriptor open for as long as it lives.
    let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }.unwrap();
    let mut read = [0; 8];
    while events.pending() {
        let next = timer.async_io(Interest::READABLE, |mut file| file.read_exact(&mut read));
        next.await.unwrap();
        events.arrived(read);
    }
    events.report(job)
}
