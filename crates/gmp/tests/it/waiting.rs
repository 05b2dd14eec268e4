//! What the tests of channels, locks and timers share.

use crate::support::{eventually, limited, run_on};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

/// Runs `test` as a goroutine on 1 P and on 2.
pub(crate) fn on_one_and_two_procs(test: fn()) {
    limited(move || [1, 2].into_iter().for_each(|procs| run_on(procs, test)));
}

/// Runs `f` in a goroutine if `index` is even, and otherwise on a thread. The result joins it.
pub(crate) fn start<T: Send + 'static>(
    index: usize,
    f: impl FnOnce() -> T + Send + 'static,
) -> Box<dyn FnOnce() -> T> {
    if index.is_multiple_of(2) {
        let goroutine = gmp::go(f);
        Box::new(|| goroutine.join().unwrap())
    } else {
        let thread = thread::spawn(f);
        Box::new(|| gmp::blocking(|| thread.join()).unwrap())
    }
}

/// Starts `f` in a goroutine, and returns once that waits.
pub(crate) fn until_it_waits<T: Send + 'static>(
    runtime: &gmp::Runtime,
    f: impl FnOnce() -> T + Send + 'static,
) -> gmp::JoinHandle<T> {
    let handle = runtime.go(f);
    let id = handle.goroutine().id();
    eventually(|| {
        let dump = runtime.dump();
        let it = dump.goroutines().iter().find(|it| it.id() == id);
        it.is_some_and(|it| it.waited().is_some())
    });
    handle
}

/// The message with which `misuse` panics.
pub(crate) fn complaint<T>(misuse: impl FnOnce() -> T) -> String {
    let panic = catch_unwind(AssertUnwindSafe(misuse))
        .err()
        .expect("it did not panic");
    match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic.downcast::<&str>().unwrap().to_string(),
    }
}
