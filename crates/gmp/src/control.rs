//! Telling the scheduler what the goroutine is about to do.

use crate::sched::{Current, Parker};
use gmp_park::Park;

/// Lets the goroutines that are queued run first, as Go's `runtime.Gosched` does. On a plain thread
/// it yields the thread.
pub fn yield_now() {
    match Current::get() {
        Some(current) => current.yield_now(),
        None => std::thread::yield_now(),
    }
}

/// Runs `f` in place, and declares that it may block its thread.
///
/// Blocking calls work without this. With it, other goroutines get the P sooner, and this one takes
/// its turn again as soon as the call returns. A call that turns out short costs no thread.
///
/// ```
/// let entries = gmp::run(|| gmp::blocking(|| std::fs::read_dir(".").map(Iterator::count)));
/// assert!(entries.is_ok());
/// ```
pub fn blocking<T>(f: impl FnOnce() -> T) -> T {
    struct Return;
    impl Drop for Return {
        fn drop(&mut self) {
            Parker::checkpoint();
        }
    }
    Current::get()
        .into_iter()
        .for_each(|current| current.worker().begin_blocking());
    let _return = Return;
    f()
}
