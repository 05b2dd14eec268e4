//! Locks that are held across waits.

use crate::actor::{Actor, Part};
use gmp::Runtime;
use gmp::sync::{Condvar, Mutex, Once, RwLock, Semaphore};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Counts the caller as `weight` inside a critical section, which may hold `most`.
fn occupy(actor: &mut Actor, inside: &AtomicUsize, weight: usize, most: usize) {
    assert!(inside.fetch_add(weight, Relaxed) + weight <= most);
    actor.fidget();
    assert!(inside.fetch_sub(weight, Relaxed) <= most);
}

/// No lock admits more than it should, whichever way it is taken.
pub(super) fn exclusion(actor: &mut Actor, other: &Runtime) {
    const WRITER: usize = 1000;
    let permits = actor.rng.usize(1..4);
    let (mutex, rwlock) = (Mutex::new(()), RwLock::new(()));
    let (semaphore, once) = (Semaphore::new(permits), Once::new());
    let [in_mutex, in_rwlock, in_semaphore, calls] = &[const { AtomicUsize::new(0) }; 4];
    let step = |actor: &mut Actor| {
        let (kind, moment) = (actor.rng.u8(..8), actor.moment());
        let mut visit = |inside, weight, most| occupy(actor, inside, weight, most);
        match kind {
            0 => Some(mutex.lock()).map(|_held| visit(in_mutex, 1, 1)),
            1 => (mutex.try_lock_for(moment)).map(|_held| visit(in_mutex, 1, 1)),
            2 => Some(rwlock.read()).map(|_held| visit(in_rwlock, 1, WRITER)),
            3 => (rwlock.try_read_for(moment)).map(|_held| visit(in_rwlock, 1, WRITER)),
            4 => Some(rwlock.write()).map(|_held| visit(in_rwlock, WRITER, WRITER)),
            5 => (rwlock.try_write_for(moment)).map(|_held| visit(in_rwlock, WRITER, WRITER)),
            _ => Some(semaphore.acquire()).map(|_held| visit(in_semaphore, 1, permits)),
        }
    };
    let part = |actor: &mut Actor| {
        once.call_once(|| {
            actor.fidget();
            calls.fetch_add(1, Relaxed);
        });
        assert_eq!(calls.load(Relaxed), 1);
        (0..actor.rng.usize(..100)).for_each(|_| _ = step(actor));
    };
    let parts = (0..actor.rng.usize(2..16)).map(|_| Box::new(part) as Part<'_>);
    actor.ensemble(other, parts.collect());
    assert!(!mutex.is_locked() && !rwlock.is_locked());
}

/// Tickets are served in order, through a condition variable that loses no notification.
pub(super) fn turns(actor: &mut Actor, other: &Runtime) {
    let (issued, serving, changed) = (AtomicUsize::new(0), Mutex::new(0), Condvar::new());
    let part = |actor: &mut Actor| {
        for _ in 0..actor.rng.usize(..30) {
            let ticket = issued.fetch_add(1, Relaxed);
            actor.fidget();
            let mut now = serving.lock();
            while *now != ticket {
                match actor.rng.bool() {
                    true => changed.wait(&mut now),
                    false => _ = changed.wait_for(&mut now, actor.moment()),
                }
            }
            *now += 1;
            let _kept = actor.rng.bool().then_some(now);
            changed.notify_all();
        }
    };
    let parts = (0..actor.rng.usize(2..10)).map(|_| Box::new(part) as Part<'_>);
    actor.ensemble(other, parts.collect());
    assert_eq!(serving.into_inner(), issued.into_inner());
}
