//! A one-value channel with a timeout, written against `Park`.

use gmp_park::{Claim, Park, Reason, Threads};
use std::thread;
use std::time::{Duration, Instant};

/// Waits up to `patience` for a number that another thread takes `delay` to find.
fn ask<P: Park>(delay: Duration, patience: Duration) -> Option<usize> {
    let claim = Claim::new();
    let waker = P::waker();
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(delay);
            if claim.bid(42) {
                // SAFETY: winning the claim is the right to the one wake-up.
                unsafe { P::wake(waker) };
            }
        });
        // SAFETY: only the claim's winner wakes us, and we have started no other wait.
        unsafe { P::park_until(Reason::ChanRecv, Some(Instant::now() + patience), &claim) };
    });
    claim.winner().filter(|&bid| bid != Claim::TIMED_OUT)
}

fn main() {
    let (short, long) = (Duration::from_millis(1), Duration::from_millis(200));
    println!("a quick answer: {:?}", ask::<Threads>(short, long));
    println!("a slow answer:  {:?}", ask::<Threads>(long, short));
}
