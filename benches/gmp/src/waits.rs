//! Waiting on locks, on timers and in crowds.

use bench_common::shape::{LOCKERS, WRITE_EVERY};
use bench_common::work::{Mark, Table, naps, repeat, share};
use gmp::chan;
use gmp::sync::{Mutex, RwLock};

use crate::{crowd, results, wait_group};

pub fn mutex(each: u64) -> u64 {
    let counter = share(Mutex::new(0));
    results(LOCKERS, move |_| repeat(each, || *counter.lock() += 1)).for_each(drop);
    *counter.lock()
}

pub fn rwlock(each: u64) -> u64 {
    let table = share(RwLock::new(Table::default()));
    let whole_reads = results(LOCKERS, move |_| {
        let mut whole = 0;
        for access in 1..=each {
            if access % WRITE_EVERY == 0 {
                table.write().update();
            } else {
                whole += u64::from(table.read().is_whole());
            }
        }
        whole
    });
    whole_reads.sum::<u64>() + table.read().updates()
}

pub fn sleep(count: u64) -> u64 {
    crowd(count, || naps(gmp::sleep), |_| ())
}

pub fn park(count: u64, while_parked: &mut dyn FnMut()) -> u64 {
    let (release, gate) = chan::bounded::<()>(0);
    let (started, gate) = (wait_group(count), share(gate));
    let waiter = move || {
        started.done();
        gate.recv().is_err()
    };
    crowd(count, waiter, |marks| {
        started.wait();
        while_parked();
        assert_eq!(Mark::count(marks), 0, "goroutines woke early");
        drop(release);
    })
}
