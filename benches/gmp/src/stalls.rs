//! How long a goroutine is kept waiting by others that compute or block.

use std::io::Read;
use std::time::Instant;

use bench_common::Job;
use bench_common::hog::Watch;
use bench_common::probe::Events;
use bench_common::shape::{HOG_NAP, LOAD_MICROS, LOAD_PERIOD, LOAD_TASKS};
use bench_common::work::{block_thread, churn, seed};

use crate::results;

pub fn hog(job: &mut Job) -> u64 {
    let mut watch = Watch::start(job, |hogs| drop(gmp::go(|| hogs.spin())));
    while watch.lap() {
        gmp::sleep(HOG_NAP);
    }
    watch.report(job)
}

pub fn block(count: u64) -> u64 {
    results(count, |_| block_thread().into()).sum()
}

pub fn wake(job: &mut Job) -> u64 {
    let batch = LOAD_TASKS * job.busy_cores();
    gmp::go(move || {
        let start = Instant::now();
        for period in 0.. {
            gmp::time::sleep_until(start + LOAD_PERIOD * period);
            for task in 0..batch {
                gmp::go(move || churn(seed(task), LOAD_MICROS));
            }
        }
    });
    let (mut events, timer) = Events::start(job.size);
    let mut timer = gmp::io::Polled::new(timer).unwrap();
    let mut read = [0; 8];
    while events.pending() {
        timer.read_exact(&mut read).unwrap();
        events.arrived(read);
    }
    events.report(job)
}
