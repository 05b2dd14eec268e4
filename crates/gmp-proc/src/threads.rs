//! Finding an M for a P, and the life of an M's thread.

use crate::machine::{Mail, Phase, State};
use crate::sched::Lists;
use crate::worker::Worker;
use crate::{Entry, Host, Machine, Sched, lock};
use gmp_park::shim::MutexGuard;
use gmp_park::shim::atomic::Ordering;
use gmp_sysmon::os::OsThread;
use std::ptr;
use std::sync::Arc;

impl<H: Host> Sched<H> {
    /// Sends a P to the preferred M, a sleeping one, the watcher or a new one, in that order.
    pub(crate) fn start(
        &self,
        mut lists: MutexGuard<'_, Lists<H>>,
        mail: Mail,
        prefer: Option<&Machine<H>>,
    ) {
        let preferred =
            |machine: &Arc<Machine<H>>| prefer.is_some_and(|it| ptr::eq(it, &**machine));
        let no_sleeper = lists.sleepers.is_empty();
        if let Some((watcher, sent @ false)) = &mut lists.watcher
            && (no_sleeper || preferred(watcher))
        {
            *sent = true;
            self.post(watcher, mail);
            // The preferred M is the caller, and looks in its mailbox before it waits.
            if !preferred(watcher) {
                drop(lists);
                self.host().interrupt();
            }
            return;
        }
        let place = prefer.and_then(|_| lists.sleepers.iter().rposition(preferred));
        let place = place.or(lists.sleepers.len().checked_sub(1));
        if let Some(sleeper) = place.and_then(|place| lists.sleepers.remove(place)) {
            self.post(&sleeper, mail);
            drop(lists);
            sleeper.mail_came.notify_one();
        } else if self.may_start_thread(&lists) {
            self.start_thread(lists, Some(mail), None);
        } else {
            drop(lists);
            self.do_without_thread(mail);
        }
    }

    pub(crate) fn post(&self, machine: &Machine<H>, mail: Mail) {
        self.proc(mail.lease.0).set_holder(Some(machine));
        let unread = lock(&machine.mailbox).replace(mail);
        assert!(unread.is_none(), "an M was sent two Ps");
    }

    pub(crate) fn may_start_thread(&self, lists: &Lists<H>) -> bool {
        lists.threads() < self.max_threads && !lists.refused && self.host().may_start_thread()
    }

    pub(crate) fn start_thread(
        &self,
        mut lists: MutexGuard<'_, Lists<H>>,
        mail: Option<Mail>,
        understudy_of: Option<usize>,
    ) {
        let machine = lists.vacant.pop().unwrap_or_else(|| {
            let frozen = self.frozen.load(Ordering::Relaxed);
            let machine = Arc::new(Machine::new(lists.machines.len(), frozen));
            lists.machines.push(Arc::clone(&machine));
            machine
        });
        lists.threads_started += 1;
        // Until the new thread runs, it is this one that could hold the P up.
        machine.set_os_thread(OsThread::current());
        mail.into_iter().for_each(|mail| self.post(&machine, mail));
        drop(lists);
        machine.swap_joiner(None);
        let (sched, own) = (self.to_arc(), Arc::clone(&machine));
        let live = move || {
            own.set_os_thread(OsThread::current());
            Worker::new(sched, own).live(understudy_of);
        };
        match H::spawn_thread(live) {
            Ok(joiner) => _ = machine.swap_joiner(Some(joiner)),
            Err(_) => self.refused(&machine),
        }
    }

    /// The thread for `machine` could not be had.
    fn refused(&self, machine: &Arc<Machine<H>>) {
        let mail = lock(&machine.mailbox).take();
        let mut lists = self.lists();
        lists.threads_started -= 1;
        // Without a monitor, nobody would clear it.
        lists.refused = self.monitor.get().is_some();
        lists.vacant.push(Arc::clone(machine));
        drop(lists);
        mail.into_iter()
            .for_each(|mail| self.do_without_thread(mail));
    }

    /// Lets a paused or reserved thread have the P, or else leaves its work for whichever M is free first.
    fn do_without_thread(&self, mail: Mail) {
        if mail.spinning {
            self.idleness.spinning.fetch_sub(1, Ordering::Relaxed);
        }
        self.flush(&mail.lease);
        let unwanted = self.resume_any_thread(mail.lease);
        let Some(lease) = unwanted.and_then(|lease| self.serve_reserved(lease)) else {
            return;
        };
        let mut lists = self.lists();
        self.put_idle(&mut lists, lease);
        // An M that went to sleep meanwhile saw neither the P nor its work.
        let has_idle_thread = lists.has_idle_thread();
        drop(lists);
        if has_idle_thread {
            self.wake_for_global_work();
        }
    }

    /// Takes a sleeper off the list for good, unless it has been sent a P or is no longer surplus.
    pub(crate) fn dismiss(&self, machine: &Arc<Machine<H>>) -> bool {
        let mut lists = self.lists();
        let place = lists
            .sleepers
            .iter()
            .position(|sleeper| Arc::ptr_eq(sleeper, machine));
        // Dismissed Ms are off the lists before they are gone, so count those that remain.
        let remaining = lists.sleepers.len() + usize::from(lists.watcher.is_some());
        let needed = remaining <= lists.idle.len();
        place
            .filter(|_| !needed)
            .and_then(|place| lists.sleepers.remove(place))
            .is_some()
    }
}

impl<H: Host> Worker<H> {
    fn live(self, understudy_of: Option<usize>) {
        if H::prepare_thread(&self).is_err() {
            return self.sched.refused(&self.machine);
        }
        if H::PAUSES {
            gmp_sysmon::os::allow_interruptions();
        }
        let own_thread = self.machine.os_thread();
        self.claim_state();
        let mut entry = Entry(&self);
        let mail = lock(&self.machine.mailbox).take();
        entry.accept(mail);
        understudy_of
            .into_iter()
            .for_each(|proc| entry.understudy(proc));
        while !self.exiting.get()
            && let Some(task) = entry.find_task()
        {
            H::run(&mut entry, task);
            self.machine.set_os_thread(own_thread);
        }
        H::going_idle(&self);
        entry.hand_off();
        entry.pass_on();
        self.machine.drop_timer();
        self.machine.set_state(State::new(Phase::Asleep, None));
        // After a stop, somebody may be about to join this thread.
        if !self.sched.is_stopped() {
            self.machine.swap_joiner(None);
        }
        self.sched.lists().vacant.push(Arc::clone(&self.machine));
        if self.sched.is_stopped() {
            self.sched.discard_tasks();
        }
    }
}
