#![doc = include_str!("../README.md")]

mod backend;
mod carrier;
mod context;
mod generator;
mod header;
mod life;
mod overflow;
mod pthread;
mod thread_tls;
mod threads;

#[cfg_attr(
    not(all(
        target_os = "linux",
        target_env = "gnu",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(target_feature = "crt-static"),
    )),
    path = "no_fast.rs"
)]
mod fast;

pub use backend::{BackendKind, Choice, backend};
pub use carrier::Carrier;
pub use context::{Body, Claimed, Context, OsTid, adopt_thread, leave, switch, trim_running};
pub use generator::{Generator, Yielder};
pub use life::{create, create_in, retire};
pub use overflow::{ThreadGuard, prepare_thread};
pub use thread_tls::ThreadTls;

use std::sync::{Mutex, MutexGuard, PoisonError};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Stops the process, where going on would be unsound and nobody can be told.
#[cold]
fn fatal(message: impl std::fmt::Display) -> ! {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "gmp: fatal: {message}");
    std::process::abort()
}
