//! An executor for plain closures on one P. The monitor hands the P on whenever a closure blocks,
//! so twenty sleeps of 50 ms overlap.

use gmp_proc::{Entry, Host, Limits, Sched, Worker};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

struct Closures;

type Job = Box<dyn FnOnce(&Worker<Closures>) + Send>;

fn job(f: impl FnOnce(&Worker<Closures>) + Send + 'static) -> Box<Job> {
    Box::new(Box::new(f))
}

impl Host for Closures {
    type Task = Box<Job>;
    type PerProc = ();
    type PerThread = ();
    type Local = ();

    fn run(entry: &mut Entry<'_, Self>, task: Box<Job>) {
        entry.outside(task);
    }
}

fn main() {
    let sched = Sched::new(
        Closures,
        Limits {
            procs: 1,
            max_threads: 100,
        },
    );
    thread::scope(|scope| {
        scope.spawn(|| sched.monitor());
        let (start, (tx, rx)) = (Instant::now(), mpsc::channel());
        sched.submit(job(move |worker| {
            let mut entry = worker.enter().expect("a job runs outside the scheduler");
            for tx in vec![tx; 20] {
                entry.spawn(job(move |_| {
                    thread::sleep(Duration::from_millis(50));
                    tx.send(()).expect("main listens");
                }));
            }
        }));
        let done = rx.iter().count();
        println!(
            "{done} sleeps took {:?} and {} hand-offs",
            start.elapsed(),
            sched.stats().handoffs
        );
        sched.stop(|_| ());
    });
}
