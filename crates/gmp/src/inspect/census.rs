//! A consistent list of a runtime's goroutines.

use super::clock;
use crate::sched::{Context, Frozen, Sched, Slot, pool};
use crate::trace::Who;
use gmp_park::Reason;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fmt, ptr};

/// What a goroutine is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum GoroutineState {
    /// Computing.
    Running,
    /// In a call that blocks its thread, where gmp cannot see what it waits for.
    Blocked,
    /// Stopped with its thread at the end of its time slice.
    Preempted,
    /// Queued to run again.
    Runnable,
    /// Queued to run for the first time.
    NotStarted,
    /// Parked.
    Waiting(Reason),
}

impl fmt::Display for GoroutineState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Blocked => "blocked in a call",
            Self::Preempted => "preempted",
            Self::Runnable => "runnable",
            Self::NotStarted => "not started",
            Self::Waiting(reason) => reason.as_str(),
        })
    }
}

pub(crate) struct Row {
    pub(crate) who: Who,
    /// An M's goroutine is always `Running` here.
    pub(super) state: GoroutineState,
    pub(super) waited: Option<Duration>,
    /// It may be retired once the freeze is over.
    pub(super) context: Option<Context>,
    /// The number of its M, if it is on one.
    pub(crate) machine: Option<usize>,
}

/// Every goroutine. It only copies, since the Ms wait meanwhile.
pub(crate) fn take(sched: &Sched, frozen: &Frozen<'_>) -> Vec<Row> {
    let (mut rows, mut queued) = (Vec::new(), HashSet::new());
    frozen.for_each_queued(|task| match task.slot() {
        Some(slot) => _ = queued.insert(ptr::from_ref(slot)),
        None => rows.push(Row {
            who: Who::of(task.g()),
            state: GoroutineState::NotStarted,
            waited: None,
            context: None,
            machine: None,
        }),
    });
    let busy: HashMap<usize, usize> = (frozen.machines().iter())
        .filter(|machine| machine.is_in_task())
        .map(|machine| (machine.data().probe.worker.load(Relaxed), machine.id()))
        .collect();
    let now = clock::read();
    pool::for_each(|context| {
        // SAFETY: the pool keeps the context from being retired, and `sched` is frozen.
        let (slot, g): (&Slot, _) = unsafe { (context.body(), context.body().g_of(sched)) };
        let Some(g) = g else { return };
        let (mut machine, mut waited) = (None, None);
        let state = if queued.contains(&ptr::from_ref(slot)) {
            GoroutineState::Runnable
        } else if let Some(reason) = slot.reason() {
            waited = Some(clock::between(slot.since.load(Relaxed), now));
            GoroutineState::Waiting(reason)
        } else {
            // One that has yielded may be on its way to the M that it has locked.
            machine = busy.get(&slot.worker().addr()).copied();
            machine.map_or(GoroutineState::Runnable, |_| GoroutineState::Running)
        };
        rows.push(Row {
            who: Who::of(g),
            state,
            waited,
            context: Some(context),
            machine,
        });
    });
    rows
}
