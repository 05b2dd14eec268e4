//! What a context knows of the goroutine that runs in it.

use super::{Context, Fresh, G, Machine, Sched, Worker, life};
use gmp_park::Reason;
use std::fmt;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, Ordering};

/// The fields are relaxed where nothing else is said: the claim on the context, a run queue or a
/// freeze orders them. The first 32 bytes are those that a wake-up and a switch touch.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Slot {
    /// The M that is resuming the context.
    worker: AtomicPtr<Worker>,
    sched: AtomicPtr<Sched>,
    /// The M that the goroutine has locked itself to.
    pinned: AtomicPtr<Machine>,
    /// One more than the code of the reason for which it last waited, or 0 while it runs.
    reason: AtomicU8,
    pub(super) abandoned: AtomicBool,
    /// The janitor could not claim the context, and asks it to trim its own stack.
    pub(super) trim_wanted: AtomicBool,
    /// Whether `sample` says when the goroutine became runnable.
    pub(crate) is_sampled: AtomicBool,
    /// When it last began to wait, by the coarse clock.
    pub(crate) since: AtomicU32,
    /// The context that this one last woke, which may be long gone.
    last_woken: AtomicPtr<()>,
    g: AtomicPtr<()>,
    pub(crate) sample: AtomicU64,
    /// Tells the context's loop to return.
    pub(super) retiring: AtomicBool,
}

impl Slot {
    /// Moves a goroutine in. The caller is inside `worker`'s scheduler.
    #[inline]
    pub(super) fn start(&self, worker: &Worker, fresh: Fresh) {
        self.sched
            .store(ptr::from_ref(worker.sched()).cast_mut(), Ordering::Relaxed);
        // Release pairs with `g_of`.
        self.g
            .store(fresh.into_g().into_raw().as_ptr(), Ordering::Release);
    }

    /// Moves the goroutine out. The caller is inside the scheduler.
    #[inline]
    pub(super) fn vacate(&self) {
        self.g.store(ptr::null_mut(), Ordering::Relaxed);
    }

    /// The goroutine, if there is one.
    ///
    /// # Safety
    ///
    /// It cannot end while the caller uses the result.
    #[inline]
    pub(crate) unsafe fn g(&self) -> Option<G> {
        // SAFETY: the caller's promise.
        NonNull::new(self.g.load(Ordering::Acquire)).map(|raw| unsafe { G::from_raw(raw) })
    }

    /// The goroutine, if there is one and it belongs to `sched`.
    ///
    /// # Safety
    ///
    /// `sched` is frozen while the caller uses the result.
    pub(crate) unsafe fn g_of(&self, sched: &Sched) -> Option<G> {
        // SAFETY: the goroutine is read first. If it is another runtime's, `sched` can have started
        // nothing here since, so the comparison fails. If it is ours, it cannot end.
        unsafe { self.g() }.filter(|_| self.belongs_to(sched))
    }

    #[inline]
    pub(super) fn belongs_to(&self, sched: &Sched) -> bool {
        ptr::eq(self.sched.load(Ordering::Relaxed), sched)
    }

    /// # Safety
    ///
    /// A goroutine is here, and cannot end during `'a`.
    #[inline]
    pub(super) unsafe fn sched<'a>(&self) -> &'a Sched {
        // SAFETY: a scheduler outlives its goroutines.
        unsafe { &*self.sched.load(Ordering::Relaxed) }
    }

    #[inline]
    pub(super) fn set_worker(&self, worker: &Worker) {
        self.worker
            .store(ptr::from_ref(worker).cast_mut(), Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn worker(&self) -> *const Worker {
        self.worker.load(Ordering::Relaxed)
    }

    /// Only for prefetching.
    #[inline]
    pub(super) fn last_woken(&self) -> Option<Context> {
        // SAFETY: it came from `set_last_woken`.
        NonNull::new(self.last_woken.load(Ordering::Relaxed))
            .map(|raw| unsafe { Context::from_raw(raw) })
    }

    #[inline]
    pub(super) fn set_last_woken(&self, context: Context) {
        self.last_woken
            .store(context.into_raw().as_ptr(), Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn pinned(&self) -> Option<NonNull<Machine>> {
        NonNull::new(self.pinned.load(Ordering::Relaxed))
    }

    pub(super) fn set_pinned(&self, machine: Option<&Machine>) {
        self.pinned.store(
            machine.map_or(ptr::null(), ptr::from_ref).cast_mut(),
            Ordering::Relaxed,
        );
    }

    /// Why the goroutine waits, or waited if it is queued.
    pub(crate) fn reason(&self) -> Option<Reason> {
        Reason::from_code(self.reason.load(Ordering::Relaxed).checked_sub(1)?)
    }

    #[inline]
    pub(super) fn set_reason(&self, reason: Option<Reason>) {
        self.reason.store(
            reason.map_or(0, |reason| reason as u8 + 1),
            Ordering::Relaxed,
        );
    }
}

impl gmp_context::Body for Slot {
    const STACK_SETTING: &'static str =
        "gmp::Builder::stack_size or gmp::RuntimeBuilder::stack_size";

    fn run(this: Context) {
        life::serve(this);
    }

    fn describe(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        // SAFETY: the overflow has stopped the goroutine for good.
        match unsafe { self.g() } {
            Some(g) => write!(out, "{g} (spawned at {})", g.site()),
            None => out.write_str("a goroutine"),
        }
    }
}
