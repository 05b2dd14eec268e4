//! What the run queues hold.

use super::{Context, Fresh, G, Slot};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

const FRESH_TAG: usize = 1;

/// The right to run a goroutine, in one word. Resuming one touches its context and not its record.
pub(crate) struct Runnable(NonNull<()>);

// SAFETY: both `Fresh` and `Context` are `Send`.
unsafe impl Send for Runnable {}

pub(super) enum Work {
    Start(Fresh),
    /// The context may still be switching out on another M.
    Resume(Context),
}

impl Runnable {
    /// # Safety
    ///
    /// The goroutine in `context` is suspended or about to be, and this is the one right to resume it.
    #[inline]
    pub(super) unsafe fn resume(context: Context) -> Self {
        Self(context.into_raw())
    }

    /// The pointer that a queue holds for `g` until it starts.
    #[inline]
    pub(super) fn pointer_of(g: G) -> NonNull<()> {
        g.into_raw().map_addr(|addr| addr | FRESH_TAG)
    }

    /// The record, if the goroutine has not started.
    #[inline]
    pub(crate) fn fresh(&self) -> Option<G> {
        // SAFETY: the tag is an offset into a record, and we are its runner.
        (self.0.addr().get() & FRESH_TAG != 0)
            .then(|| unsafe { G::from_raw(self.0.byte_sub(FRESH_TAG)) })
    }

    /// The context, if the goroutine has started.
    #[inline]
    pub(super) fn context(&self) -> Option<Context> {
        Self::context_at(self.0)
    }

    /// The same, from a pointer that a queue holds or has held.
    #[inline]
    pub(super) fn context_at(raw: NonNull<()>) -> Option<Context> {
        // SAFETY: with no tag it is a context.
        (raw.addr().get() & FRESH_TAG == 0).then(|| unsafe { Context::from_raw(raw) })
    }

    /// The slot, if the goroutine has started.
    pub(crate) fn slot(&self) -> Option<&Slot> {
        // SAFETY: its goroutine cannot end before we resume it.
        self.context().map(|context| unsafe { context.body() })
    }

    /// The record, which lives for as long as `self`.
    pub(crate) fn g(&self) -> G {
        // SAFETY: as in `slot`.
        let started = || unsafe { self.slot()?.g() };
        self.fresh()
            .or_else(started)
            .expect("a runnable context has a goroutine")
    }

    #[inline]
    pub(super) fn into_work(self) -> Work {
        let this = ManuallyDrop::new(self);
        // SAFETY: the tag says which of the two went in.
        unsafe {
            match this.fresh() {
                Some(g) => Work::Start(Fresh::from_g(g)),
                None => Work::Resume(Context::from_raw(this.0)),
            }
        }
    }
}

impl From<Fresh> for Runnable {
    #[inline]
    fn from(fresh: Fresh) -> Self {
        Self(Self::pointer_of(fresh.into_g()))
    }
}

impl From<Work> for Runnable {
    #[inline]
    fn from(work: Work) -> Self {
        match work {
            Work::Start(fresh) => fresh.into(),
            Work::Resume(context) => Self(context.into_raw()),
        }
    }
}

/// Only a runtime that stops drops these. A goroutine that has started stays as it is, abandoned.
impl Drop for Runnable {
    fn drop(&mut self) {
        drop(Self(self.0).into_work());
    }
}

// SAFETY: it is its pointer.
unsafe impl gmp_proc::Task for Runnable {
    #[inline]
    fn into_raw(self) -> NonNull<()> {
        ManuallyDrop::new(self).0
    }

    #[inline]
    unsafe fn from_raw(raw: NonNull<()>) -> Self {
        Self(raw)
    }
}
