//! Waiting on locks, on timers and in crowds.

use bench_common::shape::LOCKERS;
use bench_common::work::{naps, share};
use may::sync::{Mutex, SyncFlag};

use crate::{Latch, crowd};

pub fn mutex(each: u64) -> u64 {
    let counter = share(Mutex::new(0));
    let locker = move || {
        (0..each).for_each(|_| *counter.lock().unwrap() += 1);
        true
    };
    crowd(LOCKERS, locker, || ());
    *counter.lock().unwrap()
}

pub fn sleep(count: u64) -> u64 {
    crowd(count, || naps(may::coroutine::sleep), || ())
}

pub fn park(count: u64, while_parked: &mut dyn FnMut()) -> u64 {
    let (started, gate) = (Latch::new(count), share(SyncFlag::new()));
    let waiter = move || {
        started.done();
        gate.wait();
        gate.is_fired()
    };
    crowd(count, waiter, || {
        started.open.wait();
        while_parked();
        gate.fire();
    })
}
