//! The queues against their rules and against a model.
#![cfg(not(loom))]

use gmp_queue::{CAPACITY, Global, Owner};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::VecDeque;
use std::iter::from_fn;
use std::ptr::NonNull;
use std::sync::Arc;

fn filled(count: usize, global: &Global<Box<usize>>) -> Owner<Box<usize>> {
    let owner = Owner::new();
    (0..count).for_each(|task| owner.push(Box::new(task), global));
    owner
}

#[test]
fn a_full_ring_moves_its_older_half_to_the_global_queue() {
    let global = Global::new();
    let owner = filled(256, &global);
    assert_eq!((owner.len(), global.len()), (256, 0));
    owner.push(Box::new(256), &global);
    assert!(from_fn(|| global.pop()).map(|task| *task).eq(0..128));
    assert!(from_fn(|| owner.pop()).map(|task| *task).eq(128..=256));
}

#[test]
fn a_thief_takes_half_rounded_down_but_at_least_one() {
    for (queued, taken) in [(1, 1), (2, 1), (3, 1), (4, 2), (256, 128)] {
        let (victim, own) = (filled(queued, &Global::new()), Owner::new());
        assert_eq!(victim.thief().steal_into(&own), Some(Box::new(0)));
        assert_eq!((own.len() + 1, victim.len()), (taken, queued - taken));
    }
}

#[test]
fn dropping_the_queues_drops_their_tasks() {
    let (task, global, owner) = (Arc::new(()), Global::new(), Owner::new());
    (0..1000).for_each(|_| owner.push_next(Arc::clone(&task), &global));
    drop((global, owner));
    assert_eq!(Arc::strong_count(&task), 1);
}

#[derive(Default)]
struct Model {
    ring: VecDeque<NonNull<()>>,
    next: Option<NonNull<()>>,
    global: VecDeque<NonNull<()>>,
}

impl Model {
    fn push(&mut self, task: NonNull<()>) {
        if self.ring.len() == CAPACITY {
            self.global.extend(self.ring.drain(..CAPACITY / 2));
        }
        self.ring.push_back(task);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_sequence_of_operations_matches_the_model(steps in prop::collection::vec((0..7, 0..300usize), 0..80)) {
        let (owner, global, mut model) = (Owner::<Arc<u8>>::new(), Global::new(), Model::default());
        let raw = |task: Arc<u8>| NonNull::from(&*task).cast::<()>();
        for (operation, size) in steps {
            match operation {
                0 => for task in (0..size).map(|_| Arc::new(0)) {
                    model.push(raw(task.clone()));
                    owner.push(task, &global);
                },
                1 => {
                    let task = Arc::new(0);
                    if let Some(previous) = model.next.replace(raw(task.clone())) {
                        model.push(previous);
                    }
                    owner.push_next(task, &global);
                }
                2 => prop_assert_eq!(owner.pop().map(raw), model.ring.pop_front()),
                3 => prop_assert_eq!(owner.pop_next().map(raw), model.next.take()),
                4 => {
                    let wanted = model.ring.remove(size);
                    prop_assert_eq!(owner.remove(wanted.unwrap_or(NonNull::dangling())).map(raw), wanted);
                }
                5 => {
                    let own = Owner::new();
                    let first = owner.thief().steal_into(&own);
                    let half = (model.ring.len() / 2).max(1).min(model.ring.len());
                    prop_assert!(first.into_iter().chain(from_fn(|| own.pop())).map(raw).eq(model.ring.drain(..half)));
                }
                _ => {
                    prop_assert_eq!(global.pop_share(2, &owner).map(raw), model.global.pop_front());
                    let share = (model.global.len() / 2).min(127).min(CAPACITY - model.ring.len());
                    model.ring.extend(model.global.drain(..share));
                }
            }
        }
        prop_assert!(from_fn(|| owner.pop()).map(raw).eq(model.ring));
        prop_assert!(from_fn(|| global.pop()).map(raw).eq(model.global));
    }
}
