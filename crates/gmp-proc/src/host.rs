//! What the scheduler needs from its user.

use crate::{Entry, Machine, Sched, Task, Worker};
use gmp_park::shim::thread;
use std::io;
use std::time::Duration;

/// Waits until a thread has exited. Dropping it lets the thread run on.
pub type Joiner = Box<dyn FnOnce() + Send>;

/// Says what a task is and how to run one. The rest is optional: it brings timers and sockets into
/// the scheduler, and lets a tracer look on. No method may unwind.
pub trait Host: Sized + Send + Sync + 'static {
    /// The right to run something once. Tasks that never run are dropped.
    type Task: Task;
    /// Shared data for each P, such as its timers.
    type PerProc: Default + Send + Sync;
    /// Shared data for each M, such as counters. A later M inherits that of one that has exited.
    type PerThread: Default + Send + Sync;
    /// Private data for each M, such as caches.
    type Local: Default;

    /// Whether one idle M should sleep in [`wait`](Self::wait).
    const WATCHES: bool = false;
    /// Whether the host has installed a handler that calls [`Worker::interrupted`]. If not, a task
    /// that overruns its slice loses its P and computes on.
    const PAUSES: bool = false;

    /// Runs `task`. Its own code belongs in [`Entry::outside`], where the P can be handed on.
    fn run(entry: &mut Entry<'_, Self>, task: Self::Task);

    /// Starts a thread for a new M.
    fn spawn_thread(work: impl FnOnce() + Send + 'static) -> io::Result<Joiner> {
        let handle = thread::Builder::new()
            .name("gmp-worker".into())
            .spawn(work)?;
        Ok(Box::new(|| drop(handle.join())))
    }

    /// Prepares a new M's thread. An error counts as the OS refusing the thread.
    fn prepare_thread(_worker: &Worker<Self>) -> io::Result<()> {
        Ok(())
    }

    /// Whether the calling thread may start an M. If not, the monitor does.
    fn may_start_thread(&self) -> bool {
        true
    }

    /// The [`Machine::id`] of the M that waits in [`Entry::wait_for_proc`] for this task, if any. When
    /// no other M can be had, the task is dropped and that M gets a P directly.
    fn reserved_for(_task: &Self::Task) -> Option<usize> {
        None
    }

    /// Passes tasks whose events have come to [`Entry::ready_later`], without blocking.
    fn poll(_entry: &mut Entry<'_, Self>, _what: Poll) {}

    /// Blocks until an event or [`interrupt`](Self::interrupt), and says whether there is anything
    /// for [`poll`](Self::poll) to pass on. One M at a time calls it.
    fn wait(_worker: &Worker<Self>) -> bool {
        false
    }

    /// Ends the current [`wait`](Self::wait), or the next.
    fn interrupt(&self) {}

    /// The M is about to sleep or exit, and will not poll meanwhile.
    fn going_idle(_worker: &Worker<Self>) {}

    /// On the monitor's thread: passes tasks whose events the Ms have missed to
    /// [`Sched::submit_urgent`], and returns the time until the next timer that they may miss.
    fn serve(_sched: &Sched<Self>) -> Option<Duration> {
        None
    }

    /// On the monitor's thread, after each tick. `quiet` says that no P is busy and no task is
    /// queued. It may return a time within which it wants to be called again.
    fn after_tick(_sched: &Sched<Self>, _quiet: bool) -> Option<Duration> {
        None
    }

    /// Reports something that happened to `machine`.
    #[inline]
    fn observe(&self, _machine: &Machine<Self>, _event: Event) {}
}

/// Which events to look for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Poll {
    /// This P's timers. The P has other work, so make no system call.
    Timers,
    /// Events that have been kept waiting by long tasks. They go to [`Sched::submit_urgent`].
    Late,
    /// Every source: the P has run out of work.
    All,
    /// What [`Host::wait`] has just found. The M may have got no P.
    Woken,
}

/// Something that the scheduler did. Ps are named by their index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The M stole tasks.
    Steal {
        /// The M's own P.
        proc: usize,
        /// The P that had them.
        victim: usize,
        /// How many it took.
        tasks: usize,
    },
    /// The M's task was blocked, and its P was handed on.
    Handoff {
        /// The P.
        proc: usize,
    },
    /// The M's task overran its slice.
    Preempt {
        /// The P that it ran on.
        proc: usize,
    },
    /// The M was paused, and its task goes on.
    Resume {
        /// The P that it got.
        proc: usize,
    },
    /// Work has waited for seconds beside an idle P, because every M is stuck and there can be no
    /// more. The M is one of those.
    OutOfThreads,
}
