//! Sched: the global queues, and the lists of Ps and Ms.

use crate::machine::attention;
use crate::proc::{Lease, Proc};
use crate::{Host, Machine, lock};
use crossbeam_utils::CachePadded;
use gmp_park::shim::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
use gmp_park::shim::{Mutex, MutexGuard};
use gmp_queue::Global;
use gmp_sysmon::os::OsThread;
use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak, atomic as hint};

/// The most Ps that a scheduler can have.
pub const MAX_PROCS: usize = if cfg!(loom) { 4 } else { 1024 };

/// How many Ps and Ms a scheduler has.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The number of Ps, from 1 to [`MAX_PROCS`].
    pub procs: usize,
    /// The most Ms, at least 1. Beyond it, work waits.
    pub max_threads: usize,
}

/// A look at a scheduler. The figures are read one after another while it runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Ps.
    pub procs: usize,
    /// Ps that no M holds.
    pub idle_procs: usize,
    /// Ms.
    pub threads: usize,
    /// Ms that are looking for work.
    pub spinning: usize,
    /// Runnable tasks that belong to no P, the preempted among them.
    pub global_queue: usize,
    /// Runnable tasks on each P.
    pub local_queues: Vec<usize>,
    /// Ms ever started.
    pub threads_started: u64,
    /// Successful steals.
    pub steals: u64,
    /// Ps taken from blocked tasks.
    pub handoffs: u64,
    /// Slices that were ended for a task.
    pub preemptions: u64,
}

/// A task that overran its slice.
pub(crate) enum Preempted<H: Host> {
    /// It yielded when asked.
    Task(H::Task),
    /// Its thread was paused.
    Thread(Arc<Machine<H>>),
}

impl<H: Host> Preempted<H> {
    pub(crate) fn into_task(self) -> Option<H::Task> {
        match self {
            Self::Task(task) => Some(task),
            Self::Thread(_) => None,
        }
    }
}

/// What the one lock guards.
pub(crate) struct Lists<H: Host> {
    /// Their queues are empty.
    pub(crate) idle: Vec<Lease>,
    /// Ps beyond the current number. Their queues are empty.
    retired: Vec<Lease>,
    /// The latest is last and is woken first, so that surplus Ms time out.
    pub(crate) sleepers: VecDeque<Arc<Machine<H>>>,
    /// The M in `Host::wait`, and whether it has been sent a P.
    pub(crate) watcher: Option<(Arc<Machine<H>>, bool)>,
    pub(crate) machines: Vec<Arc<Machine<H>>>,
    /// Records whose thread has exited.
    pub(crate) vacant: Vec<Arc<Machine<H>>>,
    pub(crate) threads_started: u64,
    /// The OS has refused a thread since the monitor's last tick, so nobody need ask again yet.
    pub(crate) refused: bool,
    pub(crate) monitor_sleeps: bool,
}

impl<H: Host> Lists<H> {
    pub(crate) fn threads(&self) -> usize {
        self.machines.len() - self.vacant.len()
    }

    pub(crate) fn has_idle_thread(&self) -> bool {
        !self.sleepers.is_empty() || matches!(self.watcher, Some((_, false)))
    }
}

/// Read on every push, and changed only when an M runs out of work or finds some.
pub(crate) struct Idleness {
    /// The length of `Lists::idle`.
    pub(crate) procs: AtomicUsize,
    pub(crate) spinning: AtomicUsize,
}

/// A scheduler. Its Ms start on demand and keep it alive until [`stop`](Self::stop).
pub struct Sched<H: Host> {
    host: H,
    pub(crate) this: Weak<Self>,
    /// A P is never freed, so a reference to one outlives any resizing.
    procs: Box<[OnceLock<Box<Proc<H>>>]>,
    /// Ps at or above this index are retired. It changes under the lock.
    limit: hint::AtomicUsize,
    made: hint::AtomicUsize,
    pub(crate) max_threads: usize,
    pub(crate) stopped: AtomicBool,
    pub(crate) idleness: CachePadded<Idleness>,
    pub(crate) global: Global<H::Task>,
    /// Tasks that events woke while no P was free to take them.
    pub(crate) urgent: Global<H::Task>,
    pub(crate) preempted: Global<Preempted<H>>,
    lists: CachePadded<Mutex<Lists<H>>>,
    /// Held for the length of a freeze.
    pub(crate) freezer: Mutex<()>,
    pub(crate) frozen: hint::AtomicBool,
    pub(crate) monitor: OnceLock<(std::thread::Thread, OsThread)>,
    /// Odd while the monitor is inside a tick.
    pub(crate) heartbeat: CachePadded<hint::AtomicU32>,
    /// An M with no P has paused, and the monitor must look through all of them.
    pub(crate) stray_paused: hint::AtomicBool,
    /// Ms in `Entry::wait_for_proc`.
    pub(crate) reserved: hint::AtomicUsize,
    pub(crate) handoffs: hint::AtomicU64,
    pub(crate) preemptions: hint::AtomicU64,
}

impl<H: Host> Sched<H> {
    /// A scheduler with every P idle and no M.
    ///
    /// # Panics
    ///
    /// If a limit is out of its range.
    pub fn new(host: H, limits: Limits) -> Arc<Self> {
        assert!(limits.max_threads > 0, "max_threads must be at least 1");
        let sched = Arc::new_cyclic(|this| Self {
            host,
            this: this.clone(),
            procs: (0..MAX_PROCS).map(|_| OnceLock::new()).collect(),
            limit: 0.into(),
            made: 0.into(),
            max_threads: limits.max_threads,
            stopped: AtomicBool::new(false),
            idleness: Idleness {
                procs: AtomicUsize::new(0),
                spinning: AtomicUsize::new(0),
            }
            .into(),
            global: Global::new(),
            urgent: Global::new(),
            preempted: Global::new(),
            lists: CachePadded::new(Mutex::new(Lists {
                idle: Vec::new(),
                retired: Vec::new(),
                sleepers: VecDeque::new(),
                watcher: None,
                machines: Vec::new(),
                vacant: Vec::new(),
                threads_started: 0,
                refused: false,
                monitor_sleeps: false,
            })),
            freezer: Mutex::new(()),
            frozen: false.into(),
            monitor: OnceLock::new(),
            heartbeat: CachePadded::default(),
            stray_paused: false.into(),
            reserved: 0.into(),
            handoffs: 0.into(),
            preemptions: 0.into(),
        });
        sched.set_procs(limits.procs);
        sched
    }

    /// The host.
    #[inline]
    pub fn host(&self) -> &H {
        &self.host
    }

    /// Another owner of this scheduler.
    pub fn to_arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("a borrowed scheduler is alive")
    }

    /// Adds `task` to the global queue, from any thread.
    pub fn submit(&self, task: H::Task) {
        self.global.push(task);
        self.wake_for_global_work();
    }

    /// Adds tasks that events woke. They run ahead of those that are already queued.
    pub fn submit_urgent(&self, tasks: impl IntoIterator<Item = H::Task>) {
        self.urgent.extend(tasks);
        self.wake_for_global_work();
    }

    pub(crate) fn wake_for_global_work(&self) {
        // Pairs with the fence of an M that goes idle or stops spinning: see `idle`.
        fence(Ordering::SeqCst);
        self.wake(None);
    }

    /// The number of Ps.
    #[inline]
    pub fn max_procs(&self) -> usize {
        self.limit.load(Ordering::Relaxed)
    }

    /// Changes the number of Ps, and returns the previous one. A surplus P stops at its next pick
    /// or at the end of its slice, and its tasks go to the global queue.
    ///
    /// # Panics
    ///
    /// If `procs` is not from 1 to [`MAX_PROCS`].
    pub fn set_procs(&self, procs: usize) -> usize {
        assert!(
            (1..=MAX_PROCS).contains(&procs),
            "procs must be from 1 to {MAX_PROCS}, not {procs}"
        );
        let previous = self.resize(procs);
        if procs < previous {
            self.machines().iter().for_each(|machine| machine.nudge());
        }
        self.wake_if_work(None);
        previous
    }

    pub(crate) fn resize(&self, procs: usize) -> usize {
        let mut lists = self.lists();
        let procs = if self.is_stopped() { 0 } else { procs };
        let previous = self.limit.swap(procs, Ordering::Relaxed);
        let mut free = std::mem::take(&mut lists.retired);
        free.append(&mut lists.idle);
        for id in self.made.load(Ordering::Relaxed)..procs {
            self.procs[id].get_or_init(|| Box::new(Proc::new(id)));
            // Release pairs with `all_procs`.
            self.made.store(id + 1, Ordering::Release);
            free.push(Lease(id));
        }
        free.sort_unstable_by_key(|lease| std::cmp::Reverse(lease.0));
        free.into_iter()
            .for_each(|lease| self.put_idle(&mut lists, lease));
        if procs < previous {
            lists
                .machines
                .iter()
                .for_each(|machine| machine.request(attention::CHECK));
        }
        previous
    }

    /// Whether [`stop`](Self::stop) has been called.
    pub fn is_stopped(&self) -> bool {
        // Acquire pairs with `stop`.
        self.stopped.load(Ordering::Acquire)
    }

    /// The host's data for every P that there has ever been, by index.
    pub fn proc_data(&self) -> impl Iterator<Item = &H::PerProc> {
        self.all_procs().map(|proc| &proc.data)
    }

    /// Every M, with the records of those that have exited.
    pub fn machines(&self) -> Vec<Arc<Machine<H>>> {
        self.lists().machines.clone()
    }

    /// Whether an idle M is in [`Host::wait`].
    pub fn is_watched(&self) -> bool {
        self.lists().watcher.is_some()
    }

    /// Whether tasks from [`submit_urgent`](Self::submit_urgent) are waiting.
    pub fn has_urgent_work(&self) -> bool {
        !self.urgent.is_empty()
    }

    /// The gauges and counters.
    pub fn stats(&self) -> Stats {
        let (procs, idle_procs, threads, threads_started) = {
            let lists = self.lists();
            (
                self.max_procs(),
                lists.idle.len(),
                lists.threads(),
                lists.threads_started,
            )
        };
        Stats {
            procs,
            idle_procs,
            threads,
            spinning: self.idleness.spinning.load(Ordering::Relaxed),
            global_queue: self.global_work(),
            local_queues: self
                .all_procs()
                .take(procs)
                .map(|proc| proc.thief.len())
                .collect(),
            threads_started,
            steals: self
                .machines()
                .iter()
                .map(|m| m.steals.load(Ordering::Relaxed))
                .sum(),
            handoffs: self.handoffs.load(Ordering::Relaxed),
            preemptions: self.preemptions.load(Ordering::Relaxed),
        }
    }

    pub(crate) fn lists(&self) -> MutexGuard<'_, Lists<H>> {
        lock(&self.lists)
    }

    pub(crate) fn proc(&self, id: usize) -> &Proc<H> {
        self.procs[id].get().expect("only Ps that exist are named")
    }

    pub(crate) fn procs_made(&self) -> usize {
        self.made.load(Ordering::Acquire)
    }

    pub(crate) fn all_procs(&self) -> impl Iterator<Item = &Proc<H>> {
        (0..self.procs_made()).map(|id| self.proc(id))
    }

    pub(crate) fn is_retired(&self, id: usize) -> bool {
        id >= self.max_procs()
    }

    #[inline]
    pub(crate) fn global_work(&self) -> usize {
        self.global.len() + self.urgent.len() + self.preempted.len()
    }

    /// Lists a P whose queue is empty.
    pub(crate) fn put_idle(&self, lists: &mut Lists<H>, lease: Lease) {
        self.proc(lease.0).set_holder(None);
        if self.is_retired(lease.0) {
            &mut lists.retired
        } else {
            &mut lists.idle
        }
        .push(lease);
        self.idleness
            .procs
            .store(lists.idle.len(), Ordering::Relaxed);
    }

    /// Takes an idle P, the preferred one if possible.
    pub(crate) fn take_idle(&self, lists: &mut Lists<H>, prefer: Option<usize>) -> Option<Lease> {
        let place = prefer.and_then(|id| lists.idle.iter().rposition(|lease| lease.0 == id));
        let lease = lists
            .idle
            .remove(place.or(lists.idle.len().checked_sub(1))?);
        self.idleness
            .procs
            .store(lists.idle.len(), Ordering::Relaxed);
        if std::mem::take(&mut lists.monitor_sleeps) {
            self.rouse_monitor();
        }
        Some(lease)
    }

    /// Makes the monitor tick now. It is async-signal-safe.
    pub fn rouse_monitor(&self) {
        if let Some((monitor, _)) = self.monitor.get() {
            monitor.unpark();
        }
    }
}

impl<H: Host> fmt::Debug for Sched<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stats().fmt(f)
    }
}
