//! Going from one goroutine to the next.
//!
//! A goroutine that waits picks its successor itself and switches straight to it. Anything slow,
//! such as making a context or sleeping, is left to the M's own stack and TLS: its home.

use super::runnable::Work;
use super::{Claimed, Context, Current, Entry, G, Runnable, Worker};
use crate::inspect::hooks;
use crate::report;
use gmp_park::Reason;
use gmp_sysmon::os::OsThread;
use std::{hint, mem, thread};

/// Tries for a context that another M is still switching out of.
const CLAIM_TRIES: usize = 200;

impl Current {
    /// Waits for the one wake-up. `prepare` runs first, inside the scheduler.
    #[inline]
    pub(super) fn park(self, reason: Reason, prepare: impl FnOnce(&mut Entry<'_>)) {
        self.suspend(|entry| {
            self.slot().set_reason(Some(reason));
            hooks::parking(entry.worker(), self.slot(), reason);
            prepare(entry);
            match self.slot().pinned() {
                None => entry.next_task(),
                Some(_) => None,
            }
        });
    }

    /// Waits for the end of `child`, which runs next if it is still in the local queue.
    ///
    /// # Safety
    ///
    /// The caller has registered as `child`'s joiner.
    pub(crate) unsafe fn park_for(self, child: G) {
        self.park(Reason::Join, |entry| {
            entry.promote(Runnable::pointer_of(child))
        });
    }

    pub(crate) fn yield_now(self) {
        self.requeue(|entry, this| entry.yield_now(this));
    }

    /// Gives way if the slice is over or the P is gone.
    #[inline]
    pub(crate) fn yield_if_asked(self) {
        if self.worker().should_yield() {
            self.give_way();
        }
    }

    #[cold]
    fn give_way(self) {
        self.requeue(|entry, this| entry.preempt(this));
    }

    #[inline]
    fn requeue(self, queue: impl FnOnce(&mut Entry<'_>, Runnable) -> Option<Runnable>) {
        self.suspend(|entry| {
            // SAFETY: `suspend` follows, and no waker of ours is out.
            let this = unsafe { Runnable::resume(self.context()) };
            queue(entry, hooks::yielding(entry.worker(), this))
        });
    }

    #[inline(always)]
    fn suspend(self, pick: impl FnOnce(&mut Entry<'_>) -> Option<Runnable>) {
        let errno = self.errno().get();
        let mut entry = self.enter();
        let bookmark = hooks::bookmark(entry.worker());
        let task = pick(&mut entry);
        let entry = match task.as_ref().and_then(Runnable::context) {
            Some(context) if context == self.context() => {
                mem::forget(task);
                entry
            }
            _ => {
                let next = self.successor(&entry, task);
                self.switch(entry, next);
                self.arrive()
            }
        };
        self.slot().set_reason(None);
        hooks::resumed(&entry, self.slot(), bookmark);
        self.trim_if_asked();
        drop(entry);
        self.errno().set(errno);
    }

    /// The context to switch to for `task`. If that takes any effort, home gets the task instead.
    #[inline(always)]
    pub(super) fn successor(self, entry: &Entry<'_>, task: Option<Runnable>) -> Option<Claimed> {
        let task = task?;
        self.prefetch_queued(entry);
        if let Some(context) = task.context()
            && self.slot().pinned().is_none()
            && let Some(claimed) = try_claim(context)
        {
            mem::forget(task);
            return Some(claimed);
        }
        self.new_successor(entry.worker(), task)
    }

    #[inline(never)]
    fn new_successor(self, worker: &Worker, task: Runnable) -> Option<Claimed> {
        let local = worker.local();
        let work = match task.into_work() {
            Work::Start(fresh) if self.slot().pinned().is_none() => {
                match local.contexts.take_cached(fresh.g().stack_size()) {
                    Some(claimed) => {
                        local
                            .contexts
                            .peek()
                            .into_iter()
                            .for_each(|next| self.prefetch(next));
                        return Some(start(worker, claimed, fresh));
                    }
                    None => Work::Start(fresh),
                }
            }
            work => work,
        };
        local.pending.set(Some(work.into()));
        None
    }

    /// Leaves for `next`, or for home. It returns when this context is resumed.
    #[inline(always)]
    pub(super) fn switch(self, entry: Entry<'_>, next: Option<Claimed>) {
        let worker = entry.worker();
        entry.pass_on();
        self.depart();
        match next {
            Some(next) => {
                introduce(worker, &next);
                // SAFETY: we run in this context.
                unsafe { gmp_context::switch(self.context(), next) };
            }
            None => {
                worker
                    .local()
                    .pinned
                    .set(self.slot().pinned().map(|_| self.context()));
                // SAFETY: as above.
                unsafe { gmp_context::leave(self.context()) };
            }
        }
    }
}

/// Claims a runnable goroutine's context, unless it is busy or tied to another M.
#[inline(always)]
fn try_claim(context: Context) -> Option<Claimed> {
    // SAFETY: a context with a goroutine in it is not retired, and we have the one right to resume it.
    unsafe {
        match context.body().pinned() {
            None => context.try_claim_in_turn(),
            Some(_) => None,
        }
    }
}

#[inline(always)]
fn start(worker: &Worker, claimed: Claimed, fresh: super::Fresh) -> Claimed {
    // SAFETY: a claimed context is not retired.
    unsafe { claimed.context().body() }.start(worker, fresh);
    claimed
}

/// Makes `worker` and the context that it is about to resume know each other.
#[inline(always)]
fn introduce(worker: &Worker, next: &Claimed) {
    // SAFETY: a claimed context is not retired.
    unsafe { next.context().body() }.set_worker(worker);
    if let Some(thread) = next.thread_id() {
        worker.machine().set_os_thread(OsThread(thread));
    }
}

/// At home: runs `task`, and whatever the goroutines leave for home, until there is nothing left.
pub(super) fn run(entry: &mut Entry<'_>, task: Runnable) {
    let (worker, mut task) = (entry.worker(), Some(task));
    while let Some(work) = task.take() {
        let mut next = prepare(entry, work.into_work());
        while let Some(claimed) = next {
            introduce(worker, &claimed);
            claimed.enter();
            next = worker
                .local()
                .pinned
                .take()
                .and_then(|context| await_turn(entry, context));
        }
        task = worker.local().pending.take();
    }
}

/// Gets the context for `work`, or else passes the work to where it belongs.
fn prepare(entry: &mut Entry<'_>, work: Work) -> Option<Claimed> {
    let worker = entry.worker();
    match work {
        Work::Start(fresh) => {
            let default_size = worker.sched().host().stack_size;
            match worker
                .local()
                .contexts
                .take(fresh.g().stack_size(), default_size)
            {
                Ok(claimed) => return Some(start(worker, claimed, fresh)),
                Err(error) => entry.outside(|_| {
                    let g = fresh.g();
                    let cause = format!("{g} (spawned at {}) could not start: {error}", g.site());
                    report(format_args!("gmp: {cause}"));
                    worker.machine().data().count_finished();
                    fresh.fail(cause);
                }),
            }
        }
        Work::Resume(context) => {
            // SAFETY: a context with a goroutine in it is not retired. Its M waits for exactly one
            // P each time that the goroutine suspends, and lives as long as the scheduler.
            let passed = unsafe {
                context
                    .body()
                    .pinned()
                    .map(|machine| entry.give_proc(machine.as_ref()))
            };
            if passed.is_none() {
                for _ in 0..CLAIM_TRIES {
                    match try_claim(context) {
                        Some(claimed) => return Some(claimed),
                        None => hint::spin_loop(),
                    }
                }
            }
            if passed != Some(true) {
                worker.sched().submit(Work::Resume(context).into());
                // Its thread has been descheduled, paused or frozen on the way out. A freeze in
                // turn waits for this M to step outside.
                entry.outside(|_| thread::yield_now());
            }
        }
    }
    None
}

/// Keeps this M for the goroutine that has locked it, until another M finds that one runnable.
#[cold]
fn await_turn(entry: &mut Entry<'_>, context: Context) -> Option<Claimed> {
    entry
        .worker()
        .local()
        .pending
        .take()
        .into_iter()
        .for_each(|task| entry.ready_now(task));
    Current::set_thread_locked(true);
    let resumed = entry.wait_for_proc();
    Current::set_thread_locked(false);
    // SAFETY: a context with a goroutine in it is not retired.
    resumed.then(|| unsafe { context.claim() })
}
