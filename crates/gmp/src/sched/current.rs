//! The running goroutine, found through its own TLS.

use super::{Context, Entry, G, Sched, Slot, Worker};
use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;

#[repr(C, align(32))]
struct Here {
    /// The M that runs this context's goroutine now. It is null on a plain thread, and from just
    /// before a switch until just after, so that the signal handler never sees a stale M.
    worker: Cell<*const Worker>,
    context: Cell<Option<Context>>,
    /// Asking libc for it would be a call on each entry.
    errno: Cell<*const Cell<c_int>>,
    /// Live guards from `lock_os_thread`.
    locks: Cell<usize>,
}

thread_local! {
    static HERE: Here = const {
        Here { worker: Cell::new(ptr::null()), context: Cell::new(None), errno: Cell::new(ptr::null()), locks: Cell::new(0) }
    };
}

/// Proof that the caller is a goroutine. It must not be kept beyond the call that got it.
#[derive(Clone, Copy)]
pub(crate) struct Current(*const Here);

impl Current {
    #[inline]
    pub(crate) fn get() -> Option<Self> {
        HERE.with(|here| (!here.worker.get().is_null()).then_some(Self(here)))
    }

    /// On a context's first entry: makes its TLS know it.
    pub(super) fn adopt(context: Context) -> Self {
        HERE.with(|here| {
            here.context.set(Some(context));
            here.errno.set(gmp_stack::errno_location().cast());
            Self(here)
        })
    }

    #[inline]
    fn here<'a>(self) -> &'a Here {
        // SAFETY: a context owns its TLS, so the address holds wherever the goroutine runs.
        unsafe { &*self.0 }
    }

    #[inline]
    pub(super) fn context(self) -> Context {
        // SAFETY: `adopt` has set it before anything sets `worker`.
        unsafe { self.here().context.get().unwrap_unchecked() }
    }

    #[inline]
    pub(super) fn errno<'a>(self) -> &'a Cell<c_int> {
        // SAFETY: `adopt` has set it, to a place in the context's own TLS.
        unsafe { &*self.here().errno.get() }
    }

    #[inline]
    pub(super) fn slot<'a>(self) -> &'a Slot {
        // SAFETY: a context that runs is not retired.
        unsafe { self.context().body() }
    }

    /// The goroutine's M. It must not be kept across a wait or a call to the user's code.
    #[inline]
    pub(crate) fn worker<'a>(self) -> &'a Worker {
        // SAFETY: an M lives for as long as it runs a goroutine.
        unsafe { &*self.here().worker.get() }
    }

    #[inline]
    pub(crate) fn sched<'a>(self) -> &'a Sched {
        self.worker().sched()
    }

    #[inline]
    pub(crate) fn g(self) -> G {
        // SAFETY: the goroutine is the caller.
        unsafe { self.slot().g() }.expect("a user's code runs only in a goroutine")
    }

    /// Enters the scheduler.
    #[inline]
    pub(super) fn enter<'a>(self) -> Entry<'a> {
        self.worker()
            .enter()
            .expect("the scheduler runs none of the user's code")
    }

    /// Runs `f` inside the scheduler, whose system calls leave the goroutine's `errno` alone.
    #[inline]
    pub(crate) fn with_entry<R>(self, f: impl FnOnce(&mut Entry<'_>) -> R) -> R {
        let errno = self.errno().get();
        let result = f(&mut self.enter());
        self.errno().set(errno);
        result
    }

    /// Starts to load what resuming `other` touches.
    #[inline(always)]
    pub(super) fn prefetch(self, other: Context) {
        let locals = [self.0.cast(), self.here().errno.get().cast()];
        // SAFETY: we run in this context.
        unsafe { self.context().prefetch(other, &locals) };
    }

    /// Just before a switch.
    #[inline]
    pub(super) fn depart(self) {
        self.here().worker.set(ptr::null());
    }

    /// Runs `f`, which must not unwind, as a plain thread would: its waits block the thread.
    pub(super) fn as_plain_thread(self, f: impl FnOnce()) {
        let worker = self.here().worker.replace(ptr::null());
        f();
        self.here().worker.set(worker);
    }

    /// Just after a switch: takes up the entry of the M that resumed this context.
    #[inline]
    pub(super) fn arrive<'a>(self) -> Entry<'a> {
        self.here().worker.set(self.slot().worker());
        // SAFETY: whoever resumes a goroutine passes its entry on.
        unsafe { self.worker().take_entry() }
    }

    /// Whether the calling thread's kernel state is some goroutine's own.
    pub(super) fn thread_is_locked() -> bool {
        HERE.with(|here| here.locks.get() > 0)
    }

    /// The same, for an M's own TLS while it serves a locked goroutine.
    pub(super) fn set_thread_locked(locked: bool) {
        HERE.with(|here| here.locks.set(locked.into()));
    }

    /// Ties the goroutine to its thread. Calls nest.
    pub(crate) fn lock_thread(self) {
        if self.here().locks.replace(self.here().locks.get() + 1) == 0 {
            self.set_pinned(true);
        }
    }

    /// Undoes one `lock_thread`.
    pub(crate) fn unlock_thread(self) {
        if self.here().locks.replace(self.here().locks.get() - 1) == 1 {
            self.set_pinned(false);
        }
    }

    /// At the goroutine's end: undoes every `lock_thread`, and says whether there was one.
    #[inline]
    pub(super) fn break_thread_locks(self) -> bool {
        let locked = self.here().locks.get() > 0;
        if locked {
            self.here().locks.set(0);
            self.set_pinned(false);
        }
        locked
    }

    #[cold]
    fn set_pinned(self, pinned: bool) {
        self.slot()
            .set_pinned(pinned.then(|| self.worker().machine()));
        // SAFETY: we run in this context, and while it is pinned its M runs no other.
        unsafe { gmp_context::adopt_thread(self.context(), pinned) };
    }
}
