#![doc = include_str!("../README.md")]

/// Defines a constructor that is `const` except under loom, whose atomics are made at run time.
macro_rules! const_fn {
    ($(#[$attr:meta])* $vis:vis fn $($rest:tt)*) => {
        #[cfg(not(loom))]
        $(#[$attr])* $vis const fn $($rest)*
        #[cfg(loom)]
        $(#[$attr])* $vis fn $($rest)*
    };
}

/// The value of a `lock_api` `INIT` constant. Models call `new` instead.
macro_rules! unlocked {
    () => {{
        #[cfg(loom)]
        panic!("loom cannot make a lock in a constant");
        #[cfg(not(loom))]
        Self::new()
    }};
}

pub mod chan;
pub mod context;
mod lock;
mod patience;
mod select;
mod spin;
pub mod time;
mod waiter;

pub use gmp_park::{Park, Threads};
pub use lock::*;
pub use lock_api;

/// What the expansion of `select!` calls.
#[doc(hidden)]
pub mod __private {
    pub use crate::patience::Patience;
    pub use crate::select::macros::{finish_recv, finish_send, select};
    pub use crate::select::{Arm, Order};
}
