//! The wake-up and hand-off protocols under every interleaving with few preemptions. A lost wake-up
//! shows as a deadlock, and a P with two owners as a race on its queue.
#![cfg(loom)]

use gmp_proc::{Entry, Host, Limits, Sched, Worker};
use gmp_sysmon::{Action, Watched};
use loom::cell::Cell;
use loom::sync::{Condvar, Mutex};
use std::sync::Arc;

type Body<const W: bool> = dyn FnOnce(&Worker<Jobs<W>>) + Send;
type Job<const W: bool> = Box<Box<Body<W>>>;

/// With `W`, an idle M watches for events that never come.
#[derive(Default)]
struct Jobs<const W: bool> {
    interrupts: Count,
}

impl<const W: bool> Host for Jobs<W> {
    type Task = Job<W>;
    type PerProc = ();
    type PerThread = ();
    type Local = ();
    const WATCHES: bool = W;

    fn run(entry: &mut Entry<'_, Self>, task: Self::Task) {
        entry.outside(task);
    }

    fn wait(worker: &Worker<Self>) -> bool {
        worker.sched().host().interrupts.take(1);
        false
    }

    fn interrupt(&self) {
        self.interrupts.add();
    }
}

#[derive(Clone, Default)]
struct Count(Arc<(Mutex<usize>, Condvar)>);

impl Count {
    fn add(&self) {
        *self.0.0.lock().unwrap() += 1;
        self.0.1.notify_all();
    }

    fn take(&self, wanted: usize) {
        let mut count = self.0.0.lock().unwrap();
        while *count < wanted {
            count = self.0.1.wait(count).unwrap();
        }
        *count -= wanted;
    }

    fn job<const W: bool>(&self) -> Job<W> {
        let count = self.clone();
        job(move |_| count.add())
    }
}

fn job<const W: bool>(f: impl FnOnce(&Worker<Jobs<W>>) + Send + 'static) -> Job<W> {
    Box::new(Box::new(f))
}

fn model<const W: bool>(procs: usize, bound: usize, scene: fn(&Sched<Jobs<W>>, &Count)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(bound);
    builder.max_branches = 10_000;
    builder.check(move || {
        let sched = Sched::new(
            Jobs::default(),
            Limits {
                procs,
                max_threads: 2,
            },
        );
        scene(&sched, &Count::default());
        sched.stop(|_| ());
    });
}

fn submit_as_the_m_sleeps<const W: bool>(sched: &Sched<Jobs<W>>, done: &Count) {
    for _ in 0..2 {
        sched.submit(done.job());
        done.take(1);
    }
}

#[test]
fn sleep_against_wake() {
    model::<false>(1, 3, submit_as_the_m_sleeps);
    model::<false>(2, 2, submit_as_the_m_sleeps);
}

#[test]
fn watch_against_wake() {
    model::<true>(1, 3, submit_as_the_m_sleeps);
}

#[test]
fn a_spinner_that_finds_work_passes_the_wake_up_on() {
    model::<false>(2, 2, |sched, done| {
        let (second, first_done) = (Count::default(), done.clone());
        let second_job = second.job();
        sched.submit(job(move |_| {
            second.take(1);
            first_done.add();
        }));
        sched.submit(second_job);
        done.take(1);
    });
}

#[test]
fn park_against_ready() {
    let scene = |sched: &Sched<Jobs<false>>, done: &Count| {
        let (parked, published) = (Arc::new(Mutex::new(None)), Count::default());
        let (slot, signal, done_too) = (Arc::clone(&parked), published.clone(), done.clone());
        sched.submit(job(move |_| {
            let frame = Cell::new(0);
            frame.set(7);
            *slot.lock().unwrap() = Some(job(move |_| {
                assert_eq!(frame.get(), 7);
                done_too.add();
            }));
            signal.add();
        }));
        published.take(1);
        sched.submit(job(move |worker| {
            let task = parked.lock().unwrap().take().unwrap();
            worker.enter().unwrap().ready(task);
        }));
        done.take(1);
    };
    model(1, 2, scene);
    model(2, 1, scene);
}

/// A task queues a child, starts a call, and on its return enters the scheduler to queue another.
fn call_and_return(sched: &Sched<Jobs<false>>, done: &Count, retake: impl FnOnce()) {
    let calling = Count::default();
    let (signal, children) = (calling.clone(), [done.job(), done.job()]);
    sched.submit(job(move |worker| {
        let [before, after] = children;
        worker.enter().unwrap().spawn(before);
        worker.begin_blocking();
        signal.add();
        worker.enter().unwrap().spawn(after);
    }));
    calling.take(1);
    retake();
    done.take(2);
}

fn race_retake_with_return() {
    model::<false>(1, 2, |sched, done| {
        call_and_return(sched, done, || sched.watched().act(0, Action::Retake));
    });
}

/// The monitor and an understudy may both come for the P.
#[test]
fn retake_against_retake() {
    model::<false>(1, 1, |sched, done| {
        call_and_return(sched, done, || {
            let other = sched.to_arc();
            let rival = loom::thread::spawn(move || other.watched().act(0, Action::Retake));
            sched.watched().act(0, Action::Retake);
            rival.join().unwrap();
        });
    });
}

#[test]
fn retake_against_return() {
    race_retake_with_return();
}

#[test]
fn retake_against_a_return_that_uses_no_atomics() {
    gmp_bias::enable();
    race_retake_with_return();
}

#[test]
fn shrinking_against_a_spawn() {
    model::<false>(2, 2, |sched, done| {
        let child = done.job();
        sched.submit(job(move |worker| worker.enter().unwrap().spawn(child)));
        sched.set_procs(1);
        done.take(1);
    });
}
