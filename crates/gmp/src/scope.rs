//! Goroutines that borrow.

use crate::sched::{Parker, Sched, Waker};
use crate::spawn::{Options, spawn};
use crate::{Builder, Goroutine, JoinHandle, runtime};
use gmp_park::{Park, Reason};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::panic::{
    AssertUnwindSafe, Location, RefUnwindSafe, UnwindSafe, catch_unwind, resume_unwind,
};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{fmt, io, thread};

/// Runs `f`, whose goroutines may borrow from the caller, and waits for all of them, as
/// [`std::thread::scope`] does.
///
/// ```
/// let mut halves = [vec![3, 1], vec![4, 2]];
/// gmp::scope(|scope| {
///     for half in &mut halves {
///         scope.go(|| half.sort());
///     }
/// });
/// assert_eq!(halves, [[1, 3], [2, 4]]);
/// ```
///
/// # Panics
///
/// Once all have ended: if `f` panicked, or a goroutine did and was not joined.
#[track_caller]
pub fn scope<'env, T>(f: impl for<'s> FnOnce(&'s Scope<'s, 'env>) -> T) -> T {
    let state = ScopeState {
        members: 1.into(),
        owner: None.into(),
        panicked: false.into(),
    };
    let scope = Scope {
        state,
        sched: runtime::current(),
        lifetimes: PhantomData,
    };
    let result = catch_unwind(AssertUnwindSafe(|| f(&scope)));
    // SAFETY: the owner is a member too, so nobody reads its waker before it leaves, and then only
    // the last to leave does. A waker is good for one wait, so it is taken after those of `f`.
    unsafe {
        scope.state.owner.get().write(Some(Parker::waker()));
        if ScopeState::leave((&scope.state).into()).is_none() {
            crate::sched::or_abort(|| Parker::park(Reason::Scope));
        }
    }
    let value = result.unwrap_or_else(|panic| resume_unwind(panic));
    assert!(
        !scope.state.panicked.load(Ordering::Relaxed),
        "a scoped goroutine panicked"
    );
    value
}

/// What a scope shares with its goroutines.
pub(crate) struct ScopeState {
    /// Unfinished goroutines, and the owner until it starts to wait.
    members: AtomicUsize,
    owner: UnsafeCell<Option<Waker>>,
    panicked: AtomicBool,
}

// SAFETY: `members` orders the one write of `owner` before its one read.
unsafe impl Sync for ScopeState {}

impl ScopeState {
    pub(crate) fn note_panic(&self) {
        self.panicked.store(true, Ordering::Relaxed);
    }

    /// Ends a membership. The last member gets the owner to wake. It takes a pointer because the
    /// state may be freed as soon as any other has left.
    ///
    /// # Safety
    ///
    /// The caller is a member, and leaves once.
    #[inline]
    pub(crate) unsafe fn leave(state: NonNull<Self>) -> Option<Waker> {
        // SAFETY: the owner waits while a member remains, and until the last one wakes it. The
        // ordering passes each member's writes on to the last, whose wake-up passes them on.
        unsafe {
            match (*state.as_ptr()).members.fetch_sub(1, Ordering::AcqRel) {
                1 => *state.as_ref().owner.get(),
                _ => None,
            }
        }
    }
}

/// Starts goroutines that may borrow what outlives the call to [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    state: ScopeState,
    sched: &'scope Sched,
    /// Both are invariant, as in `std`: a shorter `'scope` would let a goroutine borrow too little.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl UnwindSafe for Scope<'_, '_> {}
impl RefUnwindSafe for Scope<'_, '_> {}

impl<'scope> Scope<'scope, '_> {
    /// Starts a goroutine on the scope's runtime.
    #[inline]
    #[track_caller]
    pub fn go<T: Send + 'scope>(
        &'scope self,
        f: impl FnOnce() -> T + Send + 'scope,
    ) -> ScopedJoinHandle<'scope, T> {
        self.spawn(Options::at(Location::caller()), f)
    }

    #[inline]
    fn spawn<T: Send + 'scope>(
        &'scope self,
        mut options: Options,
        f: impl FnOnce() -> T + Send + 'scope,
    ) -> ScopedJoinHandle<'scope, T> {
        self.state.members.fetch_add(1, Ordering::Relaxed);
        options.scope = Some((&self.state).into());
        // SAFETY: `scope` waits for every member, and a handle cannot outlive `'scope`.
        ScopedJoinHandle(unsafe { spawn(self.sched, options, f) }, PhantomData)
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl Builder {
    /// Starts the goroutine in `scope`, as [`Scope::go`] does.
    ///
    /// # Errors
    ///
    /// If the stack size is out of range.
    #[track_caller]
    pub fn go_scoped<'scope, T: Send + 'scope>(
        self,
        scope: &'scope Scope<'scope, '_>,
        f: impl FnOnce() -> T + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        Ok(scope.spawn(self.into_options()?, f))
    }
}

/// The right to wait for a goroutine of a [`scope`] before the scope ends.
pub struct ScopedJoinHandle<'scope, T>(JoinHandle<T>, PhantomData<&'scope ()>);

impl<T> ScopedJoinHandle<'_, T> {
    /// As [`JoinHandle::join`].
    ///
    /// # Errors
    ///
    /// The goroutine's panic, which then does not fail the scope.
    #[inline]
    pub fn join(self) -> thread::Result<T> {
        self.0.join()
    }

    /// As [`JoinHandle::is_finished`].
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// The goroutine.
    pub fn goroutine(&self) -> Goroutine {
        self.0.goroutine()
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
