//! A P: the right to run tasks, with its local queue.

use crate::understudy::Understudies;
use crate::{Host, Machine};
use gmp_park::shim::UnsafeCell;
use gmp_park::shim::atomic::AtomicPtr;
use gmp_queue::{Owner, Thief};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering};

/// A queue this long is worth sharing however quickly its owner switches.
pub(crate) const LONG_QUEUE: usize = 32;

/// The ownership of the P with this index. There is one for each P: on the idle or retired list, in
/// an M's mailbox, with a worker, or folded into an M's state word while its task runs.
#[must_use]
#[derive(Debug)]
pub(crate) struct Lease(pub(crate) usize);

/// What is known of the value of stealing from a P.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Pace {
    /// A thief should watch it for a moment first.
    Unknown,
    /// Its tasks talk to each other faster than a cache line can move: leave them together.
    Quick,
    /// Steal at once.
    Shared,
}

/// Its plain atomics are hints and statistics, which order nothing.
#[repr(align(128))]
pub(crate) struct Proc<H: Host> {
    pub(crate) id: usize,
    queue: UnsafeCell<Owner<H::Task>>,
    pub(crate) slices: Counter,
    pub(crate) resumes: Counter,
    pace: AtomicU8,
    /// A preempted task is due a turn. Each new holder is told, since the last may have blocked first.
    pub(crate) owes_resume: AtomicBool,
    pub(crate) understudies: Understudies,
    holder: AtomicPtr<Machine<H>>,
    pub(crate) thief: Thief<H::Task>,
    pub(crate) data: H::PerProc,
}

// SAFETY: only the holder of the P's lease reaches `queue`, and the rest is `Sync`.
unsafe impl<H: Host> Sync for Proc<H> {}

impl<H: Host> Proc<H> {
    pub(crate) fn new(id: usize) -> Self {
        let queue = Owner::new();
        Self {
            id,
            thief: queue.thief(),
            queue: UnsafeCell::new(queue),
            slices: Counter::default(),
            resumes: Counter::default(),
            owes_resume: AtomicBool::new(false),
            pace: AtomicU8::new(Pace::Unknown as u8),
            understudies: Understudies::default(),
            holder: AtomicPtr::new(ptr::null_mut()),
            data: H::PerProc::default(),
        }
    }

    /// # Safety
    ///
    /// The caller holds this P's lease for as long as it uses the result.
    #[inline]
    pub(crate) unsafe fn queue(&self) -> &Owner<H::Task> {
        // SAFETY: the caller's promise. It counts as a write, so that loom checks the hand-over.
        self.queue.with_mut(|queue| unsafe { &*queue })
    }

    pub(crate) fn holder(&self) -> Option<&Machine<H>> {
        // SAFETY: a Sched keeps its Ms for as long as its Ps. Acquire pairs with `set_holder`.
        unsafe { self.holder.load(Ordering::Acquire).as_ref() }
    }

    pub(crate) fn set_holder(&self, holder: Option<&Machine<H>>) {
        self.slices.bump();
        self.set_pace(Pace::Unknown);
        let holder = holder.map_or(ptr::null(), ptr::from_ref);
        self.holder.store(holder.cast_mut(), Ordering::Release);
    }

    #[inline]
    pub(crate) fn has_pace(&self, pace: Pace) -> bool {
        self.pace.load(Ordering::Relaxed) == pace as u8
    }

    #[inline]
    pub(crate) fn set_pace(&self, pace: Pace) {
        self.pace.store(pace as u8, Ordering::Relaxed);
    }

    /// Whether it has tasks in its ring that thieves leave alone.
    #[inline]
    pub(crate) fn keeps_tasks_waiting(&self) -> bool {
        self.has_pace(Pace::Quick) && (1..LONG_QUEUE).contains(&self.thief.ring_len())
    }

    /// Whether it has tasks that an idle P should come for.
    #[inline]
    pub(crate) fn invites_thieves(&self) -> bool {
        self.thief.len()
            >= if self.has_pace(Pace::Quick) {
                LONG_QUEUE
            } else {
                1
            }
    }
}

/// A wrapping count with one writer at a time, and so no read-modify-write.
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU32);

impl Counter {
    #[inline]
    pub(crate) fn get(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn bump(&self) -> u32 {
        let count = self.get().wrapping_add(1);
        self.0.store(count, Ordering::Relaxed);
        count
    }
}
