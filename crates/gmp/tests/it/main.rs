//! The facade's tests, one module for each topic. `cargo xtask test` runs them on both backends.

mod asynchronous;
mod blocking;
mod chan;
mod context;
mod deadlock;
mod dump;
mod goroutines;
mod locks;
mod memory;
mod model;
mod net;
mod runtime;
mod scheduling;
mod select;
mod support;
mod timers;
mod trace;
mod ui;
mod waiting;

#[test]
fn the_expected_backend_runs() {
    let stats = support::runtime(1).stats();
    let forced = std::env::var("GMP_BACKEND").is_ok_and(|backend| backend == "threads");
    let expected = std::env::var("GMP_EXPECT_BACKEND")
        .ok()
        .or(forced.then(|| "threads".into()));
    assert_eq!(
        stats.backend.to_string(),
        expected.as_deref().unwrap_or("fast"),
        "{}",
        stats.backend_reason
    );
}
