//! What the monitor may observe and do.

use std::time::Duration;

/// A scheduler, as its monitor sees it. Ps are named by their index.
pub trait Watched {
    /// The time since some fixed moment.
    fn now(&self) -> Duration;

    /// Serves timers and sockets that the busy Ps have missed, and reports what waits.
    fn backlog(&self) -> Backlog;

    /// One more than the highest index of a P.
    fn procs(&self) -> usize;

    /// What a P is doing, or `None` if it is idle.
    fn sample(&self, proc: usize) -> Option<Sample>;

    /// Whether the P's thread sleeps in the kernel. It may cost a few system calls.
    fn is_blocked(&self, proc: usize) -> bool;

    /// The CPU time that the P's thread has used, where the OS tells.
    fn cpu_time(&self, _proc: usize) -> Option<Duration> {
        None
    }

    /// Carries out a decision. It may come too late, and then does nothing.
    fn act(&self, proc: usize, action: Action);
}

/// Work that belongs to no P.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    /// Ps that have no thread, but could get one.
    pub idle_procs: usize,
    /// Tasks in the global queue.
    pub global: usize,
    /// Tasks that a timer or a socket woke.
    pub urgent: usize,
    /// Tasks that were preempted.
    pub preempted: usize,
    /// The time until the next timer that only the monitor would notice.
    pub next_timer: Option<Duration>,
}

/// What kind of code a P's thread is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// The scheduler's, where the P cannot be taken.
    Scheduling,
    /// A task's.
    #[default]
    Running,
    /// A call that the task has declared as blocking.
    Blocking,
}

/// One look at a busy P. Its counters wrap, and only their changes matter.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    /// What kind of code runs.
    pub mode: Mode,
    /// Counts time slices. Tasks that wake each other share one.
    pub slices: u32,
    /// Counts switches, and operations by which tasks talk to each other.
    pub progress: u32,
    /// Counts the switches alone.
    pub picks: u32,
    /// Counts the preempted tasks that this P has resumed.
    pub resumes: u32,
    /// Tasks in the P's own queue.
    pub queued: usize,
    /// Those of them that are not in the run-next slot, and so wait for a new slice.
    pub in_ring: usize,
    /// Thieves leave this P alone, since it switches faster than a task can move.
    pub quick: bool,
    /// The number of Ps has shrunk, and this one should stop.
    pub retired: bool,
}

/// What the monitor can do to a P.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Let idle Ps take from its queue, and wake one.
    Share,
    /// Have it resume a preempted task next.
    ResumePreempted,
    /// Ask its task to yield at the next chance.
    AskToYield,
    /// Pause its thread if the task does not yield first.
    Pause,
    /// Take it from its thread and hand it on.
    Retake,
    /// It is likely to need another thread soon: have one ready.
    StartSpare,
    /// It is stuck inside the scheduler, perhaps on a paused thread's lock: let those go on.
    ReleasePaused,
}
