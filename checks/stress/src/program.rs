//! One random program: two runtimes, and a few scenes that play at once.

use crate::actor::{Actor, started};
use crate::ledger::{self, Value};
use crate::scenes::SCENES;
use crate::{caps, watchdog};
use fastrand::Rng;
use gmp::sync::Mutex;
use gmp::{Backend, Runtime};
use std::sync::Arc;
use std::time::Duration;

pub(crate) fn backend() -> Backend {
    Runtime::builder().build().unwrap().stats().backend
}

fn runtime(actor: &mut Actor) -> Option<Arc<Runtime>> {
    let stack_size = [256 << 10, 1 << 20][actor.rng.usize(..2)];
    let builder = Runtime::builder().procs(actor.procs());
    match builder.stack_size(stack_size).build().map(Arc::new) {
        Ok(runtime) => Some(runtime).inspect(watchdog::include),
        Err(error) => {
            assert!(caps::apply(), "{error}");
            gmp::sleep(Duration::from_millis(10));
            None
        }
    }
}

pub(crate) fn run(seed: u64) {
    let actor = &mut Actor::new(Rng::with_seed(seed));
    let (Some(main), Some(other)) = (runtime(actor), runtime(actor)) else {
        return;
    };
    let mut handles = Vec::new();
    for _ in 0..actor.rng.usize(1..=8) {
        let (scene, other) = (SCENES[actor.rng.usize(..SCENES.len())], Arc::clone(&other));
        handles.push(main.go(actor.cast(move |actor| scene(actor, &other))));
    }
    handles.into_iter().for_each(|it| _ = started(it.join()));
    for runtime in [&main, &other] {
        watchdog::until(|| runtime.stats().goroutines == 0);
    }
    if seed % 2 == 1 && caps::may_leak() {
        abandon(actor, main);
    }
}

/// Drops `runtime` while goroutines start, run and wait. Nothing may go to them afterwards.
fn abandon(actor: &mut Actor, runtime: Arc<Runtime>) {
    let (sender, receiver) = gmp::chan::bounded::<Value>(0);
    let lock = Arc::new(Mutex::new(()));
    let guard = lock.lock();
    let mut handles = Vec::new();
    for _ in 0..actor.rng.usize(1..4) {
        let (lock, receiver) = (lock.clone(), receiver.clone());
        let (kind, value) = (actor.rng.u8(..4), Value::new());
        handles.push(runtime.go(move || {
            drop(value);
            match kind {
                0 => drop(receiver.recv()),
                1 => drop(lock.lock()),
                2 => gmp::sleep(Duration::MAX),
                _ => loop {
                    gmp::yield_now();
                },
            }
            panic!("an abandoned goroutine was resumed");
        }));
    }
    gmp::sleep(actor.moment());
    drop(runtime);
    ledger::count_abandoned(handles.len());
    assert!(handles.into_iter().all(|handle| handle.join().is_err()));
    assert!(sender.try_send(Value::new()).is_err());
    // One that is still running might find the lock free or the channel disconnected.
    std::mem::forget((guard, sender));
}
