//! Spawning, joining, panics, parking, and goroutines that will not yield.

use crate::actor::{Actor, Part, started};
use crate::caps;
use crate::ledger::{self, Value};
use crate::watchdog::Intended;
use gmp::Runtime;
use gmp::sync::WaitGroup;
use std::panic::panic_any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

/// Goroutines that spawn more, and are joined, awaited or detached. Some of them panic.
pub(super) fn tree(actor: &mut Actor, _: &Runtime) {
    let depth = actor.rng.u32(..6);
    branch(actor, depth);
}

fn branch(actor: &mut Actor, depth: u32) {
    let mut children = Vec::new();
    for _ in 0..actor.rng.u32(..=5 * depth.min(1)) {
        let (value, panics) = (Value::new(), actor.rng.u8(..16) == 0);
        let expected = (!panics).then(|| value.id());
        let child = actor.cast(move |actor| {
            branch(actor, depth - 1);
            if panics { panic_any(Intended) } else { value }
        });
        let handle = match actor.rng.u8(..16) {
            0 => gmp::Builder::new().stack_size(300 << 10).go(child).unwrap(),
            _ => gmp::go(child),
        };
        children.push((handle, expected));
        actor.fidget();
    }
    actor.rng.shuffle(&mut children);
    for (handle, expected) in children {
        let outcome = match actor.rng.u8(..4) {
            0 => continue,
            1 => gmp::block_on(handle),
            _ => handle.join(),
        };
        match outcome {
            Err(payload) if payload.is::<Intended>() => assert_eq!(expected, None),
            outcome => assert!(started(outcome).is_none_or(|it| Some(it.id()) == expected)),
        }
    }
}

/// A burst that overflows the local queue, and a wait group that is freed as soon as it is done.
pub(super) fn group(actor: &mut Actor, _: &Runtime) {
    let (group, done) = (WaitGroup::new(), Arc::new(AtomicUsize::new(0)));
    let count = actor.rng.usize(..600);
    for _ in 0..count {
        let done = Arc::clone(&done);
        group.go(actor.cast(move |actor| {
            actor.fidget();
            done.fetch_add(1, Relaxed);
        }));
    }
    group.wait();
    drop(group);
    assert!(done.load(Relaxed) == count || !ledger::none_refused());
}

/// Two goroutines hand a turn back and forth with `park` and `ready`.
pub(super) fn baton(actor: &mut Actor, _: &Runtime) {
    let (turn, rounds) = (&AtomicUsize::new(0), actor.rng.usize(1..200));
    // They fidget only on their own turn, since that may use up a token.
    let play = |actor: &mut Actor, first: usize, partner: gmp::Goroutine| {
        for mine in (first..2 * rounds).step_by(2) {
            while turn.load(Relaxed) != mine {
                gmp::park();
            }
            actor.fidget();
            turn.store(mine + 1, Relaxed);
            partner.ready();
        }
    };
    let (me, (tell, told)) = (gmp::current(), gmp::chan::bounded(1));
    gmp::scope(|scope| {
        let partner = scope.go(actor.cast(move |actor| {
            tell.send(gmp::current()).unwrap();
            play(actor, 1, me);
        }));
        told.iter().take(1).for_each(|it| play(actor, 0, it));
        assert!(started(partner.join()).is_none() || turn.load(Relaxed) == 2 * rounds);
    });
}

/// Busy loops on a flag, and waits under a `std` lock. Both need spare threads to end.
pub(super) fn stalls(actor: &mut Actor, other: &Runtime) {
    if caps::apply() {
        return;
    }
    let (flag, lock) = (AtomicBool::new(false), Mutex::new(0));
    let (spinners, lockers) = (actor.rng.usize(..3), actor.rng.usize(..8));
    let spin = |_: &mut Actor| {
        while !flag.load(Relaxed) {
            std::hint::spin_loop()
        }
    };
    let hold = |actor: &mut Actor| {
        let mut count = lock.lock().unwrap();
        gmp::sleep(actor.moment());
        *count += 1;
    };
    let mut parts: Vec<Part<'_>> = vec![Box::new(|_| flag.store(true, Relaxed))];
    parts.extend((0..spinners).map(|_| Box::new(spin) as Part<'_>));
    parts.extend((0..lockers).map(|_| Box::new(hold) as Part<'_>));
    actor.rng.shuffle(&mut parts);
    actor.ensemble(other, parts);
    assert_eq!(lock.into_inner().unwrap(), lockers);
}
