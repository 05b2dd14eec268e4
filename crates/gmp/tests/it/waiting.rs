//! What the tests of channels, locks and timers share.

use crate::support::{eventually, failure, limited_on};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

/// Runs `test` as a goroutine on 1 P and on 2.
pub(crate) fn on_one_and_two_procs(test: fn()) {
    limited_on(1, test);
    limited_on(2, test);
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
    failure(catch_unwind(AssertUnwindSafe(misuse)))
}
