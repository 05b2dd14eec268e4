//! The one way to wait, for goroutines and plain threads alike.

use super::{Alarm, Context, Current, Runnable, Sched};
use crate::inspect::hooks;
use gmp_park::{Claim, Park, Reason, Seat, ThreadWaker, Threads};
use gmp_timer::Monotonic;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;
use std::time::Instant;

const THREAD_TAG: usize = 1;

/// Parks a goroutine, or a plain thread outside one. Channels, locks and sockets wait through it,
/// and so can anything else that is written against [`gmp_park::Park`].
#[derive(Clone, Copy, Debug)]
pub struct Parker;

/// Names a waiting goroutine or thread.
#[derive(Clone, Copy, Debug)]
pub struct Waker(NonNull<()>);

// SAFETY: it is a `Context` or a `ThreadWaker`, which are both `Send` and `Sync`.
unsafe impl Send for Waker {}
// SAFETY: as above.
unsafe impl Sync for Waker {}

enum Sleeper {
    Goroutine(Context),
    Thread(ThreadWaker),
}

impl Waker {
    pub(super) fn into_raw(self) -> NonNull<()> {
        self.0
    }

    pub(super) fn from_raw(raw: NonNull<()>) -> Self {
        Self(raw)
    }

    #[inline]
    fn sleeper(self) -> Sleeper {
        // SAFETY: the tag says which went in, and is an offset within what it points to.
        unsafe {
            match self.0.addr().get() & THREAD_TAG {
                0 => Sleeper::Goroutine(Context::from_raw(self.0)),
                _ => Sleeper::Thread(ThreadWaker::from_raw(self.0.byte_sub(THREAD_TAG))),
            }
        }
    }

    /// Wakes the waiter, through `queue` if it is a goroutine of `sched`.
    ///
    /// # Safety
    ///
    /// As for [`Park::wake`].
    #[inline]
    pub(super) unsafe fn deliver(self, sched: &Sched, queue: impl FnOnce(Runnable)) {
        // SAFETY: a waiting goroutine keeps its context, and this is its one wake-up.
        unsafe {
            match self.sleeper() {
                Sleeper::Goroutine(context) if context.body().belongs_to(sched) => {
                    queue(Runnable::resume(context))
                }
                _ => self.wake_from_afar(),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Park::wake`].
    #[inline(never)]
    unsafe fn wake_from_afar(self) {
        // SAFETY: the caller's promise. The scheduler is alive while its goroutine waits, and our
        // own count covers the rest of `submit`, when that may have ended.
        gmp_stack::keeping_errno(|| unsafe {
            match self.sleeper() {
                Sleeper::Goroutine(context) => {
                    let sched = context.body().sched().to_arc();
                    sched.submit(hooks::ready_outside(&sched, Runnable::resume(context)));
                }
                Sleeper::Thread(thread) => Threads::wake(thread),
            }
        });
    }
}

// SAFETY: a parked goroutine is in no queue until its one wake-up or its timer, which must first
// win the claim, puts it there. The run queues order the waker's writes before the resumption. An
// M runs one goroutine at a time, and changes it only in a park or a checkpoint.
unsafe impl Park for Parker {
    type Waker = Waker;

    #[inline]
    fn waker() -> Waker {
        Waker(match Current::get() {
            Some(current) => current.context().into_raw(),
            None => Threads::waker()
                .into_raw()
                .map_addr(|addr| addr | THREAD_TAG),
        })
    }

    unsafe fn park(reason: Reason) {
        match Current::get() {
            Some(current) => current.park(reason, |_| ()),
            // SAFETY: the caller's promise.
            None => unsafe { park_thread(reason, None, &Claim::new()) },
        }
    }

    #[inline]
    unsafe fn park_until(reason: Reason, deadline: Option<Instant>, claim: &Claim) {
        // SAFETY: the caller's promise.
        unsafe {
            match (deadline, Current::get()) {
                (None, _) => Self::park(reason),
                (Some(deadline), Some(current)) => {
                    park_with_timer(current, reason, deadline, claim)
                }
                (Some(_), None) => park_thread(reason, deadline, claim),
            }
        }
    }

    unsafe fn wake(waker: Waker) {
        // SAFETY: the caller's promise.
        unsafe {
            match Current::get() {
                Some(current) => waker.deliver(current.sched(), |task| {
                    current.prefetch_after(&task);
                    current.with_entry(|entry| entry.ready(hooks::ready(entry.worker(), task)))
                }),
                None => waker.wake_from_afar(),
            }
        }
    }

    #[inline]
    unsafe fn is_abandoned(waker: Waker) -> bool {
        let Sleeper::Goroutine(context) = waker.sleeper() else {
            return false;
        };
        // SAFETY: a waiting goroutine keeps its context.
        unsafe { context.body() }.abandoned.load(Ordering::Relaxed)
    }

    #[inline]
    fn checkpoint() {
        if let Some(current) = Current::get() {
            current.worker().note_progress();
            current.yield_if_asked();
        }
    }

    #[inline]
    fn seat() -> Option<&'static Seat> {
        Current::get().map(|current| current.worker().local().seat.0)
    }

    #[inline]
    fn may_spin() -> bool {
        Current::get().is_none_or(|current| current.worker().may_spin())
    }
}

/// # Safety
///
/// As for [`Park::park_until`].
#[inline(never)]
unsafe fn park_thread(reason: Reason, deadline: Option<Instant>, claim: &Claim) {
    let _waiting = crate::inspect::Waiting::begin(reason, deadline.is_some());
    // SAFETY: the caller's promise.
    unsafe { Threads::park_until(reason, deadline, claim) };
}

/// # Safety
///
/// As for [`Park::park_until`].
unsafe fn park_with_timer(current: Current, reason: Reason, deadline: Instant, claim: &Claim) {
    let mut key = None;
    current.park(reason, |entry| {
        let alarm = Alarm::Wake(current.context(), claim.into());
        key = Some(super::events::set_timer(
            entry.worker().sched(),
            entry.proc(),
            Monotonic::tick(deadline),
            alarm,
        ));
    });
    // A timer that has won is gone. Any other must be gone before `claim` is.
    if let Some(key) = key.filter(|_| claim.winner() != Some(Claim::TIMED_OUT)) {
        current.with_entry(|entry| key.cancel(entry.worker().sched()));
    }
}
