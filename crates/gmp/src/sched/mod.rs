//! Goroutines as tasks of `gmp-proc`: their records, their contexts, and the switch between them.
//!
//! Nearly all of the crate's `unsafe` is here. It rests on three rules:
//!
//! - The right to run a goroutine is one [`Runnable`] value, or one published [`Waker`].
//! - A context's [`Slot`] changes hands only inside the scheduler, so it is stable in a freeze.
//! - A scheduler outlives every goroutine that has started on it: its Ms own it until it stops, and
//!   each goroutine that it then abandons leaks one count.

mod abandon;
mod blocks;
mod current;
mod events;
mod g;
mod host;
mod janitor;
mod life;
mod parker;
pub(crate) mod pool;
mod prefetch;
mod runnable;
mod seat;
mod slot;
mod switch;

pub(crate) use abandon::{discard_late_work, stop};
pub(crate) use current::Current;
pub(crate) use events::{Alarm, TimerKey};
pub(crate) use g::{Fresh, G, Joiner, Progress, Site, contain, next_id};
pub(crate) use host::Goroutines;
pub use parker::Parker;
pub(crate) use parker::Waker;
pub(crate) use runnable::Runnable;
pub(crate) use slot::Slot;

pub(crate) type Sched = gmp_proc::Sched<Goroutines>;
pub(crate) type Worker = gmp_proc::Worker<Goroutines>;
pub(crate) type Machine = gmp_proc::Machine<Goroutines>;
pub(crate) type Entry<'w> = gmp_proc::Entry<'w, Goroutines>;
pub(crate) type Frozen<'a> = gmp_proc::Frozen<'a, Goroutines>;
pub(crate) type Context = gmp_context::Context<Slot>;
pub(crate) type Claimed = gmp_context::Claimed<Slot>;

/// Runs a wait for goroutines that borrow from the caller, which even a fault in gmp must not unwind.
#[inline]
pub(crate) fn or_abort<R>(wait: impl FnOnce() -> R) -> R {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(wait))
        .unwrap_or_else(|_| std::process::abort())
}
