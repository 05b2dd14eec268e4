//! Keeping up with a burst of blocking calls.
//!
//! Each call needs a new thread. Started by the monitor, those come one after another, and each
//! waits for a tick. So in a burst Ms are started ahead, as a P's understudies. Each starts the next,
//! watches the P, and takes it as soon as its holder blocks. Every P so has a chain of its own, which
//! ends when the P's work does or a task fails to block.

use crate::machine::Phase;
use crate::proc::Proc;
use crate::{Entry, Host, Sched};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// One takes the P, one watches, and one is starting.
const MOST: usize = 3;
/// Long enough for the understudy ahead to take the P and start a task.
const PATIENCE: Duration = Duration::from_micros(300);
/// Understudies that take longer may be stuck, or have been refused a thread, and no longer count.
const TERM: Duration = Duration::from_millis(1);

/// How many understudies a P has, and when the last was started. It is a hint, since retakes may race.
#[derive(Default)]
pub(crate) struct Understudies(Mutex<Option<(usize, Instant)>>);

impl Understudies {
    fn lock(&self) -> MutexGuard<'_, Option<(usize, Instant)>> {
        let mut record = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        record.take_if(|(count, started)| *count == 0 || started.elapsed() >= TERM);
        record
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lock().is_none()
    }

    fn try_join(&self) -> bool {
        let mut record = self.lock();
        let count = record.map_or(0, |(count, _)| count);
        if count < MOST {
            *record = Some((count + 1, Instant::now()));
        }
        count < MOST
    }

    fn leave(&self) {
        self.lock().iter_mut().for_each(|(count, _)| *count -= 1);
    }
}

impl<H: Host> Sched<H> {
    /// Starts an understudy for a P, unless it has enough or an M is idle already.
    pub(crate) fn start_understudy(&self, proc: usize) {
        let lists = self.lists();
        if !lists.has_idle_thread()
            && self.may_start_thread(&lists)
            && self.proc(proc).understudies.try_join()
        {
            self.start_thread(lists, None, Some(proc));
        }
    }

    /// The fresh tasks that wait for `proc`, because no P is idle.
    fn backlog_of(&self, proc: &Proc<H>) -> usize {
        match self.idleness.procs.load(Ordering::Relaxed) {
            0 => self.fresh_work_for(proc),
            _ => 0,
        }
    }
}

impl<H: Host> Entry<'_, H> {
    /// For a new M with no P. It has this one afterwards if its holder blocked in time.
    pub(crate) fn understudy(&mut self, proc: usize) {
        let (worker, sched) = (self.0, &*self.0.sched);
        let proc = sched.proc(proc);
        if sched.backlog_of(proc) > MOST {
            sched.start_understudy(proc.id);
        }
        let start = Instant::now();
        while sched.backlog_of(proc) > 0 {
            if let Some(holder) = proc.holder()
                && let state = holder.state()
                && (state.phase(), state.proc()) == (Phase::Running, Some(proc.id))
                && holder.os_thread().is_blocked()
            {
                sched.retake(proc.id, holder, Some(worker));
            }
            if self.held().is_some() || start.elapsed() >= PATIENCE {
                break;
            }
            // The holder may be waiting for this very core.
            std::thread::yield_now();
        }
        proc.understudies.leave();
        if self.held().is_some() && sched.backlog_of(proc) > 1 && proc.understudies.is_empty() {
            sched.start_understudy(proc.id);
        }
    }
}
