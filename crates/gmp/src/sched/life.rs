//! The loop at the root of every context: one goroutine after another, from start to end.

use super::runnable::Work;
use super::{Context, Current, Entry, Fresh, G, Joiner, Runnable};
use crate::inspect::hooks;
use crate::scope::ScopeState;
use crate::{local, report};
use std::sync::Arc;
use std::sync::atomic::Ordering;

pub(super) fn serve(context: Context) {
    let current = Current::adopt(context);
    while !current.slot().retiring.load(Ordering::Relaxed) {
        hooks::started(&current.arrive(), current.g());
        run_until_switch(current);
    }
}

/// Runs goroutines here for as long as the next one is new, then gives the context back.
#[inline(always)]
fn run_until_switch(current: Current) {
    // SAFETY: we run in this context.
    let stack_size = unsafe { current.context().stack_size() };
    loop {
        let g = current.g();
        // SAFETY: starting it made us its runner.
        if unsafe { g.run() } {
            report_panic(g);
        }
        let mut entry = finish(current, g);
        current.trim_if_asked();
        let worker = entry.worker();
        if current.break_thread_locks() {
            return end_with_thread(current, entry);
        }
        let default_size = worker.sched().host().stack_size;
        match entry.next_task().map(Runnable::into_work) {
            Some(Work::Start(fresh))
                if fresh.g().stack_size().unwrap_or(default_size) == stack_size =>
            {
                hooks::started(&entry, fresh.g());
                current.slot().start(worker, fresh);
            }
            work => {
                let next = current.successor(&entry, work.map(Runnable::from));
                worker
                    .local()
                    .contexts
                    .put(current.context(), stack_size == default_size);
                return current.switch(entry, next);
            }
        }
    }
}

#[cold]
fn report_panic(g: G) {
    if !g.known_identity().is_some_and(|identity| identity.is_main) {
        report(format_args!(
            "gmp: the panic was in {g}, spawned at {}",
            g.site()
        ));
    }
}

/// Disposes of the outcome and the record, and wakes those who wait for them.
#[inline(always)]
fn finish(current: Current, g: G) -> Entry<'static> {
    let scope = g.scope();
    local::drop_values();
    current.worker().machine().data().count_finished();
    let mut detached = g.is_detached();
    let mut entry = loop {
        if detached {
            // SAFETY: with no handle, the outcome and the record are the runner's. The record stays
            // until we are inside the scheduler, since a freeze may be reading it.
            unsafe {
                g.drop_outcome();
                local::drop_values();
                let entry = current.enter();
                g.free(Some(entry.worker()));
                break entry;
            }
        }
        let mut entry = current.enter();
        match g.hand_over() {
            Ok(joiner) => {
                joiner
                    .into_iter()
                    .for_each(|joiner| wake(&mut entry, joiner));
                break entry;
            }
            Err(()) => detached = true,
        }
    };
    current.slot().vacate();
    // SAFETY: the scope has counted this goroutine, which leaves it once.
    if let Some(owner) = scope.and_then(|scope| unsafe { ScopeState::leave(scope) }) {
        wake(&mut entry, Joiner::Parked(owner));
    }
    if current.slot().abandoned.load(Ordering::Relaxed) {
        repay(current, &entry);
    }
    hooks::finished(entry.worker());
    entry
}

#[inline(always)]
fn wake(entry: &mut Entry<'_>, joiner: Joiner) {
    match joiner {
        // SAFETY: a joiner is taken from its record or scope once.
        Joiner::Parked(waker) => unsafe {
            waker.deliver(entry.worker().sched(), |task| {
                entry.ready_now(hooks::ready(entry.worker(), task))
            })
        },
        task => wake_task(entry, task),
    }
}

/// A future's waker is the user's code, so it gets a goroutine to run in.
#[cold]
fn wake_task(entry: &mut Entry<'_>, joiner: Joiner) {
    // It wakes even if the runtime is dropped before the goroutine starts.
    let (worker, wake) = (entry.worker(), joiner.wake_on_drop());
    let site = std::panic::Location::caller();
    // SAFETY: the closure borrows nothing.
    let fresh = unsafe { Fresh::new(Some(worker), move || drop(wake), site, None, None) };
    fresh.g().detach();
    worker.machine().data().count_spawned();
    entry.ready_now(hooks::ready(worker, fresh.into()));
}

/// A goroutine that was running when its runtime was dropped has ended after all.
#[cold]
fn repay(current: Current, entry: &Entry<'_>) {
    current.slot().abandoned.store(false, Ordering::Relaxed);
    let sched = entry.worker().sched().to_arc();
    // SAFETY: abandoning the goroutine leaked this count.
    unsafe { Arc::decrement_strong_count(Arc::as_ptr(&sched)) };
}

/// The goroutine may have changed its thread's kernel state, so nobody else may have the thread,
/// nor the context, which is that thread on the portable backend.
#[cold]
fn end_with_thread(current: Current, mut entry: Entry<'_>) {
    entry.exit_thread();
    entry.worker().local().spoiled.set(Some(current.context()));
    current.switch(entry, None);
}
