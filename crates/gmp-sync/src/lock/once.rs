//! One-time initialisation.

use super::RawMutex;
use crate::patience::Patience;
use gmp_park::shim::atomic::AtomicU8;
use gmp_park::shim::atomic::Ordering::{Acquire, Release};
use gmp_park::{Park, Reason, Threads};
use lock_api::RawMutex as _;
use std::fmt;

/// How far a [`Once`] has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnceState {
    /// No closure has started.
    New,
    /// The last closure panicked.
    Poisoned,
    /// A closure is running.
    InProgress,
    /// A closure has returned.
    Done,
}

impl OnceState {
    /// Whether the last closure panicked.
    pub fn poisoned(self) -> bool {
        self == Self::Poisoned
    }

    /// Whether a closure has returned.
    pub fn done(self) -> bool {
        self == Self::Done
    }
}

/// Runs one closure, and makes other callers wait until it has returned.
pub struct Once<P: Park = Threads> {
    /// An `OnceState`. Stores are `Release` and pair with the `Acquire` in `state`.
    state: AtomicU8,
    turn: RawMutex<P>,
}

/// Ends a caller's turn, also when it unwinds.
struct Turn<'a, P: Park> {
    once: &'a Once<P>,
    leaves: OnceState,
}

impl<P: Park> Drop for Turn<'_, P> {
    fn drop(&mut self) {
        self.once.state.store(self.leaves as u8, Release);
        // SAFETY: a `Turn` is made only with the mutex held.
        unsafe { self.once.turn.unlock() }
    }
}

impl<P: Park> Once<P> {
    const_fn! {
        /// A `Once` that has not run.
        pub fn new() -> Self {
            Self { state: AtomicU8::new(OnceState::New as u8), turn: RawMutex::new() }
        }
    }

    /// How far it has got.
    #[inline]
    pub fn state(&self) -> OnceState {
        match self.state.load(Acquire) {
            state if state == OnceState::Done as u8 => OnceState::Done,
            state if state == OnceState::InProgress as u8 => OnceState::InProgress,
            state if state == OnceState::Poisoned as u8 => OnceState::Poisoned,
            _ => OnceState::New,
        }
    }

    /// Runs `f` unless a closure has run already. Calling it again from inside `f` never returns.
    ///
    /// # Panics
    ///
    /// If an earlier closure panicked.
    #[inline]
    pub fn call_once<F: FnOnce()>(&self, f: F) {
        self.call_once_force(|state| {
            assert!(
                !state.poisoned(),
                "this `Once` is poisoned: an earlier closure panicked"
            );
            f();
        });
    }

    /// Like [`call_once`](Self::call_once), but runs `f` after a panic too, and tells it so.
    #[inline]
    pub fn call_once_force<F: FnOnce(OnceState)>(&self, f: F) {
        if !self.state().done() {
            self.take_turn(f);
        }
    }

    #[cold]
    fn take_turn(&self, f: impl FnOnce(OnceState)) {
        self.turn.acquire(Reason::Once, &mut Patience::Forever);
        let before = self.state();
        let mut turn = Turn {
            once: self,
            leaves: OnceState::Poisoned,
        };
        if !before.done() {
            self.state.store(OnceState::InProgress as u8, Release);
            f(before);
        }
        turn.leaves = OnceState::Done;
    }
}

impl<P: Park> Default for Once<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Park> fmt::Debug for Once<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once")
            .field("state", &self.state())
            .finish()
    }
}
