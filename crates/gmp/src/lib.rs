#![doc = include_str!("../README.md")]
#![allow(
    clippy::needless_doctest_main,
    reason = "the README shows a whole program"
)]

mod allocator;
pub mod chan;
pub mod context;
mod control;
mod future;
mod identity;
mod inspect;
pub mod io;
mod join;
mod local;
pub mod net;
mod os_thread;
mod runtime;
mod sched;
mod scope;
mod sleep;
mod spawn;
mod stats;
pub mod sync;
pub mod time;
mod token;
pub mod trace;

pub use allocator::Allocator;
pub use control::{blocking, yield_now};
pub use future::block_on;
pub use gmp_park::Reason as WaitReason;
pub use identity::{Goroutine, current, park, park_timeout};
pub use inspect::{Dump, GoroutineInfo, GoroutineState, Latency, SiteStats, dump};
pub use join::JoinHandle;
pub use local::{AccessError, LocalKey};
pub use os_thread::{OsThreadLock, lock_os_thread};
pub use runtime::{ConfigError, Runtime, RuntimeBuilder, max_procs, run, set_max_procs};
pub use sched::Parker;
pub use scope::{Scope, ScopedJoinHandle, scope};
pub use sleep::sleep;
pub use spawn::{Builder, go};
pub use stats::{Backend, Stats, stats};

/// What the expansions of `select!` and `select_biased!` call.
#[doc(hidden)]
pub use gmp_sync::__select;

/// Compiles and runs the samples in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../docs/from-go.md")]
    mod from_go {}
    #[doc = include_str!("../../../docs/allocators.md")]
    mod allocators {}
    #[doc = include_str!("../../../docs/debugging.md")]
    mod debugging {}
    #[doc = include_str!("../../../docs/network.md")]
    mod network {}
}

/// Locks a mutex that guards nothing which a panic could leave half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Writes to standard error in one piece. If that fails there is nobody left to tell.
fn report(message: std::fmt::Arguments<'_>) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{message}\n").as_bytes());
}
