//! What `gmp-proc` needs to know to schedule goroutines.

use super::events::{self, Events};
use super::seat::OwnSeat;
use super::{Alarm, Context, Current, Entry, Machine, Parker, Runnable, Sched, Worker};
use super::{blocks, janitor, next_id, pool, switch};
use crate::inspect::hooks;
use crate::{allocator, report};
use gmp_netpoll::Poller;
use gmp_proc::{Event, Host, Poll};
use gmp_sysmon::os::Interruption;
use gmp_timer::Timers;
use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// An M reserves this many ids at once, to stay off the shared counter.
const ID_BATCH: u64 = 1024;

/// A runtime's own state.
pub(crate) struct Goroutines {
    pub(crate) stack_size: usize,
    pub(super) events: Events,
    pub(super) depot: blocks::Depot,
    spawned_outside: AtomicU64,
    pub(crate) inspect: crate::inspect::State,
}

impl Goroutines {
    pub(crate) fn new(stack_size: usize) -> io::Result<Self> {
        // SAFETY: it reads constant thread-locals, and the rest is async-signal-safe by contract.
        unsafe { gmp_sysmon::os::install_handler(on_interruption) };
        Ok(Self {
            stack_size,
            events: Events::new()?,
            depot: blocks::Depot::default(),
            spawned_outside: 0.into(),
            inspect: crate::inspect::State::new(),
        })
    }

    pub(crate) fn poller(&self) -> io::Result<Arc<Poller<Parker>>> {
        self.events.poller()
    }

    pub(crate) fn count_spawned_outside(&self) {
        self.spawned_outside.fetch_add(1, Ordering::Relaxed);
    }

    /// The goroutines ever spawned, and those of them that have finished.
    pub(crate) fn census(sched: &Sched) -> (u64, u64) {
        let sum = |count: fn(&Counts) -> &AtomicU64| -> u64 {
            sched
                .machines()
                .iter()
                .map(|machine| count(machine.data()).load(Ordering::Acquire))
                .sum()
        };
        // In this order, and with `bump`'s release, no end is counted without its start.
        let finished = sum(|counts| &counts.finished);
        let outside = sched.host().spawned_outside.load(Ordering::Relaxed);
        (sum(|counts| &counts.spawned) + outside, finished)
    }
}

fn on_interruption(interruption: &Interruption) {
    let worker = Current::get().map(Current::worker);
    match worker.or_else(allocator::Cache::lender) {
        Some(worker) => worker.interrupted(interruption, worker.local().seat.0.is_taken()),
        None => interruption.set_timer(None),
    }
}

/// Only their M writes these.
#[derive(Default)]
pub(crate) struct Counts {
    spawned: AtomicU64,
    finished: AtomicU64,
    pub(crate) probe: hooks::Probe,
}

#[inline]
fn bump(count: &AtomicU64) {
    count.store(count.load(Ordering::Relaxed) + 1, Ordering::Release);
}

impl Counts {
    #[inline]
    pub(crate) fn count_spawned(&self) {
        bump(&self.spawned);
    }

    #[inline]
    pub(super) fn count_finished(&self) {
        bump(&self.finished);
    }
}

/// An M's private state.
#[derive(Default)]
pub(crate) struct Local {
    pub(crate) allocator: allocator::Cache,
    pub(super) seat: OwnSeat,
    pub(super) blocks: blocks::Cache,
    pub(super) contexts: pool::Cache,
    pub(crate) inspect: hooks::Private,
    next_id: Cell<(u64, u64)>,
    /// For home: work that a goroutine picked and could not switch to.
    pub(super) pending: Cell<Option<Runnable>>,
    /// For home: the goroutine that has locked this M.
    pub(super) pinned: Cell<Option<Context>>,
    /// For home: the context of a goroutine that ended with this M locked.
    pub(super) spoiled: Cell<Option<Context>>,
    /// Goroutines that events have woken, on their way to a queue.
    pub(super) due: RefCell<Vec<Runnable>>,
    thread: OnceCell<(Arc<Poller<Parker>>, gmp_context::ThreadGuard)>,
}

impl Local {
    #[inline]
    pub(super) fn next_id(&self) -> u64 {
        let (mut id, mut end) = self.next_id.get();
        if id == end {
            id = next_id(ID_BATCH);
            end = id + ID_BATCH;
        }
        self.next_id.set((id + 1, end));
        id
    }

    pub(super) fn poller(&self) -> &Poller<Parker> {
        &self
            .thread
            .get()
            .expect("an M is prepared before it runs")
            .0
    }
}

impl Host for Goroutines {
    type Task = Runnable;
    type PerProc = Timers<Alarm>;
    type PerThread = Counts;
    type Local = Local;

    const WATCHES: bool = true;
    const PAUSES: bool = true;

    fn run(entry: &mut Entry<'_>, task: Runnable) {
        switch::run(entry, task);
        if let Some(context) = entry.worker().local().spoiled.take() {
            Current::set_thread_locked(true);
            pool::discard(context);
        }
    }

    fn spawn_thread(work: impl FnOnce() + Send + 'static) -> io::Result<gmp_proc::Joiner> {
        let thread = gmp_context::Carrier::spawn(c"gmp-worker", work)?;
        Ok(Box::new(|| thread.join()))
    }

    fn prepare_thread(worker: &Worker) -> io::Result<()> {
        let thread = (
            worker.sched().host().poller()?,
            gmp_context::prepare_thread()?,
        );
        worker.local().thread.get_or_init(|| thread);
        hooks::prepare_thread(worker);
        // SAFETY: a worker lives on its thread's stack, from before this call until the thread ends.
        unsafe { allocator::Cache::open(worker) };
        Ok(())
    }

    /// A new thread would inherit a locked one's affinity, signal mask and the like.
    fn may_start_thread(&self) -> bool {
        !Current::thread_is_locked()
    }

    fn reserved_for(task: &Runnable) -> Option<usize> {
        // SAFETY: an M lives as long as its scheduler.
        task.slot()?
            .pinned()
            .map(|machine| unsafe { machine.as_ref() }.id())
    }

    fn poll(entry: &mut Entry<'_>, what: Poll) {
        events::poll(entry, what);
    }

    fn wait(worker: &Worker) -> bool {
        events::wait(worker)
    }

    fn interrupt(&self) {
        self.events.interrupt();
    }

    fn going_idle(worker: &Worker) {
        worker.local().contexts.flush();
        janitor::nudge();
        events::hand_over_timers(worker.sched());
    }

    fn serve(sched: &Sched) -> Option<Duration> {
        events::serve(sched)
    }

    fn after_tick(sched: &Sched, quiet: bool) -> Option<Duration> {
        hooks::after_tick(sched, quiet);
        if quiet {
            sched.host().depot.clear();
        } else {
            janitor::nudge();
        }
        None
    }

    fn observe(&self, machine: &Machine, event: Event) {
        hooks::observe(&self.inspect, machine, event);
        if event == Event::OutOfThreads {
            report(format_args!(
                "gmp: goroutines have waited for seconds because every thread is blocked and no more \
                 can be started. If those threads wait for the goroutines, this is a deadlock: raise \
                 gmp::RuntimeBuilder::max_threads or the system's limit"
            ));
        }
    }
}
