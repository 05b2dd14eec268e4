//! Sleeping and waking Ms.
//!
//! Waking an M for every task would be slow, so a submitter wakes one only if a P is idle and no M
//! spins. No wake-up is lost, because both sides write, fence, and then read:
//!
//! | submitter | an M that goes idle or stops spinning |
//! | --- | --- |
//! | pushes the task | lists its P as idle, and uncounts itself as a spinner |
//! | `fence(SeqCst)` | `fence(SeqCst)` |
//! | reads the idle and spinning counts | reads the queues |
//!
//! Whichever fence comes second, that side sees the other's write and calls `wake`. If `wake` then
//! finds a spinner, or no idle P, that M has yet to go through the right-hand column. The M is on
//! the list of sleepers before its fence, so its own `wake` can choose it, and there is no separate
//! way back.
//!
//! Pushes to a local queue skip the fence. Their owner is awake and will run them.

use crate::machine::{Mail, Phase, State, attention};
use crate::proc::Proc;
use crate::steal::LONG_SPIN;
use crate::{Entry, Host, Machine, Poll, Sched, lock};
use gmp_park::shim::atomic::{Ordering, fence};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

/// An M beyond the number of Ps exits after sleeping this long.
const SURPLUS_PATIENCE: Duration = Duration::from_secs(5);

/// How long an M waits for a P.
pub(crate) enum Patience {
    /// It is on the list of sleepers, and gives up in the end if it is surplus.
    Listed { surplus: bool },
    /// It is reserved for one task.
    Endless,
}

impl<H: Host> Sched<H> {
    #[inline]
    pub(crate) fn lacks_spinner(&self) -> bool {
        self.idleness.procs.load(Ordering::Relaxed) > 0
            && self.idleness.spinning.load(Ordering::Relaxed) == 0
    }

    /// Whether an idle P could find something.
    pub(crate) fn has_work(&self) -> bool {
        self.global_work() > 0 || self.all_procs().any(Proc::invites_thieves)
    }

    pub(crate) fn wake_if_work(&self, prefer: Option<&Machine<H>>) {
        if self.lacks_spinner() && self.has_work() {
            self.wake(prefer);
        }
    }

    /// Starts a spinning M on an idle P, unless one spins already.
    #[inline(never)]
    pub(crate) fn wake(&self, prefer: Option<&Machine<H>>) {
        if !self.lacks_spinner() {
            return;
        }
        let mut lists = self.lists();
        if self.lacks_spinner()
            && let Some(lease) = self.take_idle(&mut lists, None)
        {
            self.idleness.spinning.fetch_add(1, Ordering::Relaxed);
            self.start(
                lists,
                Mail {
                    lease,
                    spinning: true,
                },
                prefer,
            );
        }
    }
}

impl<H: Host> Entry<'_, H> {
    /// Gives up the P, whose queue is empty, and sleeps until it has one again. It returns false
    /// if the M should exit.
    pub(crate) fn sleep(&mut self) -> bool {
        let (sched, machine) = (&*self.0.sched, &self.0.machine);
        let start = Instant::now();
        loop {
            H::going_idle(self.0);
            let mut lists = sched.lists();
            self.detach()
                .into_iter()
                .for_each(|lease| sched.put_idle(&mut lists, lease));
            self.uncount_spinner();
            if sched.is_stopped() {
                return false;
            }
            let watches = H::WATCHES && lists.watcher.is_none() && !lists.idle.is_empty();
            if watches {
                lists.watcher = Some((Arc::clone(machine), false));
            } else {
                lists.sleepers.push_back(Arc::clone(machine));
            }
            let patience = Patience::Listed {
                surplus: lists.threads() > sched.max_procs(),
            };
            drop(lists);
            fence(Ordering::SeqCst);
            sched.wake_if_work(Some(machine));

            if watches {
                self.watch();
            } else if !self.wait_for_mail(patience) {
                return false;
            }
            // A P that was sent before a stop must not start anything after it.
            if self.held().is_some() && !sched.is_stopped() {
                self.0.slept_briefly.set(start.elapsed() < 3 * LONG_SPIN);
                return true;
            }
        }
    }

    /// Waits in the host for events or a P.
    fn watch(&mut self) {
        let (worker, sched) = (self.0, &*self.0.sched);
        let has_mail = || lock(&worker.machine.mailbox).is_some();
        self.asleep(|| while !has_mail() && !sched.is_stopped() && !H::wait(worker) {});
        let mut lists = sched.lists();
        lists.watcher = None;
        let mail = lock(&worker.machine.mailbox).take().or_else(|| {
            let lease = sched.take_idle(&mut lists, None)?;
            Some(Mail {
                lease,
                spinning: false,
            })
        });
        drop(lists);
        self.accept(mail);
        H::poll(self, Poll::Woken);
    }

    /// Waits for a P. It returns false if the scheduler stops, or if this M is on the list of
    /// sleepers and still surplus when its patience ends.
    pub(crate) fn wait_for_mail(&mut self, mut patience: Patience) -> bool {
        let (sched, machine) = (&*self.0.sched, &self.0.machine);
        let mail = self.asleep(|| {
            let mut mailbox = lock(&machine.mailbox);
            while mailbox.is_none() && !sched.is_stopped() {
                // The number of Ps may have shrunk.
                if let Patience::Listed { surplus } = &mut patience {
                    *surplus |= machine.take_requests(attention::CHECK) != 0;
                }
                let Patience::Listed { surplus: true } = patience else {
                    mailbox = machine
                        .mail_came
                        .wait(mailbox)
                        .unwrap_or_else(PoisonError::into_inner);
                    continue;
                };
                let woken = machine.mail_came.wait_timeout(mailbox, SURPLUS_PATIENCE);
                let (guard, outcome) = woken.unwrap_or_else(PoisonError::into_inner);
                mailbox = guard;
                if outcome.timed_out() {
                    drop(mailbox);
                    if sched.dismiss(machine) {
                        return None;
                    }
                    patience = Patience::Listed { surplus: false };
                    mailbox = lock(&machine.mailbox);
                }
            }
            mailbox.take()
        });
        self.accept(mail)
    }

    fn asleep<R>(&self, wait: impl FnOnce() -> R) -> R {
        self.0.machine.set_state(State::new(Phase::Asleep, None));
        let result = wait();
        self.0.claim_state();
        result
    }

    pub(crate) fn accept(&mut self, mail: Option<Mail>) -> bool {
        let Some(mail) = mail else { return false };
        self.0.spinning.set(mail.spinning);
        self.0.attach(mail.lease);
        true
    }
}
