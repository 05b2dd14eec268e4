//! The concurrent prime sieve: one goroutine per prime strikes out its multiples.
//!
//! `cargo run --example sieve -- 100` prints the first hundred primes.

use gmp::chan::{self, Receiver};
use std::process::ExitCode;

/// Sends `values` from a new goroutine, which ends when nobody listens any more.
fn stream(mut values: impl Iterator<Item = u64> + Send + 'static) -> Receiver<u64> {
    let (sender, receiver) = chan::bounded(0);
    gmp::go(move || values.try_for_each(|value| sender.send(value)));
    receiver
}

fn main() -> ExitCode {
    let Ok(count) = std::env::args()
        .nth(1)
        .map_or(Ok(25), |count| count.parse::<usize>())
    else {
        eprintln!("usage: sieve [HOW_MANY_PRIMES]");
        return ExitCode::FAILURE;
    };
    gmp::run(|| {
        let mut candidates = stream(2..);
        for _ in 0..count {
            let prime = candidates.recv().expect("the numbers never end");
            println!("{prime}");
            candidates = stream(
                candidates
                    .into_iter()
                    .filter(move |number| number % prime != 0),
            );
        }
    });
    ExitCode::SUCCESS
}
