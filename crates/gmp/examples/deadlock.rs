//! Two transfers take the same two locks in opposite orders. gmp prints where each goroutine waits,
//! and exits with status 2.

use gmp::sync::{Mutex, WaitGroup};

fn transfer(from: &Mutex<i64>, to: &Mutex<i64>, both_started: &WaitGroup) {
    let mut from = from.lock();
    // This only makes the unlucky order certain.
    both_started.done();
    both_started.wait();
    let mut to = to.lock();
    *from -= 10;
    *to += 10;
}

fn main() {
    let (alice, bob) = (Mutex::new(100), Mutex::new(100));
    let both_started = WaitGroup::new();
    both_started.add(2);
    gmp::run(|| {
        gmp::scope(|s| {
            s.go(|| transfer(&alice, &bob, &both_started));
            s.go(|| transfer(&bob, &alice, &both_started));
        });
    });
}
