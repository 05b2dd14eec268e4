//! The public face of a context: claiming and switching.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use crate::backend::{Backend, Visit, dispatch};
use crate::header::{Header, Life, Raw};

/// The kernel's id for a thread.
pub type OsTid = libc::pid_t;

/// The least free stack on which [`Claimed::visit`] runs its closure: enough to take a backtrace.
const VISIT_ROOM: usize = 32 << 10;

/// What runs in a context, and the data that it keeps beside the context's frames.
///
/// A body is made, used and dropped on different threads.
pub trait Body: Sync + Sized + 'static {
    /// The setting that raises the stack limit, for the overflow message.
    const STACK_SETTING: &'static str;

    /// Runs on the context's own stack and TLS when it is first resumed. Returning ends the context
    /// and goes back to the caller of [`Claimed::enter`]; only [`retire`](crate::retire) should bring that about,
    /// since the context can never be claimed again. A panic that escapes aborts the process.
    fn run(this: Context<Self>);

    /// Names the context for the overflow message. It is called in a signal handler, so it must
    /// neither allocate nor lock.
    fn describe(&self, out: &mut dyn fmt::Write) -> fmt::Result;
}

/// A stack with its own thread-local storage. This handle is one pointer, aligned to 64 bytes, and
/// is valid until the context is retired. A context that is never retired is leaked.
#[repr(transparent)]
pub struct Context<B> {
    pub(crate) raw: Raw,
    body: PhantomData<*mut B>,
}

// SAFETY: a handle gives only `&B`, and the right to run is handed over through the latch. The frames
// may hold values that are not `Send`, but all that those can refer to as "their thread's" is the
// context's own TLS, which moves with them.
unsafe impl<B: Sync> Send for Context<B> {}
// SAFETY: as above.
unsafe impl<B: Sync> Sync for Context<B> {}

impl<B> Context<B> {
    #[inline(always)]
    pub(crate) fn new(raw: Raw) -> Self {
        Self {
            raw,
            body: PhantomData,
        }
    }

    /// The handle as a pointer.
    #[inline(always)]
    pub fn into_raw(self) -> NonNull<()> {
        self.raw.0.cast()
    }

    /// The inverse of [`into_raw`](Self::into_raw).
    ///
    /// # Safety
    /// The pointer came from a context with this body type.
    #[inline(always)]
    pub unsafe fn from_raw(pointer: NonNull<()>) -> Self {
        Self::new(Raw(pointer.cast()))
    }

    #[inline(always)]
    pub(crate) fn body_ptr(self) -> *mut B {
        self.raw
            .0
            .as_ptr()
            .wrapping_byte_add(std::mem::offset_of!(Header<B>, body))
            .cast()
    }

    /// The body. Its first 32 bytes share a cache line with the state of the switch.
    ///
    /// # Safety
    /// The context is not retired during `'a`.
    #[inline(always)]
    pub unsafe fn body<'a>(self) -> &'a B {
        // SAFETY: by the contract.
        unsafe { &*self.body_ptr() }
    }

    /// The stack size that was asked for.
    ///
    /// # Safety
    /// The context has not been retired.
    #[inline]
    pub unsafe fn stack_size(self) -> usize {
        self.raw.cold().stack_size
    }

    /// Starts to load what a switch to `other` touches, on the guess that it has stopped about where
    /// this context last did, and its copies of the thread-locals that this one has at `locals`.
    /// `other` is not read, and may have been retired.
    ///
    /// # Safety
    /// The caller is running in this context.
    #[inline(always)]
    pub unsafe fn prefetch(self, other: Self, locals: &[*const u8]) {
        crate::fast::prefetch(other.raw, self.raw, locals);
    }

    /// Whether the context is running, or has run since [`Claimed::trim`] was last called.
    ///
    /// # Safety
    /// The context has not been retired.
    #[inline]
    pub unsafe fn is_untrimmed(self) -> bool {
        self.raw.core().untrimmed.load(Relaxed)
    }

    /// Whether it has been resumed so often that [`try_claim`](Self::try_claim) would interrupt every
    /// core.
    ///
    /// # Safety
    /// The context has not been retired.
    pub unsafe fn is_in_demand(self) -> bool {
        self.raw.core().latch.is_in_demand()
    }

    /// Takes the exclusive right to a suspended context. It fails while the context runs, is still
    /// switching out, or is claimed; on kernels without guard markers, also for the moment in which
    /// another context takes its guard.
    ///
    /// # Safety
    /// The context has not been retired.
    pub unsafe fn try_claim(self) -> Option<Claimed<B>> {
        self.raw.core().latch.try_acquire().then(|| Claimed(self))
    }

    /// As [`try_claim`](Self::try_claim), but faster, for whoever is next to resume the context.
    ///
    /// # Safety
    /// The context has not been retired, and each such call for it happens after the one before has
    /// returned.
    #[inline(always)]
    pub unsafe fn try_claim_in_turn(self) -> Option<Claimed<B>> {
        // SAFETY: by the contract.
        match unsafe { self.raw.core().latch.try_acquire_in_turn() } {
            true => Some(Claimed(self)),
            false => None,
        }
    }

    /// Waits until [`try_claim`](Self::try_claim) succeeds, for a context that is known to be
    /// suspended or on its way there.
    ///
    /// # Safety
    /// The context has not been retired.
    pub unsafe fn claim(self) -> Claimed<B> {
        let mut yields = 0..100;
        loop {
            // SAFETY: by the contract.
            match unsafe { self.try_claim() } {
                Some(claimed) => return claimed,
                None if yields.next().is_some() => thread::yield_now(),
                // The holder may have been paused, by a monitor that rescues only threads that sleep.
                None => thread::sleep(Duration::from_micros(50)),
            }
        }
    }
}

impl<B> Clone for Context<B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B> Copy for Context<B> {}

impl<B> PartialEq for Context<B> {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl<B> Eq for Context<B> {}

impl<B> Hash for Context<B> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.raw.hash(state);
    }
}

impl<B> fmt::Debug for Context<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({:p})", self.raw.0)
    }
}

/// The exclusive right to a suspended context. Dropping it lets others claim the context.
#[repr(transparent)]
pub struct Claimed<B>(Context<B>);

impl<B> Claimed<B> {
    /// The context that is claimed.
    #[inline(always)]
    pub fn context(&self) -> Context<B> {
        self.0
    }

    /// Passes the latch on to a backend, with the guard in place.
    #[inline(always)]
    fn into_runnable(self) -> Raw {
        let raw = ManuallyDrop::new(self).0.raw;
        raw.core().untrimmed.store(true, Relaxed);
        // SAFETY: the latch is ours.
        unsafe { raw.arm() };
        raw
    }

    /// Runs this context, and whichever ones it switches to, until one of them calls [`leave`].
    #[inline]
    pub fn enter(self) {
        let raw = self.into_runnable();
        // SAFETY: the latch is ours.
        dispatch!(raw.core().kind, K => unsafe { K::enter(raw) });
    }

    /// Runs `f` on top of the context's frames and on its TLS, as for a backtrace, and leaves the
    /// context suspended as before. A panic in `f` goes on in the caller.
    ///
    /// Returns false, without calling `f`, if the context never started or has under 32 KiB of its
    /// stack left.
    pub fn visit(&mut self, f: &mut (dyn FnMut() + Send)) -> bool {
        let raw = self.0.raw;
        let stack = raw.cold().stack.range();
        if !self.has_started()
            || !(stack.start + VISIT_ROOM..stack.end).contains(&raw.core().sp.load(Relaxed))
        {
            return false;
        }
        raw.core().untrimmed.store(true, Relaxed);
        let mut visit = Visit::new(f);
        // SAFETY: the latch is ours, and the context has started.
        unsafe {
            raw.arm();
            dispatch!(raw.core().kind, K => K::visit(raw, &mut visit));
        }
        visit.finish();
        true
    }

    /// Whether the context has ever run.
    pub fn has_started(&self) -> bool {
        self.0.raw.core().life.get() != Life::Unstarted
    }

    /// Gives the pages below the live frames back to the OS.
    pub fn trim(&mut self) {
        self.0.raw.core().untrimmed.store(false, Relaxed);
        if self.has_started() {
            // SAFETY: the latch is ours.
            dispatch!(self.0.raw.core().kind, K => unsafe { K::trim(self.0.raw) });
        }
    }

    /// The thread that stands in for the context on the portable backend; `None` on the fast one.
    #[inline]
    pub fn thread_id(&self) -> Option<OsTid> {
        // SAFETY: the latch is ours.
        dispatch!(self.0.raw.core().kind, K => unsafe { K::thread_id(self.0.raw) })
    }
}

impl<B> Drop for Claimed<B> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the latch is ours, and the context is suspended.
        unsafe { self.0.raw.release() };
    }
}

impl<B> fmt::Debug for Claimed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Claimed").field(&self.0).finish()
    }
}

/// Suspends `from` and resumes `to`. `from` can be claimed only once the thread is off its stack
/// and its TLS, so it may be made known to others before this call. It returns when `from` is next
/// resumed, perhaps by another thread.
///
/// # Safety
/// The caller is running in `from`, and not inside [`Claimed::visit`].
#[inline(always)]
pub unsafe fn switch<B>(from: Context<B>, to: Claimed<B>) {
    let to = to.into_runnable();
    // SAFETY: a running context holds its own latch, and both have the process's one backend.
    dispatch!(from.raw.core().kind, K => unsafe { K::suspend(from.raw, Some(to)) });
}

/// Suspends `from` and returns from the [`Claimed::enter`] that led to it.
///
/// # Safety
/// As for [`switch`].
#[inline(always)]
pub unsafe fn leave<B>(from: Context<B>) {
    // SAFETY: a running context holds its own latch.
    dispatch!(from.raw.core().kind, K => unsafe { K::suspend(from.raw, None) });
}

/// Gives the pages below the caller's frames back to the OS, for a context that is too busy to be
/// claimed and trimmed.
///
/// # Safety
/// The caller is running in `this`.
pub unsafe fn trim_running<B>(this: Context<B>) {
    // SAFETY: by the contract.
    unsafe { this.raw.trim_from_inside() };
}

/// While `adopt` is true, libc takes the context for the very thread that runs it, so that
/// `pthread_setaffinity_np(pthread_self(), ..)` and priority-inheriting mutexes work.
///
/// This changes the id by which libc knows a lock's owner. So a recursive, error-checking or robust
/// pthread mutex, or the write side of a pthread rwlock, must be relocked and unlocked in the same
/// state in which it was locked. It may be held through a whole adoption, since the old id comes
/// back. Rust's locks and plain pthread mutexes do not depend on the id.
///
/// # Safety
/// The caller is running in `this`. Until the adoption ends, only this thread resumes `this`, and it
/// adopts no other context.
pub unsafe fn adopt_thread<B>(this: Context<B>, adopt: bool) {
    // SAFETY: a running context holds its own latch.
    dispatch!(this.raw.core().kind, K => unsafe { K::adopt_thread(this.raw, adopt) });
}
