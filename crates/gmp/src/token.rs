//! A wake-up that can be given at any time, any number of times, and is kept until it is used.

use crate::lock;
use crate::sched::{Parker, Waker};
use gmp_park::{Claim, Park, Reason};
use std::ptr::NonNull;
use std::sync::Mutex;
use std::time::Instant;

#[derive(Default)]
enum State {
    #[default]
    Empty,
    Given,
    /// The waiter takes this out, under the lock, before its claim goes.
    Awaited(Waker, NonNull<Claim>),
}

// SAFETY: `Claim` is `Sync`.
unsafe impl Send for State {}

/// It has one waiter at a time.
#[derive(Default)]
pub(crate) struct Token(Mutex<State>);

impl Token {
    /// Waits for the token or the deadline, and uses the token up.
    pub(crate) fn wait(&self, reason: Reason, deadline: Option<Instant>) {
        Parker::checkpoint();
        let claim = Claim::new();
        let mut state = lock(&self.0);
        if matches!(std::mem::take(&mut *state), State::Given) {
            return;
        }
        *state = State::Awaited(Parker::waker(), (&claim).into());
        drop(state);
        // SAFETY: `give` wakes us only if it wins the claim.
        unsafe { Parker::park_until(reason, deadline, &claim) };
        if claim.winner() == Some(Claim::TIMED_OUT) {
            *lock(&self.0) = State::Empty;
        }
    }

    pub(crate) fn give(&self) {
        let mut state = lock(&self.0);
        // SAFETY: the claim lives while it is in the state, and its winner may wake the waiter.
        unsafe {
            if let State::Awaited(waker, claim) = std::mem::replace(&mut *state, State::Given)
                && claim.as_ref().bid(0)
            {
                *state = State::Empty;
                drop(state);
                Parker::wake(waker);
            }
        }
    }
}
