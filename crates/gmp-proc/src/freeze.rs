//! Holding every M outside the scheduler, to look inside it or to stop it.

use crate::machine::{Phase, State};
use crate::sched::Preempted;
use crate::{Host, Machine, Sched, lock};
use gmp_park::shim::atomic::Ordering;
use gmp_park::shim::thread;
use std::iter::from_fn;
use std::sync::Arc;

/// A scheduler in which no M is, or can get. Tasks go on running, but none starts or ends.
#[derive(Debug)]
pub struct Frozen<'a, H: Host>(&'a Sched<H>);

impl<H: Host> Sched<H> {
    /// Waits until every M is asleep or inside a task, and keeps them out of the scheduler while
    /// `f` runs. Neither the caller nor `f` may be inside this scheduler.
    pub fn freeze<R>(&self, f: impl FnOnce(&Frozen<'_, H>) -> R) -> R {
        let _freezer = lock(&self.freezer);
        // Ms that are made from now on start frozen.
        self.frozen.store(true, Ordering::Relaxed);
        let frozen = Frozen(self);
        for machine in self.machines() {
            let outside =
                |state: State| (state.phase() != Phase::Scheduling).then(|| state.frozen(true));
            while machine.seize_state(outside).is_none() {
                thread::yield_now();
            }
        }
        f(&frozen)
    }

    /// Stops for good. `f` runs first, with the scheduler frozen and already marked as stopped.
    /// After the freeze its result is dropped, then the queued tasks, and sleeping Ms are joined.
    /// An M that is inside a task exits when it next looks for work, and is not waited for.
    pub fn stop<R>(&self, f: impl FnOnce(&Frozen<'_, H>) -> R) {
        let (result, tasks, asleep) = self.freeze(|frozen| {
            // Release pairs with `is_stopped`.
            self.stopped.store(true, Ordering::Release);
            self.resize(0);
            let result = f(frozen);
            let mut asleep = self.machines();
            asleep.retain(|machine| !machine.is_in_task());
            (result, self.take_tasks(), asleep)
        });
        self.rouse_monitor();
        self.host().interrupt();
        for machine in self.machines() {
            machine.release();
            machine.nudge();
        }
        drop((result, tasks));
        let joiners = asleep
            .iter()
            .filter_map(|machine| machine.swap_joiner(None));
        joiners.for_each(|join| join());
    }

    /// Drops the tasks that have been queued since the scheduler stopped.
    pub fn discard_tasks(&self) {
        drop(self.take_tasks());
    }

    fn take_tasks(&self) -> Vec<H::Task> {
        let mut tasks = Vec::new();
        self.take_local_tasks(&mut tasks);
        tasks.extend(from_fn(|| self.urgent.pop().or_else(|| self.global.pop())));
        tasks.extend(from_fn(|| self.preempted.pop()).filter_map(Preempted::into_task));
        tasks
    }

    fn take_local_tasks(&self, tasks: &mut Vec<H::Task>) {
        for thief in self.all_procs().map(|proc| &proc.thief) {
            tasks.extend(from_fn(|| thief.steal_next().or_else(|| thief.steal_one())));
        }
    }
}

impl<H: Host> Frozen<'_, H> {
    /// Every M. Those that are inside a task stay in that task.
    pub fn machines(&self) -> Vec<Arc<Machine<H>>> {
        self.0.machines()
    }

    /// Shows `visit` every queued task. Local queues move to the front of the global one for that.
    pub fn for_each_queued(&self, mut visit: impl FnMut(&H::Task)) {
        let sched = self.0;
        let mut local = Vec::new();
        sched.take_local_tasks(&mut local);
        sched.global.edit(|global| {
            local
                .into_iter()
                .rev()
                .for_each(|task| global.push_front(task));
            global.iter().for_each(&mut visit);
        });
        sched
            .urgent
            .edit(|urgent| urgent.iter().for_each(&mut visit));
        sched.preempted.edit(|preempted| {
            for record in preempted {
                if let Preempted::Task(task) = record {
                    visit(task);
                }
            }
        });
    }
}

impl<H: Host> Drop for Frozen<'_, H> {
    fn drop(&mut self) {
        self.0.frozen.store(false, Ordering::Relaxed);
        for machine in self.0.machines() {
            machine.update_state(|state| state.is_frozen().then(|| state.frozen(false)));
        }
        self.0.wake_if_work(None);
    }
}
