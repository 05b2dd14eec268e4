//! Timers that race with those who stop and reset them.

use crate::actor::{Actor, Part};
use crate::ledger::Value;
use gmp::Runtime;
use gmp::context::{Context, Error};
use gmp::time::{Ticker, Timer, after_func};
use std::time::Instant;

/// A function runs, and never early, exactly if it was not stopped.
pub(super) fn alarms(actor: &mut Actor, _: &Runtime) {
    let (ring, rung) = gmp::chan::unbounded();
    let mut expected = 0;
    for _ in 0..actor.rng.usize(..100) {
        let (ring, value, delay) = (ring.clone(), Value::new(), actor.moment());
        let due = Instant::now() + delay;
        let alarm = after_func(delay, move || {
            assert!(Instant::now() >= due);
            ring.send(value).unwrap();
        });
        actor.fidget();
        match actor.rng.u8(..3) {
            0 if alarm.stop() => continue,
            1 => _ = alarm.reset(delay),
            _ => {}
        }
        expected += 1;
    }
    drop(ring);
    let count = rung.iter().count();
    assert!(count == expected || count < expected && crate::caps::apply());
}

/// No tick from before a reset or a stop is received after it.
pub(super) fn resets(actor: &mut Actor, other: &Runtime) {
    let part = |actor: &mut Actor| {
        let period = actor.moment() + std::time::Duration::from_nanos(1);
        let (timer, ticker) = (Timer::new(actor.moment()), Ticker::new(period));
        for _ in 0..actor.rng.usize(..20) {
            actor.fidget();
            let (start, delay) = (Instant::now(), actor.moment());
            timer.reset(delay);
            assert!(timer.receiver().recv().unwrap() >= start + delay);
            assert!(start.elapsed() >= delay);
            timer.reset(actor.moment());
            ticker.receiver().recv().unwrap();
        }
        timer.stop();
        ticker.stop();
        gmp::sleep(actor.moment());
        assert!(timer.receiver().try_recv().is_err() && ticker.receiver().try_recv().is_err());
    };
    let parts = (0..actor.rng.usize(1..8)).map(|_| Box::new(part) as Part<'_>);
    actor.ensemble(other, parts.collect());
}

/// A cancellation races with the deadlines of a context's children.
pub(super) fn deadlines(actor: &mut Actor, other: &Runtime) {
    let (parent, cancel) = Context::background().with_cancel();
    let part = |actor: &mut Actor| {
        let deadline = Instant::now() + actor.moment();
        let (child, _cancel) = parent.with_deadline(deadline);
        actor.fidget();
        child.done().recv().unwrap_err();
        match child.err().unwrap() {
            Error::DeadlineExceeded => assert!(Instant::now() >= deadline),
            _ => assert!(parent.err().is_some()),
        }
    };
    let mut parts = Vec::from_iter((0..actor.rng.usize(1..30)).map(|_| Box::new(part) as Part<'_>));
    parts.push(Box::new(move |actor| {
        gmp::sleep(actor.moment());
        cancel.cancel();
    }));
    actor.ensemble(other, parts);
}
