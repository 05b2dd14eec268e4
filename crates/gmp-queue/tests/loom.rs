//! An owner against its thieves, with up to three preemptions: no task is lost, doubled or seen half made.
#![cfg(loom)]

use gmp_queue::{Global, Owner, Thief};
use loom::cell::Cell;
use loom::thread;
use std::iter::from_fn;
use std::ptr::NonNull;

/// Reading the cell checks that the task's making happens before its use.
type Job = Box<Cell<usize>>;

struct Scene {
    owner: Owner<Job>,
    global: Global<Job>,
    made: usize,
    taken: Vec<Job>,
}

impl Scene {
    fn job(&mut self) -> Job {
        let job = Box::new(Cell::new(0));
        job.set(self.made);
        self.made += 1;
        job
    }

    fn push(&mut self) -> NonNull<()> {
        let job = self.job();
        let raw = NonNull::from(&*job).cast();
        self.owner.push(job, &self.global);
        raw
    }
}

fn steal_half(thief: &Thief<Job>) -> Vec<Job> {
    let own = Owner::new();
    let first = thief.steal_into(&own);
    first.into_iter().chain(from_fn(|| own.pop())).collect()
}

fn race(
    queued: usize,
    thieves: usize,
    steal: fn(&Thief<Job>) -> Vec<Job>,
    act: impl Fn(&mut Scene, &[NonNull<()>]) + Send + Sync + 'static,
) {
    let model = move || {
        let mut scene = Scene {
            owner: Owner::new(),
            global: Global::new(),
            made: 0,
            taken: Vec::new(),
        };
        let raws: Vec<_> = (0..queued).map(|_| scene.push()).collect();
        let start = |thief| {
            thread::spawn(move || {
                steal(&thief)
                    .into_iter()
                    .map(|job| Box::leak(job).get())
                    .collect::<Vec<_>>()
            })
        };
        let thieves: Vec<_> = (0..thieves).map(|_| start(scene.owner.thief())).collect();
        act(&mut scene, &raws);
        let mut seen: Vec<_> = thieves
            .into_iter()
            .flat_map(|thief| thief.join().unwrap())
            .collect();
        let left = from_fn(|| {
            scene
                .owner
                .pop()
                .or_else(|| scene.owner.pop_next())
                .or_else(|| scene.global.pop())
        });
        seen.extend(left.chain(scene.taken).map(|job| Box::leak(job).get()));
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..scene.made));
    };
    // First with an owner that uses atomics, and then with one that starts out alone.
    let model = std::sync::Arc::new(model);
    for biased in [false, true] {
        let model = model.clone();
        let check = move || {
            assert!(!biased || gmp_bias::enable());
            let mut builder = loom::model::Builder::new();
            builder.preemption_bound = Some(3);
            builder.check(move || model());
        };
        std::thread::spawn(check).join().unwrap();
    }
}

#[test]
fn push_and_pop_against_a_steal() {
    race(0, 1, steal_half, |scene, _| {
        scene.push();
        scene.push();
        scene.taken.extend(scene.owner.pop());
    });
}

#[test]
fn overflow_against_a_steal() {
    race(4, 1, steal_half, |scene, _| {
        scene.push();
        scene.push();
    });
}

#[test]
fn two_thieves_against_a_pop() {
    race(4, 2, steal_half, |scene, _| {
        scene.taken.extend(scene.owner.pop())
    });
}

#[test]
fn run_next_against_its_steal() {
    race(
        0,
        1,
        |thief| Vec::from_iter(thief.steal_next()),
        |scene, _| {
            for _ in 0..2 {
                let job = scene.job();
                scene.owner.push_next(job, &scene.global);
            }
            scene.taken.extend(scene.owner.pop_next());
        },
    );
}

#[test]
fn removal_against_a_steal() {
    for (queued, place) in [(1, 0), (2, 1), (3, 1), (4, 0), (4, 1), (4, 2)] {
        race(queued, 1, steal_half, move |scene, raws| {
            scene.taken.extend(scene.owner.remove(raws[place]));
            scene.push();
        });
    }
}
