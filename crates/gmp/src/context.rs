//! Cancellation and deadlines that spread down a tree of goroutines.
//!
//! ```
//! use gmp::context::{Context, Error};
//! use std::time::Duration;
//!
//! let (context, _cancel) = Context::background().with_timeout(Duration::from_millis(1));
//! let replies = gmp::chan::never::<String>();
//! let reply = gmp::select! {
//!     recv(replies) -> reply => Ok(reply),
//!     recv(context.done()) -> _ => Err(context.err()),
//! };
//! assert_eq!(reply, Err(Some(Error::DeadlineExceeded)));
//! ```

use crate::Parker;

pub use gmp_sync::context::Error;

/// Tells a tree of goroutines when to stop. Clones share one state.
pub type Context = gmp_sync::context::Context<Parker>;
/// Ends a [`Context`] and its descendants, at the latest when it is dropped.
pub type Cancel = gmp_sync::context::Cancel<Parker>;
