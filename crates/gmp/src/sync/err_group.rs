//! Goroutines that succeed or fail together.

use super::{Mutex, OwnedSemaphorePermit, Semaphore, WaitGroup};
use crate::context::{Cancel, Context};
use std::any::Any;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

type Panic = Box<dyn Any + Send>;

struct Shared<E> {
    context: Context,
    cancel: Cancel,
    first_error: Mutex<Option<E>>,
    first_panic: Mutex<Option<Panic>>,
}

impl<E> Shared<E> {
    fn fail<T>(&self, first: &Mutex<Option<T>>, cause: T) {
        first.lock().get_or_insert(cause);
        self.cancel.cancel();
    }
}

/// A goroutine's part in a group. Dropping it unrun fails the group.
struct Task<E> {
    shared: Arc<Shared<E>>,
    started: bool,
    _permit: Option<OwnedSemaphorePermit>,
}

impl<E> Task<E> {
    fn run(mut self, f: impl FnOnce(&Context) -> Result<(), E>) {
        self.started = true;
        let shared = &self.shared;
        match panic::catch_unwind(AssertUnwindSafe(|| f(&shared.context))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => shared.fail(&shared.first_error, error),
            Err(panic) => shared.fail(&shared.first_panic, panic),
        }
    }
}

impl<E> Drop for Task<E> {
    fn drop(&mut self) {
        if !self.started {
            let cause = Box::new("a goroutine of this `ErrGroup` could not be started");
            self.shared.fail(&self.shared.first_panic, cause);
        }
    }
}

/// Runs fallible goroutines, at most so many at once. The first error or panic cancels the group's
/// context, and so does the end of the group.
///
/// ```
/// let group = gmp::sync::ErrGroup::new().limit(2);
/// for text in ["1", "two", "3"] {
///     group.go(move |_context| text.parse::<u8>().map(drop));
/// }
/// assert!(group.wait().is_err());
/// ```
pub struct ErrGroup<E> {
    shared: Arc<Shared<E>>,
    members: WaitGroup,
    limit: Option<Arc<Semaphore>>,
}

impl<E: Send + 'static> ErrGroup<E> {
    /// A group with no limit and no parent context.
    pub fn new() -> Self {
        Self::with_context(&Context::background())
    }

    /// A group whose context is a child of `parent`.
    pub fn with_context(parent: &Context) -> Self {
        let (context, cancel) = parent.with_cancel();
        let (first_error, first_panic) = (Mutex::new(None), Mutex::new(None));
        Self {
            shared: Arc::new(Shared {
                context,
                cancel,
                first_error,
                first_panic,
            }),
            members: WaitGroup::new(),
            limit: None,
        }
    }

    /// Lets at most `limit` of the goroutines that are started from now on run at once.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[must_use]
    #[track_caller]
    pub fn limit(mut self, limit: usize) -> Self {
        assert!(limit > 0, "an `ErrGroup`'s limit must not be zero");
        self.limit = Some(Arc::new(Semaphore::new(limit)));
        self
    }

    /// The context that each goroutine is given.
    pub fn context(&self) -> &Context {
        &self.shared.context
    }

    /// Runs `f` in a new goroutine. At the limit, it first waits for another to finish.
    #[track_caller]
    pub fn go(&self, f: impl FnOnce(&Context) -> Result<(), E> + Send + 'static) {
        let task = Task {
            _permit: self.limit.as_ref().map(Semaphore::acquire_owned),
            shared: Arc::clone(&self.shared),
            started: false,
        };
        self.members.go(move || task.run(f));
    }

    /// Waits for every goroutine, and returns the first error.
    ///
    /// # Panics
    ///
    /// If a goroutine panicked, this resumes the first such panic.
    pub fn wait(self) -> Result<(), E> {
        self.members.wait();
        if let Some(panic) = self.shared.first_panic.lock().take() {
            panic::resume_unwind(panic);
        }
        self.shared.first_error.lock().take().map_or(Ok(()), Err)
    }
}

impl<E: Send + 'static> Default for ErrGroup<E> {
    fn default() -> Self {
        Self::new()
    }
}

impl<E> Drop for ErrGroup<E> {
    fn drop(&mut self) {
        self.shared.cancel.cancel();
    }
}

impl<E> fmt::Debug for ErrGroup<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ErrGroup")
            .field("members", &self.members)
            .field("context", &self.shared.context)
            .finish_non_exhaustive()
    }
}
