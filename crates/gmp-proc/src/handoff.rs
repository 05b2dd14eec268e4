//! Moving a P from one M to another.

use crate::idle::Patience;
use crate::machine::{Mail, Phase, attention};
use crate::proc::{Lease, Proc};
use crate::sched::Preempted;
use crate::{Entry, Event, Host, Machine, Sched, Worker};
use gmp_park::shim::atomic::{Ordering, fence};
use gmp_queue::{CAPACITY, Global};
use std::sync::Arc;
use std::time::Duration;

/// How long a thread that lost its P may compute before it is paused. The signal then waits for
/// a kernel tick.
pub(crate) const GRACE: Duration = Duration::from_micros(500);

impl<H: Host> Sched<H> {
    /// Takes a P from `machine`, if that has it and is inside a task, for `taker` or else to hand it on.
    pub(crate) fn retake(&self, id: usize, machine: &Machine<H>, taker: Option<&Worker<H>>) {
        // A task whose slice ran out just before it blocked counts as blocked.
        let overran = machine.is_requested(attention::PAUSE)
            && machine.blocking_at.load(Ordering::Relaxed) != machine.progress()
            && !machine.os_thread().is_blocked();
        // Asked before as well as after, so that a call which ends now cannot miss it.
        machine.request(attention::CHECK);
        let taken = machine.seize_state(|state| {
            let holds = state.phase() == Phase::Running && state.proc() == Some(id);
            holds.then(|| state.becomes(Phase::Running, None))
        });
        if taken.is_none() {
            return;
        }
        machine.request(attention::CHECK);
        // Before the host's code, so that the monitor sees it if the taker gets stuck there.
        taker.inspect(|taker| taker.attach(Lease(id)));
        let (counter, event) = match overran {
            true => (&self.preemptions, Event::Preempt { proc: id }),
            false => (&self.handoffs, Event::Handoff { proc: id }),
        };
        counter.fetch_add(1, Ordering::Relaxed);
        self.host().observe(machine, event);
        if taker.is_none() {
            self.hand_off(Lease(id));
        }
        machine.arm_timer(GRACE);
    }

    /// The tasks, other than preempted ones, that `proc` could run without stealing.
    pub(crate) fn fresh_work_for(&self, proc: &Proc<H>) -> usize {
        proc.thief.len() + self.global.len() + self.urgent.len()
    }

    /// Finds the best use for a P that its M cannot use.
    pub(crate) fn hand_off(&self, lease: Lease) {
        let proc = self.proc(lease.0);
        let lease = if self.is_retired(proc.id) {
            self.flush(&lease);
            lease
        } else if self.fresh_work_for(proc) > 0 {
            return self.start(
                self.lists(),
                Mail {
                    lease,
                    spinning: false,
                },
                None,
            );
        } else if let Some(lease) = self.resume_first_thread(lease) {
            lease
        } else {
            return;
        };
        self.put_idle(&mut self.lists(), lease);
        // As for an M that goes idle: see `idle`.
        fence(Ordering::SeqCst);
        self.wake_if_work(None);
    }

    /// Gives the P to a reserved M whose task is queued, or returns it.
    pub(crate) fn serve_reserved(&self, lease: Lease) -> Option<Lease> {
        let is_reserved = |task: &H::Task| H::reserved_for(task).is_some();
        let take = |queue: &Global<H::Task>| queue.remove_first(usize::MAX, is_reserved);
        let take_preempted = || {
            let pick = |record: &_| matches!(record, Preempted::Task(task) if is_reserved(task));
            self.preempted.remove_first(usize::MAX, pick)?.into_task()
        };
        let wanted = self.reserved.load(Ordering::Relaxed) > 0 && !self.is_retired(lease.0);
        let task = wanted.then(|| {
            take(&self.urgent)
                .or_else(|| take(&self.global))
                .or_else(take_preempted)
        });
        let Some(id) = task.flatten().and_then(|task| H::reserved_for(&task)) else {
            return Some(lease);
        };
        let machine = Arc::clone(&self.lists().machines[id]);
        self.send_to_reserved(&machine, lease);
        None
    }

    fn send_to_reserved(&self, machine: &Machine<H>, lease: Lease) {
        self.post(
            machine,
            Mail {
                lease,
                spinning: false,
            },
        );
        machine.mail_came.notify_one();
    }

    /// Moves a P's tasks to the global queue.
    pub(crate) fn flush(&self, lease: &Lease) {
        // SAFETY: we have the lease.
        let queue = unsafe { self.proc(lease.0).queue() };
        queue
            .pop_next()
            .into_iter()
            .for_each(|task| self.global.push(task));
        queue.spill(CAPACITY, &self.global);
    }
}

impl<H: Host> Entry<'_, H> {
    pub(crate) fn hand_off(&mut self) {
        let lease = self.detach();
        self.stop_spinning();
        lease
            .into_iter()
            .for_each(|lease| self.0.sched.hand_off(lease));
    }

    /// Reserves this M for its current task: hands its P on, and sleeps until another M calls
    /// [`give_proc`](Self::give_proc). It returns false if the scheduler stops first.
    pub fn wait_for_proc(&mut self) -> bool {
        H::going_idle(self.0);
        self.0.sched.reserved.fetch_add(1, Ordering::Relaxed);
        self.hand_off();
        let resumed = self.wait_for_mail(Patience::Endless);
        self.0.sched.reserved.fetch_sub(1, Ordering::Relaxed);
        resumed && !self.0.sched.is_stopped()
    }

    /// Gives this M's P to `reserved`. It returns false if this M has none.
    ///
    /// # Safety
    ///
    /// `reserved` is another M of this scheduler, and this call matches one of its calls to
    /// [`wait_for_proc`](Self::wait_for_proc), which may be yet to come.
    pub unsafe fn give_proc(&mut self, reserved: &Machine<H>) -> bool {
        let Some(lease) = self.detach() else {
            return false;
        };
        self.0.sched.send_to_reserved(reserved, lease);
        true
    }
}
