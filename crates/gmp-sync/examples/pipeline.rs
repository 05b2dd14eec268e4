//! A pipeline on plain threads: one producer, three workers and a consumer that stops them early.

use gmp_sync::chan::{Receiver, Sender, bounded};
use gmp_sync::context::Context;
use gmp_sync::select;
use std::thread;

/// Sends `values` until they run out or the context ends.
fn feed(context: &Context, values: impl IntoIterator<Item = u64>, output: Sender<u64>) {
    for value in values {
        select! {
            send(output, value) -> sent => if sent.is_err() { return },
            recv(context.done()) -> _ => return,
        }
    }
}

fn collatz_steps(start: u64) -> u64 {
    let next = |&n: &u64| (n > 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
    std::iter::successors(Some(start), next).count() as u64 - 1
}

fn main() {
    let (context, cancel) = Context::background().with_cancel();
    let (numbers, inbox) = bounded(16);
    let (found, results): (_, Receiver<u64>) = bounded(0);

    thread::scope(|scope| {
        let context = &context;
        scope.spawn(move || feed(context, 1.., numbers));
        for _ in 0..3 {
            let slow = inbox.iter().filter(|&number| collatz_steps(number) > 200);
            let found = found.clone();
            scope.spawn(move || feed(context, slow, found));
        }
        for number in results.iter().take(5) {
            println!("{number} takes {} steps", collatz_steps(number));
        }
        cancel.cancel();
    });
}
