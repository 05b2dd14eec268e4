#![doc = include_str!("../README.md")]

mod find;
mod freeze;
mod handoff;
mod host;
mod idle;
mod machine;
mod pause;
mod proc;
mod sched;
mod steal;
mod stopwatch;
mod threads;
mod understudy;
mod watch;
mod worker;

pub use freeze::Frozen;
pub use gmp_queue::Task;
pub use host::{Event, Host, Joiner, Poll};
pub use machine::Machine;
pub use sched::{Limits, MAX_PROCS, Sched, Stats};
pub use worker::{Entry, Worker};

use gmp_park::shim::{Mutex, MutexGuard};

/// No lock of this crate guards anything that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
