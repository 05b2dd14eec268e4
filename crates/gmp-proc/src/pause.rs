//! Pausing the thread of a task that will not yield, and resuming it.
//!
//! ```text
//!            handler             monitor takes the P           an M or the monitor
//! Running ------------> Pausing ---------------------> Paused ---------------------> Running
//!    ^                     |                             |          gives it a P
//!    +---------------------+-----------------------------+
//!      released, with no new P, when the scheduler may be waiting for a lock that it holds
//! ```
//!
//! A released thread leaves a stale record on the preempted queue, which is skipped.

use crate::handoff::GRACE;
use crate::machine::{Phase, attention};
use crate::proc::Lease;
use crate::sched::Preempted;
use crate::{Entry, Event, Host, Machine, Sched, Worker};
use gmp_sysmon::os::{CpuTimer, Interruption};
use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

/// A thread that is paused inside malloc stalls all who share its arena, so wait this many ticks
/// for a better moment.
const MOST_REPRIEVES: u8 = 8;
/// A tick of the monitor that lasts this long may be waiting for a lock, asleep or spinning.
const STUCK_TICK: Duration = Duration::from_millis(10);
/// A lock that this thread holds can stall the monitor for this long.
const LONGEST_NAP: Duration = Duration::from_millis(160);

impl<H: Host> Machine<H> {
    /// Has the thread interrupted once it has computed for `grace`. Where no timer can be had,
    /// the monitor retakes the P instead.
    pub(crate) fn arm_timer(&self, grace: Duration) {
        // The thread of an M that has yet to start is somebody else's.
        if !H::PAUSES || self.state().phase() == Phase::Asleep {
            return;
        }
        let mut timer = self.timer.lock().unwrap_or_else(PoisonError::into_inner);
        let thread = self.os_thread();
        if timer.as_ref().is_none_or(|timer| timer.thread() != thread) {
            *timer = CpuTimer::new(thread).ok();
        }
        timer.iter().for_each(|timer| timer.arm(grace));
    }

    pub(crate) fn drop_timer(&self) {
        *self.timer.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// Lets a paused thread go on as it was, with the P that it still has, if any.
    pub(crate) fn release(&self) {
        let released = self.update_state(|state| {
            let paused = matches!(state.phase(), Phase::Pausing | Phase::Paused);
            paused.then(|| state.becomes(Phase::Running, state.proc()))
        });
        if released.is_some() {
            self.request(attention::CHECK);
            self.gate.open();
        }
    }

    /// Whether its thread has been paused in the middle of a task.
    pub fn is_paused(&self) -> bool {
        matches!(self.state().phase(), Phase::Pausing | Phase::Paused)
    }
}

impl<H: Host> Worker<H> {
    /// Pauses the calling thread, which runs this M's task, if the task has overrun its slice or
    /// has no P. If the task `holds_lock` that others may want, it first waits a few kernel ticks for a
    /// better moment. It is async-signal-safe.
    pub fn interrupted(&self, interruption: &Interruption, holds_lock: bool) {
        let machine = &*self.machine;
        if !self.is_due_to_pause() {
            return self.settle_timer(interruption);
        }
        if (holds_lock || interruption.in_libc())
            && machine.reprieves.fetch_add(1, Ordering::Relaxed) < MOST_REPRIEVES
        {
            return;
        }
        // The timer fires again.
        if machine.bias.is_interrupted() {
            return;
        }
        machine.reprieves.store(0, Ordering::Relaxed);
        let Some(before) = machine.update_state(|state| {
            let may_pause = state.phase() == Phase::Running && !state.is_frozen();
            may_pause.then(|| state.becomes(Phase::Pausing, state.proc()))
        }) else {
            return;
        };
        if before.proc().is_none() {
            // Release pairs with `collect_paused`.
            self.sched.stray_paused.store(true, Ordering::Release);
        }
        self.sched.rouse_monitor();
        self.stay_paused();
        self.settle_timer(interruption);
    }

    /// Leaves the timer armed only if it is still needed. The look comes after the disarming, so
    /// that it cannot undo the monitor's arming.
    fn settle_timer(&self, interruption: &Interruption) {
        interruption.set_timer(None);
        if self.is_due_to_pause() {
            interruption.set_timer(Some(GRACE));
        }
    }

    fn is_due_to_pause(&self) -> bool {
        let state = self.machine.state();
        let unentitled = state.proc().is_none() || self.machine.is_requested(attention::PAUSE);
        unentitled && !self.sched.is_stopped()
    }

    /// Waits for a P. The monitor rescues everybody else from a lock that this thread holds, so
    /// this thread has to rescue only the monitor. It looks ever less often, since there may be
    /// thousands like it, and a lock that the monitor needs is missed soon.
    fn stay_paused(&self) {
        let (sched, machine) = (&*self.sched, &*self.machine);
        // The tick that the monitor was last found in, and the CPU time that it had used by then.
        let (mut nap, mut suspect) = (STUCK_TICK, None);
        while machine.is_paused() {
            // A freeze may be this task's own.
            if sched.frozen.load(Ordering::Relaxed) || sched.is_stopped() {
                return machine.release();
            }
            machine
                .gate
                .wait(if suspect.is_some() { STUCK_TICK } else { nap });
            nap = (nap * 2).min(LONGEST_NAP);
            let beat = sched.heartbeat.load(Ordering::Relaxed);
            let Some((_, monitor)) = sched.monitor.get().filter(|_| beat % 2 == 1) else {
                suspect = None;
                continue;
            };
            let used = monitor.cpu_time().unwrap_or_default();
            match suspect {
                // On a busy machine a long tick more often means that the monitor waits for a CPU.
                Some((tick, before)) if tick == beat => {
                    if used >= before + STUCK_TICK || monitor.is_blocked() {
                        return machine.release();
                    }
                }
                Some(_) => suspect = None,
                None => suspect = Some((beat, used)),
            }
        }
    }
}

impl<H: Host> Sched<H> {
    /// On the monitor's thread: queues the Ms that have just paused, and hands their Ps on.
    pub(crate) fn collect_paused(&self) {
        self.all_procs()
            .filter_map(|proc| proc.holder())
            .for_each(|machine| self.collect(machine));
        if self.stray_paused.swap(false, Ordering::Acquire) {
            self.machines()
                .iter()
                .for_each(|machine| self.collect(machine));
        }
    }

    fn collect(&self, machine: &Machine<H>) {
        let Some(before) = machine.update_state(|state| {
            (state.phase() == Phase::Pausing).then(|| state.becomes(Phase::Paused, None))
        }) else {
            return;
        };
        let record = Arc::clone(&self.lists().machines[machine.id]);
        let lease = match before.proc() {
            Some(proc) => {
                self.preemptions.fetch_add(1, Ordering::Relaxed);
                self.host().observe(machine, Event::Preempt { proc });
                Some(Lease(proc))
            }
            None => self.take_idle(&mut self.lists(), None),
        };
        self.preempted.push(Preempted::Thread(record));
        match lease {
            Some(lease)
                if machine.take_requests(attention::RESUME) != 0 && !self.is_retired(lease.0) =>
            {
                self.resume_first_thread(lease)
                    .into_iter()
                    .for_each(|lease| self.hand_off(lease));
            }
            Some(lease) => self.hand_off(lease),
            None => self.wake_for_global_work(),
        }
    }

    /// Gives the P to a paused M, or returns it if the M is no longer paused.
    fn resume(&self, machine: &Machine<H>, lease: Lease) -> Option<Lease> {
        let proc = self.proc(lease.0);
        if machine.state().phase() != Phase::Paused {
            return Some(lease);
        }
        machine.take_requests(attention::YIELD | attention::PAUSE | attention::RESUME);
        proc.owes_resume.store(false, Ordering::Relaxed);
        proc.resumes.bump();
        proc.set_holder(Some(machine));
        let resumed = machine.update_state(|state| {
            (state.phase() == Phase::Paused).then(|| state.becomes(Phase::Running, Some(proc.id)))
        });
        if resumed.is_none() {
            return Some(lease);
        }
        self.host()
            .observe(machine, Event::Resume { proc: proc.id });
        machine.gate.open();
        None
    }

    /// Gives the P to the oldest preempted task if that is a paused thread, or returns it.
    pub(crate) fn resume_first_thread(&self, lease: Lease) -> Option<Lease> {
        self.resume_thread_among(1, lease)
    }

    /// Gives the P to the oldest paused thread, or returns it.
    pub(crate) fn resume_any_thread(&self, lease: Lease) -> Option<Lease> {
        self.resume_thread_among(usize::MAX, lease)
    }

    fn resume_thread_among(&self, oldest: usize, mut lease: Lease) -> Option<Lease> {
        let is_thread = |record: &Preempted<H>| matches!(record, Preempted::Thread(_));
        while let Some(Preempted::Thread(machine)) = self.preempted.remove_first(oldest, is_thread)
        {
            lease = self.resume(&machine, lease)?;
        }
        Some(lease)
    }
}

impl<H: Host> Entry<'_, H> {
    /// Takes the oldest preempted task. If that is a paused thread, it gets this M's P.
    pub(crate) fn resume_preempted(&mut self) -> Option<H::Task> {
        loop {
            let (proc, _) = self.held()?;
            proc.owes_resume.store(false, Ordering::Relaxed);
            match self.0.sched.preempted.pop()? {
                Preempted::Task(task) => {
                    proc.resumes.bump();
                    proc.slices.bump();
                    return Some(task);
                }
                Preempted::Thread(machine) => {
                    let refused = self.0.sched.resume(&machine, self.detach()?);
                    refused.into_iter().for_each(|lease| self.0.attach(lease));
                }
            }
        }
    }
}
