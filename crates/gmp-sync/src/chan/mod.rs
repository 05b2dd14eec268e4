//! Channels with the interface of `crossbeam-channel`, plus `close` and async forms.
//!
//! Every constructor takes the way to wait as its last type parameter. Inference usually finds it;
//! otherwise write `bounded::<_, Threads>(1)`.

mod alarm;
mod clock;
mod error;
mod future;
mod iter;
mod permit;
mod raw;
mod receiver;
mod sender;
mod state;

pub use crate::select::{Select, SelectedOperation};
pub use crate::time::{after, at, tick};
pub use crate::{select, select_biased};
pub use error::*;
pub use future::{RecvFuture, SendFuture};
pub use iter::{IntoIter, Iter, TryIter};
pub use receiver::Receiver;
pub use sender::Sender;

pub(crate) use clock::Clock;
pub(crate) use permit::Permit;
pub(crate) use raw::Chan;
pub(crate) use state::{Readiness, Side};

use gmp_park::Park;

/// A channel that buffers up to `capacity` values. With 0, a send waits for its receive.
///
/// The buffer grows and shrinks with use, so a large capacity costs nothing until it is filled.
pub fn bounded<T, P: Park>(capacity: usize) -> (Sender<T, P>, Receiver<T, P>) {
    Chan::open(Some(capacity))
}

/// A channel whose sends never wait.
pub fn unbounded<T, P: Park>() -> (Sender<T, P>, Receiver<T, P>) {
    Chan::open(None)
}

/// A receiver that never delivers and never disconnects, like Go's nil channel. It switches off an
/// arm of a `select!`.
pub const fn never<T, P: Park>() -> Receiver<T, P> {
    Receiver { chan: None }
}
