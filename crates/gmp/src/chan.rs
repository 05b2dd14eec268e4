//! Channels, with the names and signatures of `crossbeam-channel`.
//!
//! Goroutines of any runtime, plain threads and async tasks may share one channel. Beyond
//! `crossbeam-channel`, both ends have `close`, and there are `send_async` and `recv_async`.
//!
//! ```
//! let (sender, receiver) = gmp::chan::bounded(0);
//! gmp::go(move || (1..=3).try_for_each(|number| sender.send(number)));
//! assert_eq!(receiver.iter().sum::<i32>(), 6);
//! ```

use crate::Parker;
use gmp_sync::chan;

pub use crate::time::{after, at, tick};
#[doc(inline)]
pub use crate::{select, select_biased};
pub use chan::{
    ReadyTimeoutError, RecvError, RecvTimeoutError, SelectTimeoutError, SendError,
    SendTimeoutError, TryReadyError, TryRecvError, TrySelectError, TrySendError,
};

/// The sending end of a channel.
pub type Sender<T> = chan::Sender<T, Parker>;
/// The receiving end of a channel.
pub type Receiver<T> = chan::Receiver<T, Parker>;
/// Waits for the first of a set of operations that is built at run time.
pub type Select<'a> = chan::Select<'a, Parker>;
/// The operation that a [`Select`] committed to.
pub type SelectedOperation<'a> = chan::SelectedOperation<'a, Parker>;
/// Waits for each value of a [`Receiver`].
pub type Iter<'a, T> = chan::Iter<'a, T, Parker>;
/// Yields the values of a [`Receiver`] that need no wait.
pub type TryIter<'a, T> = chan::TryIter<'a, T, Parker>;
/// An [`Iter`] that owns its receiver.
pub type IntoIter<T> = chan::IntoIter<T, Parker>;
/// The future of `send_async`.
pub type SendFuture<'a, T> = chan::SendFuture<'a, T, Parker>;
/// The future of `recv_async`. Dropping it loses no value.
pub type RecvFuture<'a, T> = chan::RecvFuture<'a, T, Parker>;

/// A channel that buffers up to `capacity` values. With 0, a send waits for its receive.
///
/// The buffer grows and shrinks with use, so a large capacity costs nothing until it is filled.
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    chan::bounded(capacity)
}

/// A channel whose sends never wait.
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    chan::unbounded()
}

/// A receiver that never delivers and never disconnects, like Go's nil channel. It switches off an
/// arm of a [`select!`].
pub const fn never<T>() -> Receiver<T> {
    chan::never()
}

/// Waits until one of several channel operations can go ahead, carries it out and runs its arm.
///
/// ```
/// use std::time::Duration;
///
/// let (results, inbox) = gmp::chan::bounded(1);
/// let jobs = gmp::chan::never::<u32>();
/// gmp::select! {
///     recv(jobs) -> job => println!("{job:?}"),
///     send(results, 6 * 7) -> sent => sent.unwrap(),
///     default(Duration::from_millis(5)) => println!("idle"), // or: default => ..
/// }
/// assert_eq!(inbox.try_recv(), Ok(42));
/// ```
///
/// Exactly one arm takes effect, picked at random among those that are ready. An operation on a
/// disconnected channel is ready, and its result is an error. `break`, `continue`, `return` and `?`
/// work in the arms.
///
/// A send arm's value is computed only if that arm wins. A receiver that it has been paired with
/// stays parked meanwhile, and goes back to waiting if the expression panics or returns.
#[macro_export]
macro_rules! select {
    ($($arms:tt)*) => {
        $crate::__select!((Fair, $crate::Parker, $crate::Parker) [] (0) () $($arms)*)
    };
}

/// Like [`select!`], but of several ready arms the first one wins.
#[macro_export]
macro_rules! select_biased {
    ($($arms:tt)*) => {
        $crate::__select!((Biased, $crate::Parker, $crate::Parker) [] (0) () $($arms)*)
    };
}
