//! Handles to goroutines, and the public park token.

use crate::sched::{Current, next_id};
use crate::token::Token;
use gmp_park::Reason;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};
use std::{fmt, thread};

/// What most goroutines never need, and so is not in their records.
pub(crate) struct Identity {
    pub(crate) id: u64,
    pub(crate) name: Option<String>,
    pub(crate) stack_size: Option<usize>,
    /// `run` resumes its panic, so that is not reported.
    pub(crate) is_main: bool,
    /// When it became runnable, if that is being timed.
    pub(crate) sample: AtomicU64,
    token: Token,
}

impl Identity {
    pub(crate) fn new(id: u64, name: Option<String>) -> Self {
        Self {
            id,
            name,
            stack_size: None,
            is_main: false,
            sample: 0.into(),
            token: Token::default(),
        }
    }
}

/// A handle to a goroutine, or to a plain thread that has called [`current`].
#[derive(Clone)]
pub struct Goroutine(pub(crate) Arc<Identity>);

impl Goroutine {
    /// A number that nothing else in the process has had.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The name from [`Builder::name`](crate::Builder::name), or a plain thread's own.
    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// Ends the goroutine's [`park`], or its next one. It ends no other kind of wait, and does
    /// nothing once the goroutine has finished.
    pub fn ready(&self) {
        self.0.token.give();
    }
}

impl PartialEq for Goroutine {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Goroutine {}

impl Hash for Goroutine {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Goroutine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Goroutine")
            .field("id", &self.id())
            .field("name", &self.name())
            .finish()
    }
}

/// The calling goroutine. On a plain thread it is a handle to that thread.
pub fn current() -> Goroutine {
    fn of_thread() -> Arc<Identity> {
        Arc::new(Identity::new(
            next_id(1),
            thread::current().name().map(String::from),
        ))
    }
    thread_local! {
        static THREAD: Arc<Identity> = of_thread();
    }
    Goroutine(match Current::get() {
        Some(current) => current.g().identity(),
        // A destructor that runs after ours gets a new identity on each call.
        None => THREAD.try_with(Arc::clone).unwrap_or_else(|_| of_thread()),
    })
}

/// Waits until [`Goroutine::ready`] is called, or returns at once if it has been since the last park.
///
/// ```
/// let sleeper = gmp::go(gmp::park);
/// sleeper.goroutine().ready();
/// sleeper.join().unwrap();
/// ```
pub fn park() {
    current().0.token.wait(Reason::Park, None);
}

/// As [`park`], for at most `duration`.
pub fn park_timeout(duration: Duration) {
    current()
        .0
        .token
        .wait(Reason::Park, Instant::now().checked_add(duration));
}
