//! A fixed pool of workers that stops at the first answer, or at a deadline.

use gmp::chan::{self, Receiver, Sender};
use gmp::context::Context;
use gmp::select;
use std::time::Duration;

const WORKERS: usize = 4;

/// Stands for a slow request. Like a real one, it gives up when its context ends.
fn search(context: &Context, shelf: u32) -> Option<String> {
    select! {
        recv(context.done()) -> _ => None,
        default(Duration::from_millis(5)) => (shelf == 42).then(|| format!("shelf {shelf}")),
    }
}

fn hand_out(context: &Context, jobs: Sender<u32>) {
    for shelf in 0.. {
        select! {
            send(jobs, shelf) -> sent => if sent.is_err() { return },
            recv(context.done()) -> _ => return,
        }
    }
}

/// Ends when the jobs do, and says how many it took.
fn work(context: &Context, jobs: Receiver<u32>, answers: Sender<String>) -> usize {
    let mut taken = 0;
    for shelf in jobs {
        taken += 1;
        if let Some(answer) = search(context, shelf) {
            // Only the first answer is wanted, and there is room for it.
            let _ = answers.try_send(answer);
        }
    }
    taken
}

fn main() {
    gmp::run(|| {
        let (context, cancel) = Context::background().with_timeout(Duration::from_secs(30));
        let (jobs, queue) = chan::bounded(0);
        let (answers, inbox) = chan::bounded(1);

        gmp::scope(|scope| {
            let context = &context;
            scope.go(move || hand_out(context, jobs));
            let workers: Vec<_> = (vec![(queue, answers); WORKERS].into_iter())
                .map(|(queue, answers)| scope.go(move || work(context, queue, answers)))
                .collect();

            // At the deadline the workers end, and that disconnects the channel.
            match inbox.recv() {
                Ok(answer) => println!("found it on {answer}"),
                Err(_) => println!("gave up: {:?}", context.err()),
            }
            cancel.cancel();
            for (id, worker) in workers.into_iter().enumerate() {
                println!("worker {id} took {} jobs", worker.join().unwrap());
            }
        });
    });
}
