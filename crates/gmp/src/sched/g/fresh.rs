//! Making a record, and the right to start its goroutine.

use super::{G, Header, Joiner, Kind, OPEN, Site, contain, next_id};
use crate::identity::Identity;
use crate::sched::{Current, Worker, blocks};
use crate::scope::ScopeState;
use std::alloc::Layout;
use std::any::Any;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::thread;

#[repr(C)]
struct Record<F, T> {
    header: Header,
    payload: Payload<F, T>,
}

#[repr(C)]
union Payload<F, T> {
    closure: ManuallyDrop<F>,
    outcome: ManuallyDrop<thread::Result<T>>,
}

struct KindOf<F, T>(PhantomData<(F, T)>);

impl<F: FnOnce() -> T, T> KindOf<F, T> {
    const KIND: &'static Kind = &Kind {
        layout: Layout::new::<Record<F, T>>(),
        payload_offset: mem::offset_of!(Record<F, T>, payload),
        run: Self::run,
        fail: Self::fail,
        drop_outcome: Self::drop_outcome,
    };

    unsafe fn run(payload: NonNull<()>) -> bool {
        // SAFETY: the caller owns a payload that holds the closure, which the outcome replaces.
        unsafe {
            let outcome = catch_unwind(AssertUnwindSafe(|| payload.cast::<F>().read()()));
            let panicked = outcome.is_err();
            payload.cast().write(outcome);
            panicked
        }
    }

    unsafe fn fail(payload: NonNull<()>, error: Box<dyn Any + Send>) {
        // SAFETY: as in `run`.
        unsafe {
            contain(|| payload.cast::<F>().drop_in_place());
            payload.cast::<thread::Result<T>>().write(Err(error));
        }
    }

    unsafe fn drop_outcome(payload: NonNull<()>) -> bool {
        // SAFETY: the caller owns a payload that holds the outcome.
        let outcome = unsafe { payload.cast::<thread::Result<T>>().read() };
        let failed = outcome.is_err();
        contain(|| drop(outcome)) || failed
    }
}

/// The right to start a goroutine. Dropping it fails the goroutine.
pub(crate) struct Fresh(G);

// SAFETY: `Fresh::new` takes only closures and results that are `Send`.
unsafe impl Send for Fresh {}

impl Fresh {
    /// Makes a record. The caller becomes its handle, through [`g`](Self::g).
    ///
    /// # Safety
    ///
    /// Whatever `closure` and its result borrow, and `scope`, outlive the goroutine and the handle.
    #[inline]
    pub(crate) unsafe fn new<F: FnOnce() -> T + Send, T: Send>(
        worker: Option<&Worker>,
        closure: F,
        site: Site,
        identity: Option<Arc<Identity>>,
        scope: Option<NonNull<ScopeState>>,
    ) -> Self {
        let id = match (&identity, worker) {
            (Some(identity), _) => identity.id,
            (None, Some(worker)) => worker.local().next_id(),
            (None, None) => next_id(1),
        };
        let kind = KindOf::<F, T>::KIND;
        let record = blocks::allocate(worker, kind.layout).cast::<Record<F, T>>();
        let identity = AtomicPtr::new(identity.map_or(ptr::null(), Arc::into_raw).cast_mut());
        let header = Header {
            link: AtomicPtr::new(OPEN),
            kind,
            id,
            site,
            identity,
            scope,
        };
        // SAFETY: the block has the record's layout.
        unsafe {
            (&raw mut (*record.as_ptr()).header).write(header);
            (&raw mut (*record.as_ptr()).payload)
                .cast::<F>()
                .write(closure);
        }
        Self(G(record.cast()))
    }

    #[inline]
    pub(crate) fn g(&self) -> G {
        self.0
    }

    /// The caller becomes the runner.
    #[inline]
    pub(in crate::sched) fn into_g(self) -> G {
        ManuallyDrop::new(self).0
    }

    /// # Safety
    ///
    /// `g` came from `into_g`, and has not run.
    #[inline]
    pub(in crate::sched) unsafe fn from_g(g: G) -> Self {
        Self(g)
    }

    /// Drops the closure, and ends the goroutine with `cause` as its error.
    pub(in crate::sched) fn fail(self, cause: String) {
        let g = self.into_g();
        let scope = g.scope();
        // SAFETY: we are the runner, and have not run it. Without a handle the rest is ours too.
        unsafe {
            (g.header().kind.fail)(g.payload(), Box::new(cause));
            match g.hand_over() {
                Ok(joiner) => joiner.into_iter().for_each(Joiner::wake),
                Err(()) => {
                    g.drop_outcome();
                    g.free(Current::get().map(Current::worker));
                }
            }
            scope
                .and_then(|scope| ScopeState::leave(scope))
                .map(Joiner::Parked)
                .into_iter()
                .for_each(Joiner::wake);
        }
    }
}

impl Drop for Fresh {
    fn drop(&mut self) {
        Self(self.0).fail(format!("{} never started: its runtime was dropped", self.0));
    }
}
