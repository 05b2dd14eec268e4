//! Waiting for async code.

use crate::token::Token;
use gmp_park::Reason;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

impl Wake for Token {
    fn wake(self: Arc<Self>) {
        self.give();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.give();
    }
}

/// Runs a future to its end, and parks only the calling goroutine while it is pending.
///
/// A future that needs a reactor of its own, such as one of tokio's sockets or timers, still needs
/// that runtime to be running and entered.
///
/// ```
/// let answer = gmp::block_on(async { gmp::go(|| 42).await });
/// assert_eq!(answer.unwrap(), 42);
/// ```
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let token = Arc::new(Token::default());
    let waker = Waker::from(Arc::clone(&token));
    let mut future = pin!(future.into_future());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => token.wait(Reason::Future, None),
        }
    }
}
