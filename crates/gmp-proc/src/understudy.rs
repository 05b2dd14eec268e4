//! Keeping up with a burst of blocking calls.
//!
//! Each call needs a new thread. Started by the monitor, those come one after another, and each
//! waits for a tick. So in a burst an M is started ahead as a P's understudy: it watches the P, takes
//! it as soon as its holder blocks, and starts an understudy of its own. Each P then has its own
//! chain, which ends when the P's work does or a task fails to block.

use crate::machine::Phase;
use crate::proc::Proc;
use crate::{Entry, Host, Sched};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// Long enough for the holder to start its own understudy, and then a task.
const PATIENCE: Duration = Duration::from_micros(300);

/// The place of a P's one understudy.
pub(crate) struct Role<H: Host> {
    sched: Arc<Sched<H>>,
    proc: usize,
}

impl<H: Host> Drop for Role<H> {
    fn drop(&mut self) {
        let proc = self.sched.proc(self.proc);
        proc.has_understudy.store(false, Ordering::Relaxed);
    }
}

impl<H: Host> Sched<H> {
    /// Starts an understudy for a P, unless it has one or an M is idle already.
    pub(crate) fn start_understudy(&self, proc: usize) {
        let lists = self.lists();
        if !lists.has_idle_thread()
            && self.may_start_thread(&lists)
            && !self.proc(proc).has_understudy.swap(true, Ordering::Relaxed)
        {
            let sched = self.to_arc();
            self.start_thread(lists, None, Some(Role { sched, proc }));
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
    /// For a new M with no P. It has one afterwards if the holder blocked in time.
    pub(crate) fn understudy(&mut self, role: Role<H>) {
        let (worker, sched) = (self.0, &*self.0.sched);
        let (proc, start) = (sched.proc(role.proc), Instant::now());
        while self.held().is_none() && sched.backlog_of(proc) > 0 && start.elapsed() < PATIENCE {
            let is_blocked = proc.holder().is_some_and(|holder| {
                holder.state().phase() == Phase::Running && holder.os_thread().is_blocked()
            });
            match is_blocked {
                true => sched.retake(proc.id, |lease| worker.attach(lease)),
                // The holder may be waiting for this very core.
                false => std::thread::yield_now(),
            }
        }
        drop(role);
        if self.held().is_some() && sched.backlog_of(proc) > 1 {
            sched.start_understudy(proc.id);
        }
    }
}
