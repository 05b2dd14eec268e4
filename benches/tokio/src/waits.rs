//! Waiting on locks, on timers and in crowds.

use std::time::Instant;

use bench_common::Job;
use bench_common::probe::footprint;
use bench_common::shape::{LOCKERS, NAP, NAPS, WRITE_EVERY};
use bench_common::work::{Mark, Table, share};
use tokio::sync::{Mutex, RwLock, watch};

use crate::latch::Latch;
use crate::sum_of;

pub async fn mutex(each: u64) -> u64 {
    let (counter, finished) = (share(Mutex::new(0)), Latch::new(LOCKERS));
    for _ in 0..LOCKERS {
        tokio::spawn(async move {
            for _ in 0..each {
                *counter.lock().await += 1;
            }
            finished.done();
        });
    }
    finished.wait().await;
    *counter.lock().await
}

pub async fn rwlock(each: u64) -> u64 {
    let table = share(RwLock::new(Table::default()));
    let whole_reads = sum_of(LOCKERS, |_| async move {
        let mut whole = 0;
        for access in 1..=each {
            if access % WRITE_EVERY == 0 {
                table.write().await.update();
            } else {
                whole += u64::from(table.read().await.is_whole());
            }
        }
        whole
    });
    whole_reads.await + table.read().await.updates()
}

pub async fn sleep(count: u64) -> u64 {
    let (marks, finished) = (Mark::many(count), Latch::new(count));
    for mark in marks {
        tokio::spawn(async move {
            let start = Instant::now();
            for _ in 0..NAPS {
                tokio::time::sleep(NAP).await;
            }
            mark.set(start.elapsed() >= NAP * NAPS);
            finished.done();
        });
    }
    finished.wait().await;
    Mark::count(marks)
}

pub async fn park(count: u64, while_parked: impl FnOnce()) -> u64 {
    let (marks, started, finished) = (Mark::many(count), Latch::new(count), Latch::new(count));
    let (release, gate) = watch::channel(());
    for mark in marks {
        let mut gate = gate.clone();
        tokio::spawn(async move {
            started.done();
            mark.set(gate.changed().await.is_err());
            finished.done();
        });
    }
    started.wait().await;
    while_parked();
    let early = Mark::count(marks);
    drop(release);
    finished.wait().await;
    Mark::count(marks) - early
}

pub async fn park_warm(job: &mut Job) -> u64 {
    park(job.size, || ()).await;
    job.start();
    park(job.size, || ()).await
}

pub async fn memory(job: &mut Job) -> u64 {
    let (count, before) = (job.size, footprint());
    park(count, || {
        job.record("bytes", (footprint() - before) / count as f64)
    })
    .await
}
