//! Waiting for a goroutine's outcome.

use crate::Goroutine;
use crate::sched::{Current, G, Joiner, Parker, Progress};
use gmp_park::{Park, Reason};
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::task::{self, Poll};
use std::{fmt, thread};

/// The right to wait for a goroutine, by [`join`](Self::join) or as a future. Dropping it lets the
/// goroutine run on alone.
pub struct JoinHandle<T> {
    g: G,
    /// The outcome has been taken.
    spent: bool,
    outcome: PhantomData<T>,
}

// SAFETY: it only ever moves the `T` out, and `&self` reaches only atomics and constants.
unsafe impl<T: Send> Send for JoinHandle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for JoinHandle<T> {}
impl<T> Unpin for JoinHandle<T> {}
impl<T> UnwindSafe for JoinHandle<T> {}
impl<T> RefUnwindSafe for JoinHandle<T> {}

impl<T> JoinHandle<T> {
    /// # Safety
    ///
    /// The caller is the handle of `g`, whose result is a `T`.
    #[inline]
    pub(crate) unsafe fn new(g: G) -> Self {
        Self {
            g,
            spent: false,
            outcome: PhantomData,
        }
    }

    /// Waits for the goroutine to end, and returns its value.
    ///
    /// # Errors
    ///
    /// The goroutine's panic; or a `String` with the cause if it could get no stack or its runtime
    /// was dropped.
    #[inline]
    pub fn join(mut self) -> thread::Result<T> {
        if self.g.progress() == Progress::Unfinished {
            wait(self.g);
        }
        self.take()
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.g.progress() != Progress::Unfinished
    }

    /// The goroutine.
    pub fn goroutine(&self) -> Goroutine {
        Goroutine(self.g.identity())
    }

    #[inline]
    fn take(&mut self) -> thread::Result<T> {
        assert!(!self.spent, "this JoinHandle has already given its outcome");
        if self.g.progress() != Progress::Done {
            return Err(abandoned(self.g));
        }
        self.spent = true;
        // SAFETY: the goroutine is done, so the outcome is ours, and `spent` allows this once.
        unsafe { self.g.take_outcome() }
    }
}

#[cold]
fn abandoned(g: G) -> Box<dyn std::any::Any + Send> {
    Box::new(format!("{g} was abandoned: its runtime was dropped"))
}

fn wait(g: G) {
    g.forget_poll();
    if g.register(Joiner::Parked(Parker::waker())).is_ok() {
        // SAFETY: whoever takes the joiner out of the record wakes it, once.
        unsafe {
            match Current::get() {
                Some(current) => current.park_for(g),
                None => Parker::park(Reason::Join),
            }
        }
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = thread::Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        if !self.is_finished()
            && self
                .g
                .register(Joiner::Task(Box::new(cx.waker().clone())))
                .is_ok()
        {
            return Poll::Pending;
        }
        Poll::Ready(self.take())
    }
}

impl<T> Drop for JoinHandle<T> {
    #[inline]
    fn drop(&mut self) {
        if self.spent || !self.g.detach() {
            // SAFETY: the goroutine is done, so the record is ours, with the outcome unless spent.
            unsafe {
                if !self.spent {
                    self.g.drop_outcome();
                }
                self.g.free(Current::get().map(Current::worker));
            }
        }
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinHandle({})", self.g)
    }
}
