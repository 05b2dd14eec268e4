//! An M as other threads see it.
//!
//! Its state word decides who owns the M's P. While a task runs, the word holds the P's lease. The
//! M takes it back with a CAS on each entry into the scheduler, and the monitor takes it away with a
//! CAS, so exactly one of them has it. The word belongs to the M and names the P, so an M never
//! mistakes a P that was handed on for its own.
//!
//! Whoever changes the word of an M that may be running is a visitor of its [`Bias`]. While none
//! comes, the M's CAS is a plain store.

use crate::proc::{Counter, Lease};
use crate::{Host, Joiner};
use gmp_bias::Bias;
use gmp_park::shim::atomic::{AtomicU32, Ordering};
use gmp_park::shim::{Condvar, Mutex};
use gmp_sysmon::os::{CpuTimer, Gate, OsThread};
use std::fmt;
use std::sync::{PoisonError, atomic as hint};

/// Where an M is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Waiting for a P, not yet started, or exited.
    Asleep,
    /// In the scheduler. Nobody else changes the word.
    Scheduling,
    /// In a task, with or without a P.
    Running,
    /// Just paused, and not yet noticed by the monitor.
    Pausing,
    /// Paused, with no P, and on the preempted queue.
    Paused,
}

/// A phase, a frozen bit and perhaps a P.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct State(u32);

impl State {
    const FROZEN: u32 = 8;
    const PROC_SHIFT: u32 = 4;

    #[inline]
    pub(crate) fn new(phase: Phase, proc: Option<usize>) -> Self {
        Self(phase as u32 | proc.map_or(0, |id| id as u32 + 1) << Self::PROC_SHIFT)
    }

    pub(crate) fn phase(self) -> Phase {
        use Phase::*;
        [Asleep, Scheduling, Running, Pausing, Paused][self.0 as usize & 7]
    }

    pub(crate) fn proc(self) -> Option<usize> {
        ((self.0 >> Self::PROC_SHIFT) as usize).checked_sub(1)
    }

    pub(crate) fn is_frozen(self) -> bool {
        self.0 & Self::FROZEN != 0
    }

    pub(crate) fn frozen(self, frozen: bool) -> Self {
        Self(self.0 & !Self::FROZEN | if frozen { Self::FROZEN } else { 0 })
    }

    /// Another phase and P, frozen if this one is.
    pub(crate) fn becomes(self, phase: Phase, proc: Option<usize>) -> Self {
        Self::new(phase, proc).frozen(self.is_frozen())
    }
}

/// Requests that an M notices at its next checkpoint or pick.
pub(crate) mod attention {
    /// Its P may be gone or retired.
    pub(crate) const CHECK: u8 = 1;
    /// The slice is over.
    pub(crate) const YIELD: u8 = 2;
    /// The signal handler should pause it.
    pub(crate) const PAUSE: u8 = 4;
    /// A preempted task should run next.
    pub(crate) const RESUME: u8 = 8;
}

/// A P for a sleeping M.
pub(crate) struct Mail {
    pub(crate) lease: Lease,
    /// The sender has counted the M as spinning.
    pub(crate) spinning: bool,
}

/// The shared part of an M. It lives as long as its [`Sched`](crate::Sched).
#[repr(C, align(128))]
pub struct Machine<H: Host> {
    state: AtomicU32,
    pub(crate) bias: Bias<64>,
    pub(crate) attention: hint::AtomicU8,
    /// Operations by which tasks talk to each other.
    pub(crate) messages: Counter,
    pub(crate) picks: Counter,
    /// The task is in a declared blocking call for as long as `progress` has this value.
    pub(crate) blocking_at: hint::AtomicU32,
    os_thread: hint::AtomicI32,
    data: H::PerThread,
    pub(crate) id: usize,
    pub(crate) steals: hint::AtomicU64,
    pub(crate) mailbox: Mutex<Option<Mail>>,
    pub(crate) mail_came: Condvar,
    joiner: std::sync::Mutex<Option<Joiner>>,
    pub(crate) timer: std::sync::Mutex<Option<CpuTimer>>,
    pub(crate) gate: Gate,
    /// Interruptions in a row that came inside the C library or a lock.
    pub(crate) reprieves: hint::AtomicU8,
}

impl<H: Host> Machine<H> {
    pub(crate) fn new(id: usize, frozen: bool) -> Self {
        Self {
            state: AtomicU32::new(State::new(Phase::Asleep, None).frozen(frozen).0),
            bias: Bias::new(),
            attention: 0.into(),
            messages: Counter::default(),
            picks: Counter::default(),
            blocking_at: u32::MAX.into(),
            os_thread: 0.into(),
            data: H::PerThread::default(),
            id,
            steals: 0.into(),
            mailbox: Mutex::new(None),
            mail_came: Condvar::new(),
            joiner: None.into(),
            timer: None.into(),
            gate: Gate::default(),
            reprieves: 0.into(),
        }
    }

    /// The M's number, from 0.
    pub fn id(&self) -> usize {
        self.id
    }

    /// The host's data for this M.
    #[inline]
    pub fn data(&self) -> &H::PerThread {
        &self.data
    }

    /// Whether the M is inside a task, blocked or computing, with or without a P.
    pub fn is_in_task(&self) -> bool {
        !matches!(self.state().phase(), Phase::Asleep | Phase::Scheduling)
    }

    /// The index of the P that the M holds, if it is inside a task.
    pub fn proc(&self) -> Option<usize> {
        self.state().proc()
    }

    /// The thread that runs the M's task, or that the M waits for: its own, or the one starting it.
    pub fn os_thread(&self) -> OsThread {
        OsThread(self.os_thread.load(Ordering::Relaxed))
    }

    /// Tells the monitor which thread to watch, if the host runs the task on another.
    #[inline]
    pub fn set_os_thread(&self, thread: OsThread) {
        self.os_thread.store(thread.0, Ordering::Relaxed);
    }

    /// Counts every sign that the M is getting on.
    #[inline]
    pub(crate) fn progress(&self) -> u32 {
        self.messages.get().wrapping_add(self.picks.get())
    }

    /// Acquire pairs with `set_state` and `update_state`, and brings the P's queue with the lease.
    #[inline]
    pub(crate) fn state(&self) -> State {
        State(self.state.load(Ordering::Acquire))
    }

    /// Leaves the `Scheduling` phase.
    #[inline]
    pub(crate) fn set_state(&self, state: State) {
        self.state.store(state.0, Ordering::Release);
    }

    /// For the M: enters the `Scheduling` phase, if the word is still as it was left.
    #[inline]
    pub(crate) fn reenter(&self, left_as: State) -> bool {
        let to = State::new(Phase::Scheduling, None);
        let alone = || {
            let kept = self.state() == left_as;
            if kept {
                self.state.store(to.0, Ordering::Relaxed);
            }
            kept
        };
        let shared = || {
            self.state
                .compare_exchange(left_as.0, to.0, Ordering::AcqRel, Ordering::Relaxed)
                .is_ok()
        };
        self.bias.own(alone, shared)
    }

    /// As [`update_state`](Self::update_state), for another thread while the M may be running. It
    /// can fail for no lasting reason.
    pub(crate) fn seize_state(&self, change: impl Fn(State) -> Option<State>) -> Option<State> {
        self.bias.visit(|| self.update_state(change))?
    }

    /// Applies `change` unless it refuses, and returns the state before. Only the M's own thread may
    /// so change a word that is as the M left it.
    pub(crate) fn update_state(&self, change: impl Fn(State) -> Option<State>) -> Option<State> {
        let change = |word| change(State(word)).map(|state| state.0);
        let before = self
            .state
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, change);
        before.ok().map(State)
    }

    /// Sets the means to wait for the M's thread, and returns the previous one.
    pub(crate) fn swap_joiner(&self, new: Option<Joiner>) -> Option<Joiner> {
        let mut joiner = self.joiner.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut joiner, new)
    }

    /// Makes a sleeping M look again at why it sleeps.
    pub(crate) fn nudge(&self) {
        // Taking the lock puts this before the M's look, or after the start of its wait.
        drop(crate::lock(&self.mailbox));
        self.mail_came.notify_one();
    }

    /// Release pairs with `take_requests`, so that the M sees what the request is about.
    pub(crate) fn request(&self, what: u8) {
        self.attention.fetch_or(what, Ordering::Release);
    }

    #[inline]
    pub(crate) fn is_requested(&self, what: u8) -> bool {
        self.attention.load(Ordering::Relaxed) & what != 0
    }

    /// Clears the requests in `what`, and returns those that were made.
    pub(crate) fn take_requests(&self, what: u8) -> u8 {
        self.attention.fetch_and(!what, Ordering::Acquire) & what
    }
}

impl<H: Host> fmt::Debug for Machine<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "M{} ({:?})", self.id, self.state().phase())
    }
}
