//! Code that knows nothing of gmp, inside goroutines. `cargo xtask test` runs it on both backends.

mod allocators;
mod c_code;
mod clients;
mod crates;
mod std_state;
#[path = "../../../../crates/gmp/tests/it"]
mod facade {
    pub(crate) mod support;
}

use facade::support;
use std::time::Duration;

/// Runs `goroutine` with each number below `count`, all at once on four Ps.
fn crowd(count: usize, goroutine: impl Fn(usize) + Sync) {
    let (goroutine, arrived) = (&goroutine, &gmp::sync::WaitGroup::new());
    arrived.add(count);
    let member = move |id| {
        arrived.done();
        arrived.wait();
        goroutine(id);
    };
    support::run_on(4, || {
        gmp::scope(|scope| (0..count).for_each(|id| _ = scope.go(move || member(id))));
    });
}

/// Lets other goroutines use this thread, and perhaps comes back on another.
fn wait() {
    gmp::yield_now();
    gmp::sleep(Duration::from_micros(20));
}
