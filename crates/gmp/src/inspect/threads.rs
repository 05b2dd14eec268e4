//! The threads that gmp knows: its own, and plain ones that wait in it.

use crate::lock;
use crate::sched::Sched;
use gmp_park::Reason;
use gmp_sysmon::os::OsThread;
use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

/// gmp's threads by id, each with the address of its scheduler if it is an M.
static OWN: Mutex<BTreeMap<i32, Option<usize>>> = Mutex::new(BTreeMap::new());
/// The cell of each plain thread that has ever waited, by address.
static WAITERS: Mutex<BTreeMap<usize, Arc<AtomicU64>>> = Mutex::new(BTreeMap::new());

/// While this lives, the thread that made it does not keep a deadlock from being reported.
pub(crate) struct Own(i32);

impl Own {
    /// For a thread that runs none of the user's code, and wakes no goroutine of its own accord.
    pub(crate) fn helper() -> Self {
        Self::new(None)
    }

    /// For an M. It counts only while its runtime lives, since it may be left behind in a call.
    pub(super) fn serving(sched: &Sched) -> Self {
        Self::new(Some(ptr::from_ref(sched).addr()))
    }

    fn new(sched: Option<usize>) -> Self {
        let OsThread(id) = OsThread::current();
        lock(&OWN).insert(id, sched);
        super::poke();
        Self(id)
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        lock(&OWN).remove(&self.0);
    }
}

/// Holds a plain thread's id and reason while it waits with no timeout, and otherwise zero.
struct Waiter(Arc<AtomicU64>);

impl Waiter {
    fn new() -> Self {
        let cell = Arc::new(AtomicU64::new(0));
        lock(&WAITERS).insert(Arc::as_ptr(&cell).addr(), Arc::clone(&cell));
        Self(cell)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        lock(&WAITERS).remove(&Arc::as_ptr(&self.0).addr());
        super::poke();
    }
}

thread_local! {
    static WAITER: Waiter = Waiter::new();
}

/// Marks a plain thread as waiting for as long as it lives.
pub(crate) struct Waiting(());

impl Waiting {
    /// A thread that can end its own wait, or whose wait a socket can end, is not marked.
    pub(crate) fn begin(reason: Reason, has_deadline: bool) -> Option<Self> {
        if has_deadline || super::ends_by_itself(reason) {
            return None;
        }
        let mark = (OsThread::current().0 as u64) << 8 | (reason as u64 + 1);
        // The fence in `poke` orders it.
        let marked = WAITER.try_with(|waiter| waiter.0.store(mark, Ordering::Relaxed));
        super::poke();
        marked.ok().map(Self)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        WAITER.with(|waiter| waiter.0.store(0, Ordering::Relaxed));
    }
}

/// The helpers, and the Ms of `scheds`.
pub(super) fn own(scheds: &[Arc<Sched>]) -> Vec<i32> {
    let lives = |address| scheds.iter().any(|it| Arc::as_ptr(it).addr() == address);
    let threads = lock(&OWN);
    let counted = threads.iter().filter(|(_, sched)| sched.is_none_or(lives));
    counted.map(|(&id, _)| id).collect()
}

/// The plain threads that are marked as waiting. One may have been woken and not yet have run.
pub(super) fn waiting() -> BTreeMap<i32, Reason> {
    let decode = |cell: &Arc<AtomicU64>| {
        let mark = cell.load(Ordering::Relaxed);
        let reason = Reason::from_code((mark as u8).checked_sub(1)?)?;
        Some(((mark >> 8) as i32, reason))
    };
    lock(&WAITERS).values().filter_map(decode).collect()
}
