//! Spinning and stealing.
//!
//! Moving a task costs several cache misses, and splitting tasks that talk to each other costs one
//! for every message after that. So a thief watches a victim with a short queue for a moment, and
//! if it is making quick progress, marks it and leaves. Its owner then wakes nobody, until the
//! monitor sees it slow down or keep a task waiting.

use crate::proc::{LONG_QUEUE, Pace, Proc};
use crate::{Entry, Event, Host};
use gmp_park::shim::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

const WATCH: Duration = Duration::from_micros(2);
/// The steps within `WATCH` that make a P quick.
const QUICK_STEPS: u32 = 6;
const SHORT_SPIN: Duration = Duration::from_micros(5);
/// About what sleeping and being woken cost.
pub(crate) const LONG_SPIN: Duration = Duration::from_micros(60);

/// Waits without touching shared memory.
fn pause(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {
        std::hint::spin_loop();
    }
}

impl<H: Host> Entry<'_, H> {
    /// Counts this M as spinning, unless half of the busy Ps already are.
    fn start_spinning(&self) -> bool {
        let (worker, idleness) = (self.0, &self.0.sched.idleness);
        if !worker.spinning.get() {
            let idle = idleness.procs.load(Ordering::Relaxed);
            let busy = worker.sched.max_procs().saturating_sub(idle);
            if 2 * idleness.spinning.load(Ordering::Relaxed) >= busy {
                return false;
            }
            idleness.spinning.fetch_add(1, Ordering::Relaxed);
            worker.spinning.set(true);
        }
        true
    }

    /// Others may have left their wake-ups to this M, so it passes the duty on.
    pub(crate) fn stop_spinning(&self) {
        if self.uncount_spinner() {
            // Pairs with the fence in `wake_for_global_work`: see `idle`.
            fence(Ordering::SeqCst);
            self.0.sched.wake_if_work(None);
        }
    }

    pub(crate) fn uncount_spinner(&self) -> bool {
        let was_spinning = self.0.spinning.replace(false);
        if was_spinning {
            self.0
                .sched
                .idleness
                .spinning
                .fetch_sub(1, Ordering::Relaxed);
        }
        was_spinning
    }

    /// Visits every other P once, from a random one.
    pub(crate) fn steal_once(&mut self) -> Option<H::Task> {
        let (sched, (own, _)) = (&*self.0.sched, self.held()?);
        let count = sched.procs_made();
        if count == 1 || !self.start_spinning() {
            return None;
        }
        let mut random = fastrand::Rng::with_seed(self.0.random.get());
        let first = random.usize(..count);
        self.0.random.set(random.get_seed());
        (first..count)
            .chain(0..first)
            .map(|id| sched.proc(id))
            .filter(|victim| victim.id != own.id && victim.invites_thieves())
            .find_map(|victim| self.steal_from(victim))
    }

    fn steal_from(&self, victim: &Proc<H>) -> Option<H::Task> {
        let (own, queue) = self.held()?;
        if victim.thief.len() < LONG_QUEUE && !victim.has_pace(Pace::Shared) && is_quick(victim) {
            victim.set_pace(Pace::Quick);
            return None;
        }
        let task = victim
            .thief
            .steal_into(queue)
            .or_else(|| victim.thief.steal_next())?;
        if victim.has_pace(Pace::Shared) {
            victim.set_pace(Pace::Unknown);
        }
        self.0.machine.steals.fetch_add(1, Ordering::Relaxed);
        let event = Event::Steal {
            proc: own.id,
            victim: victim.id,
            tasks: queue.len() + 1,
        };
        self.0.sched.host().observe(&self.0.machine, event);
        Some(task)
    }

    /// Keeps looking for a while: for long if the last sleep was not worth its cost.
    pub(crate) fn spin(&mut self) -> Option<H::Task> {
        self.held()?;
        if cfg!(loom) || !self.start_spinning() {
            return None;
        }
        let patience = if self.0.slept_briefly.get() {
            LONG_SPIN
        } else {
            SHORT_SPIN
        };
        let start = Instant::now();
        while start.elapsed() < patience && self.0.sched.preempted.is_empty() {
            match start.elapsed() < SHORT_SPIN {
                true => pause(Duration::from_nanos(500)),
                // The kernel may have put whoever we wait for on this core.
                false => std::thread::yield_now(),
            }
            if let Some(task) = self.poll().or_else(|| self.steal_once()) {
                return Some(task);
            }
        }
        self.resume_preempted()
    }
}

fn is_quick<H: Host>(victim: &Proc<H>) -> bool {
    victim
        .holder()
        .filter(|_| !cfg!(loom))
        .is_some_and(|holder| {
            let (start, before) = (Instant::now(), holder.progress());
            pause(WATCH);
            let steps = holder.progress().wrapping_sub(before);
            // The kernel may have stretched the pause.
            WATCH * steps >= start.elapsed() * QUICK_STEPS
        })
}
