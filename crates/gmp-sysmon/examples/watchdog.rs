//! Watches one worker thread, and reports the jobs that block it or hog it.

use gmp_sysmon::os::OsThread;
use gmp_sysmon::{Action, Backlog, Monitor, Sample, Watched};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

const LONG: Duration = Duration::from_millis(50);
const JOBS: [(&str, fn()); 3] = [
    ("sleeps", || thread::sleep(LONG)),
    ("spins", spin),
    ("returns", || ()),
];

fn spin() {
    let start = Instant::now();
    while start.elapsed() < LONG {}
}

struct Worker<'a> {
    start: Instant,
    thread: OsThread,
    job: &'a AtomicU32,
    verdicts: RefCell<BTreeMap<u32, Action>>,
}

impl Watched for Worker<'_> {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn backlog(&self) -> Backlog {
        Backlog::default()
    }

    fn procs(&self) -> usize {
        1
    }

    fn sample(&self, _: usize) -> Option<Sample> {
        let job = self.job.load(Ordering::Relaxed);
        let queued = JOBS.len().checked_sub(job as usize + 1)?;
        Some(Sample {
            slices: job,
            progress: job,
            queued,
            ..Sample::default()
        })
    }

    fn is_blocked(&self, _: usize) -> bool {
        self.thread.is_blocked()
    }

    fn act(&self, _: usize, action: Action) {
        let job = self.job.load(Ordering::Relaxed);
        self.verdicts.borrow_mut().entry(job).or_insert(action);
    }
}

fn main() {
    let (job, thread) = (&AtomicU32::new(0), OsThread::current());
    thread::scope(|scope| {
        scope.spawn(|| {
            let worker = Worker {
                start: Instant::now(),
                thread,
                job,
                verdicts: RefCell::default(),
            };
            let mut monitor = Monitor::new();
            while let Some(pause) = monitor.tick(&worker) {
                thread::sleep(pause);
            }
            for ((name, _), job) in JOBS.iter().zip(0..) {
                println!(
                    "the job that {name}: {:?}",
                    worker.verdicts.borrow().get(&job)
                );
            }
        });
        for (_, run) in JOBS {
            run();
            job.fetch_add(1, Ordering::Relaxed);
        }
    });
}
