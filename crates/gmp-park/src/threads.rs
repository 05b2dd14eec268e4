//! Parking for plain threads.

use crate::shim::{Arc, Condvar, Mutex, MutexGuard, thread_local};
use crate::{Claim, Park, Reason};
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::PoisonError;
use std::time::Instant;

/// Parks the calling OS thread. It leaves the token of `std::thread::park` alone.
#[derive(Clone, Copy, Debug)]
pub struct Threads;

/// Names a waiting thread. The pointer is aligned to 8, so that a caller may tag it.
#[derive(Clone, Copy, Debug)]
pub struct ThreadWaker(NonNull<Bell>);

// SAFETY: it points to a `Bell`, which is `Sync`.
unsafe impl Send for ThreadWaker {}
// SAFETY: as above.
unsafe impl Sync for ThreadWaker {}

impl ThreadWaker {
    /// The waker as a pointer.
    pub fn into_raw(self) -> NonNull<()> {
        self.0.cast()
    }

    /// The inverse of [`into_raw`](Self::into_raw).
    pub fn from_raw(raw: NonNull<()>) -> Self {
        Self(raw.cast())
    }
}

#[derive(Default)]
#[repr(align(8))]
struct Bell {
    rung: Mutex<bool>,
    changed: Condvar,
}

impl Bell {
    fn lock(&self) -> MutexGuard<'_, bool> {
        self.rung.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait(&self, mut deadline: Option<Instant>, claim: &Claim) {
        let mut rung = self.lock();
        while !std::mem::take(&mut *rung) {
            rung = match deadline.map(|at| at.saturating_duration_since(Instant::now())) {
                None => self
                    .changed
                    .wait(rung)
                    .unwrap_or_else(PoisonError::into_inner),
                Some(left) if !left.is_zero() => {
                    let woken = self.changed.wait_timeout(rung, left);
                    woken.unwrap_or_else(PoisonError::into_inner).0
                }
                Some(_) if claim.bid(Claim::TIMED_OUT) => return,
                Some(_) => {
                    deadline = None;
                    rung
                }
            };
        }
    }
}

thread_local! {
    static BELL: Arc<Bell> = Arc::new(Bell::default());
    /// Serves waits in destructors that run after `BELL`'s. It lives until the end of one wait.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static LATE_BELL: Cell<Option<NonNull<Bell>>> = Cell::new(None);
}

// SAFETY: `wait` returns only once the bell has rung or its own bid has won, and the bell's mutex
// orders the waker's writes before the return.
unsafe impl Park for Threads {
    type Waker = ThreadWaker;

    fn waker() -> ThreadWaker {
        let pointer = |raw: *const Bell| NonNull::new(raw.cast_mut()).expect("an Arc is not null");
        let bell = BELL.try_with(|bell| pointer(Arc::as_ptr(bell)));
        ThreadWaker(bell.unwrap_or_else(|_| {
            LATE_BELL.with(|late| {
                let make = || pointer(Arc::into_raw(Arc::new(Bell::default())));
                let bell = late.get().unwrap_or_else(make);
                late.set(Some(bell));
                bell
            })
        }))
    }

    unsafe fn park(reason: Reason) {
        // SAFETY: the caller's promise; with no deadline the claim is not used.
        unsafe { Self::park_until(reason, None, &Claim::new()) }
    }

    unsafe fn park_until(_: Reason, deadline: Option<Instant>, claim: &Claim) {
        // SAFETY: one of this thread's two thread-locals keeps the bell alive.
        unsafe { Self::waker().0.as_ref() }.wait(deadline, claim);
        if let Some(late) = LATE_BELL.with(Cell::take) {
            // SAFETY: it came from `Arc::into_raw`, and the cell no longer has it.
            drop(unsafe { Arc::from_raw(late.as_ptr()) });
        }
    }

    unsafe fn wake(waker: ThreadWaker) {
        // SAFETY: the waiter keeps the bell alive until it rings. Our own count covers the
        // notification after that, when the waiter's thread may already be gone.
        let bell = unsafe {
            Arc::increment_strong_count(waker.0.as_ptr());
            Arc::from_raw(waker.0.as_ptr())
        };
        *bell.lock() = true;
        bell.changed.notify_one();
    }
}
