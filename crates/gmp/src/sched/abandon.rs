//! The end of a runtime.

use super::{Current, Joiner, Sched, pool};
use std::sync::atomic::Ordering;

/// Stops the scheduler, abandons the goroutines that have started, and drops those that have not.
pub(crate) fn stop(sched: &Sched) {
    match Current::get().filter(|current| std::ptr::eq(current.sched(), sched)) {
        // A closure's destructor may wait, and the caller would never be resumed to drop the rest.
        Some(current) => current.as_plain_thread(|| dismantle(sched)),
        None => dismantle(sched),
    }
}

/// Dropping it passes on what abandoned goroutines have been given.
struct Wills;

impl Drop for Wills {
    fn drop(&mut self) {
        gmp_park::execute_wills();
    }
}

fn dismantle(sched: &Sched) {
    sched.stop(|frozen| {
        let mut joiners = Vec::new();
        // One closure's destructor may join a goroutine whose closure is yet to be dropped.
        frozen.for_each_queued(|task| joiners.extend(task.fresh().and_then(|g| g.abandon())));
        pool::for_each(|context| {
            // SAFETY: the pool keeps the context from being retired, and `sched` is frozen.
            let (slot, g) = unsafe { (context.body(), context.body().g_of(sched)) };
            if let Some(g) = g {
                slot.abandoned.store(true, Ordering::Relaxed);
                // Wakers may still find the scheduler through the slot.
                std::mem::forget(sched.to_arc());
                joiners.extend(g.abandon());
            }
        });
        // These go in this order and before any closure is dropped, since a waker may want a lock, and
        // a destructor may wait for either.
        (
            Wills,
            Vec::from_iter(joiners.into_iter().map(Joiner::wake_on_drop)),
        )
    });
    discard_late_work(sched);
    sched.host().events.close();
    sched.host().depot.clear();
}

/// If the scheduler has stopped, drops the closures that have reached its queues or timers since.
pub(crate) fn discard_late_work(sched: &Sched) {
    if sched.is_stopped() {
        sched.proc_data().for_each(|timers| drop(timers.drain()));
        sched.discard_tasks();
    }
}
