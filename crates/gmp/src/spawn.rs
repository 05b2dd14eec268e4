//! Starting goroutines.

use crate::identity::Identity;
use crate::inspect::hooks;
use crate::sched::{Current, Fresh, Sched, Site, discard_late_work, next_id};
use crate::scope::ScopeState;
use crate::{JoinHandle, runtime};
use std::io;
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::Arc;

/// Starts a goroutine, on the caller's runtime or the default one, and returns at once.
///
/// A panic ends only that goroutine, and [`JoinHandle::join`] returns it.
///
/// ```
/// let answer = gmp::go(|| 6 * 7);
/// assert_eq!(answer.join().unwrap(), 42);
/// ```
///
/// # Panics
///
/// If the default runtime is needed and cannot start, as with a malformed `GOMAXPROCS`.
#[inline]
#[track_caller]
pub fn go<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    // SAFETY: nothing is borrowed.
    unsafe { spawn(runtime::current(), Options::at(Location::caller()), f) }
}

/// Starts a goroutine with a name or a stack size of its own.
///
/// ```
/// let worker = gmp::Builder::new().name("worker").stack_size(64 << 20);
/// let name = worker.go(|| gmp::current().name().map(String::from))?;
/// assert_eq!(name.join().unwrap().as_deref(), Some("worker"));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    name: Option<String>,
    stack_size: Option<usize>,
}

impl Builder {
    /// No name, and the runtime's stack size.
    pub fn new() -> Self {
        Self::default()
    }

    /// The name that panics, dumps and traces show.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The limit on the stack, in bytes. Only the pages in use take memory.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.stack_size = Some(bytes);
        self
    }

    /// Starts the goroutine, as [`go`] does.
    ///
    /// # Errors
    ///
    /// If the stack size is out of range, or the default runtime is needed and cannot start.
    #[track_caller]
    pub fn go<T: Send + 'static>(
        self,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<JoinHandle<T>> {
        let options = self.into_options()?;
        // SAFETY: nothing is borrowed.
        Ok(unsafe { spawn(runtime::try_current()?, options, f) })
    }

    #[track_caller]
    pub(crate) fn into_options(self) -> io::Result<Options> {
        let mut identity = Identity::new(next_id(1), self.name);
        identity.stack_size = self.stack_size.map(runtime::check_stack_size).transpose()?;
        Ok(Options {
            identity: Some(Arc::new(identity)),
            ..Options::at(Location::caller())
        })
    }
}

/// Everything about a new goroutine but its closure.
pub(crate) struct Options {
    pub(crate) site: Site,
    pub(crate) identity: Option<Arc<Identity>>,
    pub(crate) scope: Option<NonNull<ScopeState>>,
}

impl Options {
    #[inline]
    pub(crate) fn at(site: Site) -> Self {
        Self {
            site,
            identity: None,
            scope: None,
        }
    }
}

/// # Safety
///
/// Whatever `f` and its result borrow, and the scope, outlive the goroutine and the handle.
#[inline]
pub(crate) unsafe fn spawn<T: Send>(
    sched: &Sched,
    options: Options,
    f: impl FnOnce() -> T + Send,
) -> JoinHandle<T> {
    let current = Current::get();
    // SAFETY: the caller's promise.
    let fresh = unsafe {
        Fresh::new(
            current.map(Current::worker),
            f,
            options.site,
            options.identity,
            options.scope,
        )
    };
    let g = fresh.g();
    launch(sched, current, fresh);
    // SAFETY: we made the record, with this result type.
    unsafe { JoinHandle::new(g) }
}

fn launch(sched: &Sched, current: Option<Current>, fresh: Fresh) {
    if let Some(current) = current.filter(|current| ptr::eq(current.sched(), sched)) {
        current.worker().machine().data().count_spawned();
        current.with_entry(|entry| entry.spawn(hooks::ready(entry.worker(), fresh.into())));
        return current.yield_if_asked();
    }
    sched.host().count_spawned_outside();
    sched.submit(hooks::ready_outside(sched, fresh.into()));
    discard_late_work(sched);
}
