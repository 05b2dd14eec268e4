//! An M from the inside, and its entries into the scheduler.

use crate::machine::{Phase, State, attention};
use crate::proc::{Lease, Proc};
use crate::stopwatch::Stopwatch;
use crate::{Host, Machine, Sched, lock};
use gmp_park::shim::atomic::Ordering;
use gmp_queue::Owner;
use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;

/// The private part of an M, which its task borrows.
pub struct Worker<H: Host> {
    pub(crate) sched: Arc<Sched<H>>,
    pub(crate) machine: Arc<Machine<H>>,
    /// The P whose lease this M holds. Outside the scheduler it is only the P that it last held.
    proc: Cell<Option<NonNull<Proc<H>>>>,
    /// The state word as this M left it, or `None` while an [`Entry`] exists.
    left_as: Cell<Option<State>>,
    pub(crate) spinning: Cell<bool>,
    /// Yields since the queue last traded places with the global one.
    pub(crate) yields: Cell<usize>,
    /// The last sleep was so short that spinning would have been cheaper.
    pub(crate) slept_briefly: Cell<bool>,
    pub(crate) stopwatch: Stopwatch,
    pub(crate) exiting: Cell<bool>,
    pub(crate) random: Cell<u64>,
    local: H::Local,
}

/// Proof that an M is inside the scheduler, where its P, if it has one, cannot be taken. Keep it
/// briefly, and run no task's code with it. Dropping it returns to the task.
pub struct Entry<'w, H: Host>(pub(crate) &'w Worker<H>);

impl<H: Host> Worker<H> {
    pub(crate) fn new(sched: Arc<Sched<H>>, machine: Arc<Machine<H>>) -> Self {
        Self {
            random: Cell::new(machine.id as u64),
            sched,
            machine,
            proc: Cell::new(None),
            left_as: Cell::new(Some(State::new(Phase::Asleep, None))),
            spinning: Cell::new(false),
            yields: Cell::new(0),
            slept_briefly: Cell::new(false),
            stopwatch: Stopwatch::default(),
            exiting: Cell::new(false),
            local: H::Local::default(),
        }
    }

    /// The scheduler.
    #[inline]
    pub fn sched(&self) -> &Sched<H> {
        &self.sched
    }

    /// The shared part of this M.
    #[inline]
    pub fn machine(&self) -> &Machine<H> {
        &self.machine
    }

    /// The host's private data for this M.
    #[inline]
    pub fn local(&self) -> &H::Local {
        &self.local
    }

    /// Enters the scheduler from a task. An M that has lost its P takes an idle one if it can.
    /// It returns `None` if the M is already inside.
    #[inline]
    pub fn enter(&self) -> Option<Entry<'_, H>> {
        let left_as = self.left_as.take()?;
        let kept_all = self.machine.reenter(left_as);
        if !kept_all || self.proc.get().is_none() {
            self.recover(kept_all);
        }
        Some(Entry(self))
    }

    /// Finds out what became of the P.
    #[cold]
    fn recover(&self, entered: bool) {
        let old = self.held().map(|proc| proc.id);
        if !entered {
            let proc = self.claim_state().proc();
            self.proc.set(proc.map(|id| self.sched.proc(id).into()));
        }
        if self.proc.get().is_none() && self.sched.idleness.procs.load(Ordering::Relaxed) > 0 {
            let lease = self.sched.take_idle(&mut self.sched.lists(), old);
            lease.into_iter().for_each(|lease| self.attach(lease));
        }
    }

    /// Moves to the `Scheduling` phase, after any freeze, and returns the state before.
    pub(crate) fn claim_state(&self) -> State {
        self.left_as.set(None);
        let scheduling =
            |state: State| (!state.is_frozen()).then(|| State::new(Phase::Scheduling, None));
        loop {
            match self.machine.update_state(scheduling) {
                Some(before) => return before,
                None => drop(lock(&self.sched.freezer)),
            }
        }
    }

    /// Takes up the entry that [`Entry::pass_on`] left.
    ///
    /// # Safety
    ///
    /// The entry was passed on, or the caller runs inside [`Host::run`] on behalf of its entry, and
    /// nobody else uses it until this one is dropped or passed on in turn.
    #[inline]
    pub unsafe fn take_entry(&self) -> Entry<'_, H> {
        debug_assert!(self.left_as.get().is_none());
        Entry(self)
    }

    /// Counts an operation by which the task talks to others. Tasks that do so often stay together
    /// on one P.
    #[inline]
    pub fn note_progress(&self) {
        self.machine.messages.bump();
    }

    /// Whether the task should call [`Entry::preempt`]: its slice is over, or its P is gone.
    #[inline]
    pub fn should_yield(&self) -> bool {
        self.machine
            .is_requested(attention::CHECK | attention::YIELD)
    }

    /// Declares that the task is about to block, until the next
    /// [`note_progress`](Self::note_progress). The monitor then hands its P on sooner.
    #[inline]
    pub fn begin_blocking(&self) {
        self.note_progress();
        let progress = self.machine.progress();
        self.machine.blocking_at.store(progress, Ordering::Relaxed);
    }

    /// Whether a task may gain from spinning for a lock: its P has nothing else to run, and
    /// another P is busy.
    #[inline]
    pub fn may_spin(&self) -> bool {
        let idleness = &self.sched.idleness;
        let resting =
            idleness.procs.load(Ordering::Relaxed) + idleness.spinning.load(Ordering::Relaxed);
        resting + 1 < self.sched.max_procs()
            && self.held().is_some_and(|proc| proc.thief.is_empty())
    }

    #[inline]
    fn held(&self) -> Option<&Proc<H>> {
        // SAFETY: our Sched keeps every P alive.
        self.proc.get().map(|proc| unsafe { proc.as_ref() })
    }

    pub(crate) fn attach(&self, lease: Lease) {
        let proc = self.sched.proc(lease.0);
        self.machine
            .take_requests(attention::YIELD | attention::PAUSE | attention::RESUME);
        if proc.owes_resume.load(Ordering::Relaxed) {
            self.machine.request(attention::RESUME);
        }
        proc.set_holder(Some(&self.machine));
        self.proc.set(Some(proc.into()));
        if self.sched.is_retired(proc.id) {
            self.machine.request(attention::CHECK);
        }
    }

    #[inline]
    fn leave(&self) {
        let state = State::new(Phase::Running, self.held().map(|proc| proc.id));
        self.left_as.set(Some(state));
        self.machine.set_state(state);
    }
}

impl<'w, H: Host> Entry<'w, H> {
    /// The M.
    #[inline]
    pub fn worker(&self) -> &'w Worker<H> {
        self.0
    }

    /// The index of the M's P and the host's data for it, unless the M has none.
    #[inline]
    pub fn proc(&self) -> Option<(usize, &'w H::PerProc)> {
        self.0.held().map(|proc| (proc.id, &proc.data))
    }

    /// Runs a task's own code. The monitor may take the P meanwhile.
    ///
    /// It aborts the process if an entry that `f` made is still alive when `f` ends.
    #[inline]
    pub fn outside<R>(&mut self, f: impl FnOnce(&'w Worker<H>) -> R) -> R {
        struct Return<'w, H: Host>(&'w Worker<H>);
        impl<H: Host> Drop for Return<'_, H> {
            #[inline]
            fn drop(&mut self) {
                std::mem::forget(self.0.enter().unwrap_or_else(|| entry_escaped()));
            }
        }
        self.0.leave();
        let _return = Return(self.0);
        f(self.0)
    }

    /// Stays inside the scheduler, for a host that switches stacks: the code on the other side
    /// calls [`Worker::take_entry`].
    #[inline]
    pub fn pass_on(self) {
        let _ = ManuallyDrop::new(self);
    }

    /// Makes this M's thread exit when [`Host::run`] returns.
    pub fn exit_thread(&mut self) {
        self.0.exiting.set(true);
    }

    /// The P and its queue. Callers stop using them when they give the P away.
    #[inline]
    pub(crate) fn held(&self) -> Option<(&'w Proc<H>, &'w Owner<H::Task>)> {
        // SAFETY: inside the scheduler, `proc` is the P whose lease we hold.
        self.0.held().map(|proc| (proc, unsafe { proc.queue() }))
    }

    pub(crate) fn detach(&mut self) -> Option<Lease> {
        let lease = self.0.held().map(|proc| Lease(proc.id));
        self.0.proc.set(None);
        lease
    }
}

/// Dropping either of two entries would let the monitor take the P from under the other.
#[cold]
fn entry_escaped() -> ! {
    eprintln!("gmp-proc: an Entry outlived the Entry::outside in which it was made");
    std::process::abort()
}

impl<H: Host> Drop for Entry<'_, H> {
    #[inline]
    fn drop(&mut self) {
        self.0.leave();
    }
}

impl<H: Host> fmt::Debug for Worker<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.machine.fmt(f)
    }
}

impl<H: Host> fmt::Debug for Entry<'_, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
