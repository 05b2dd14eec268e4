//! A goroutine's record: one allocation that holds its closure, and later its outcome.
//!
//! The runner and the join handle share it. The `link` word says which of them has let go, and
//! whichever comes second frees the record.
//!
//! ```text
//! OPEN or a joiner --runner ends--> DONE       the handle has the outcome and the record
//!        |         --handle drops-> DETACHED   the runner has them
//!        +--runtime drops--> ABANDONED         as OPEN, but a join fails at once
//! ```

mod fresh;

pub(crate) use fresh::Fresh;

use super::{Waker, Worker, blocks};
use crate::identity::Identity;
use crate::scope::ScopeState;
use gmp_park::Park;
use std::alloc::Layout;
use std::any::Any;
use std::mem::{self, ManuallyDrop};
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::{fmt, task, thread};

/// Where a goroutine was spawned.
pub(crate) type Site = &'static Location<'static>;

type Link = *mut ();
const OPEN: Link = ptr::null_mut();
const DONE: Link = ptr::without_provenance_mut(4);
const DETACHED: Link = ptr::without_provenance_mut(12);
const ABANDONED: Link = ptr::without_provenance_mut(20);
/// Marks a link as a boxed `task::Waker`. A `Waker` uses only the lowest bit.
const TASK_TAG: usize = 2;

/// Reserves `count` goroutine ids, and returns the first.
pub(crate) fn next_id(count: u64) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(count, Ordering::Relaxed)
}

struct Header {
    link: AtomicPtr<()>,
    kind: &'static Kind,
    id: u64,
    site: Site,
    /// An `Arc`, made when somebody first needs it.
    identity: AtomicPtr<Identity>,
    scope: Option<NonNull<ScopeState>>,
}

/// What depends on the types of the closure and its result.
struct Kind {
    layout: Layout,
    payload_offset: usize,
    run: unsafe fn(NonNull<()>) -> bool,
    fail: unsafe fn(NonNull<()>, Box<dyn Any + Send>),
    drop_outcome: unsafe fn(NonNull<()>) -> bool,
}

/// Runs a user's destructor, and says whether it panicked. The panic has been printed by then.
pub(crate) fn contain(f: impl FnOnce()) -> bool {
    let Err(payload) = catch_unwind(AssertUnwindSafe(f)) else {
        return false;
    };
    mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    true
}

/// Whoever waits for a goroutine's end.
pub(crate) enum Joiner {
    Parked(Waker),
    Task(Box<task::Waker>),
}

impl Joiner {
    fn into_link(self) -> Link {
        match self {
            Self::Parked(waker) => waker.into_raw().as_ptr(),
            Self::Task(waker) => Box::into_raw(waker).map_addr(|addr| addr | TASK_TAG).cast(),
        }
    }

    /// # Safety
    ///
    /// The caller has just taken `link` out of a record.
    #[inline]
    unsafe fn from_link(link: Link) -> Option<Self> {
        let raw = NonNull::new(link).filter(|_| link.addr() & DONE.addr() == 0)?;
        if link.addr() & TASK_TAG == 0 {
            return Some(Self::Parked(Waker::from_raw(raw)));
        }
        // SAFETY: it came from `into_link`, and is ours.
        Some(Self::Task(unsafe {
            Box::from_raw(link.map_addr(|addr| addr & !TASK_TAG).cast())
        }))
    }

    pub(super) fn wake_on_drop(self) -> impl Send {
        struct WakeOnDrop(Option<Joiner>);
        impl Drop for WakeOnDrop {
            fn drop(&mut self) {
                self.0.take().into_iter().for_each(Joiner::wake);
            }
        }
        WakeOnDrop(Some(self))
    }

    pub(super) fn wake(self) {
        match self {
            // SAFETY: a joiner is taken from its record once, and parks until then.
            Self::Parked(waker) => unsafe { super::Parker::wake(waker) },
            Self::Task(waker) => _ = contain(|| waker.wake()),
        }
    }
}

/// How far a goroutine has come, as its handle sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Unfinished,
    Done,
    Abandoned,
}

impl Progress {
    fn of(link: Link) -> Self {
        match link {
            DONE => Self::Done,
            ABANDONED => Self::Abandoned,
            _ => Self::Unfinished,
        }
    }
}

/// A pointer to a record. Only the runner and the handle keep one, and a freeze may borrow the
/// runner's; so the record is alive, and the safe methods need nothing more.
#[derive(Clone, Copy)]
pub(crate) struct G(NonNull<Header>);

impl G {
    pub(super) fn into_raw(self) -> NonNull<()> {
        self.0.cast()
    }

    /// # Safety
    ///
    /// `raw` came from `into_raw`, and the caller is one of those who may keep a `G`.
    pub(super) unsafe fn from_raw(raw: NonNull<()>) -> Self {
        Self(raw.cast())
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: see the type.
        unsafe { self.0.as_ref() }
    }

    /// The word on which the record changes hands. No reference to the rest is held meanwhile.
    #[inline]
    fn link(&self) -> &AtomicPtr<()> {
        // SAFETY: see the type.
        unsafe { &(*self.0.as_ptr()).link }
    }

    #[inline]
    fn payload(self) -> NonNull<()> {
        // SAFETY: the offset is within the record.
        unsafe { self.0.byte_add(self.header().kind.payload_offset).cast() }
    }

    pub(crate) fn id(self) -> u64 {
        self.header().id
    }

    pub(crate) fn site(self) -> Site {
        self.header().site
    }

    #[inline]
    pub(super) fn scope(self) -> Option<NonNull<ScopeState>> {
        self.header().scope
    }

    /// The identity, if anybody has needed one yet.
    #[inline]
    pub(crate) fn known_identity(&self) -> Option<&Identity> {
        // SAFETY: the record owns a count of it. Acquire pairs with `identity`.
        unsafe { self.header().identity.load(Ordering::Acquire).as_ref() }
    }

    pub(crate) fn identity(self) -> Arc<Identity> {
        let field = &self.header().identity;
        if self.known_identity().is_none() {
            let new = Arc::into_raw(Arc::new(Identity::new(self.id(), None))).cast_mut();
            let first =
                field.compare_exchange(ptr::null_mut(), new, Ordering::Release, Ordering::Relaxed);
            if first.is_err() {
                // SAFETY: nobody else has seen it.
                drop(unsafe { Arc::from_raw(new) });
            }
        }
        // SAFETY: the record owns a count, which stays with it.
        Arc::clone(&ManuallyDrop::new(unsafe {
            Arc::from_raw(field.load(Ordering::Acquire))
        }))
    }

    /// The stack size that its builder asked for.
    #[inline]
    pub(super) fn stack_size(self) -> Option<usize> {
        self.known_identity()?.stack_size
    }

    /// Runs the closure, keeps its outcome, and says whether it panicked.
    ///
    /// # Safety
    ///
    /// The caller is the runner, and does this once.
    #[inline]
    pub(super) unsafe fn run(self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { (self.header().kind.run)(self.payload()) }
    }

    /// Acquire pairs with `hand_over`, and brings the outcome.
    #[inline]
    pub(crate) fn progress(self) -> Progress {
        Progress::of(self.link().load(Ordering::Acquire))
    }

    /// Acquire pairs with `detach`.
    #[inline]
    pub(super) fn is_detached(self) -> bool {
        self.link().load(Ordering::Acquire) == DETACHED
    }

    /// Sets the link unless `refuse` objects to its value, and returns the joiner that it held.
    #[inline]
    fn relink(self, new: Link, refuse: impl Fn(Link) -> bool) -> Result<Option<Joiner>, Link> {
        let change = |link| (!refuse(link)).then_some(new);
        let old = self
            .link()
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, change)?;
        // SAFETY: the update took it out.
        Ok(unsafe { Joiner::from_link(old) })
    }

    /// For the runner: gives the outcome and the record to the handle, and returns whom to wake.
    /// It fails if there is no handle, and then they are the runner's.
    #[inline]
    pub(super) fn hand_over(self) -> Result<Option<Joiner>, ()> {
        self.relink(DONE, |link| link == DETACHED).map_err(drop)
    }

    /// For a freeze: makes joins fail, and returns whom to wake.
    pub(super) fn abandon(self) -> Option<Joiner> {
        self.relink(ABANDONED, |link| link == DETACHED).ok()?
    }

    /// For the handle: asks to be woken at the end. It fails if there is nothing to wait for.
    #[inline]
    pub(crate) fn register(self, joiner: Joiner) -> Result<(), Progress> {
        let new = joiner.into_link();
        let registered = self.relink(new, |link| link == DONE || link == ABANDONED);
        registered.map(drop).map_err(|link| {
            // SAFETY: it never went in.
            drop(unsafe { Joiner::from_link(new) });
            Progress::of(link)
        })
    }

    /// For the handle: drops the waker of an earlier poll. Its destructor is the user's code, which
    /// must not run once a parking waker has replaced it.
    #[inline]
    pub(crate) fn forget_poll(self) {
        drop(self.relink(OPEN, |link| link.addr() & TASK_TAG == 0));
    }

    /// For the handle: gives the record to the runner. It fails if the runner has ended, and then
    /// the outcome and the record are the handle's.
    #[inline]
    pub(crate) fn detach(self) -> bool {
        self.relink(DETACHED, |link| link == DONE).is_ok()
    }

    /// # Safety
    ///
    /// The outcome is the caller's, is taken once, and has this type.
    #[inline]
    pub(crate) unsafe fn take_outcome<T>(self) -> thread::Result<T> {
        // SAFETY: the caller's promise.
        unsafe { self.payload().cast().read() }
    }

    /// Drops an outcome that nobody has asked for. A failure goes to the scope.
    ///
    /// # Safety
    ///
    /// The outcome is the caller's, and is taken once.
    #[inline]
    pub(crate) unsafe fn drop_outcome(self) {
        // SAFETY: the caller's promise. A scope outlives its runners and its handles.
        unsafe {
            if (self.header().kind.drop_outcome)(self.payload())
                && let Some(scope) = self.scope()
            {
                scope.as_ref().note_panic();
            }
        }
    }

    /// # Safety
    ///
    /// The record is the caller's, its payload is gone, and it is not used again.
    #[inline]
    pub(crate) unsafe fn free(self, worker: Option<&Worker>) {
        // SAFETY: the caller's promise. The record owns a count of its identity.
        unsafe {
            let header = self.0.read();
            if let Some(identity) = NonNull::new(header.identity.into_inner()) {
                drop(Arc::from_raw(identity.as_ptr()));
            }
            blocks::free(worker, self.0.cast(), header.kind.layout);
        }
    }
}

impl fmt::Display for G {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "goroutine {}", self.id())?;
        let name = self
            .known_identity()
            .and_then(|identity| identity.name.as_deref());
        name.map_or(Ok(()), |name| write!(f, " {name:?}"))
    }
}
