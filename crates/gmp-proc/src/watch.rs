//! The monitor's thread, and the scheduler as the monitor sees it.

use crate::machine::{Phase, attention};
use crate::proc::Pace;
use crate::{Event, Host, Sched};
use gmp_sysmon::os::OsThread;
use gmp_sysmon::{Action, Backlog, Mode, Monitor, Sample, Watched};
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

/// How often the monitor tries again for a thread that it could not have.
const RETRY: Duration = Duration::from_millis(5);
/// Waiting this long for a thread is reported.
const STARVED: Duration = Duration::from_secs(5);

impl<H: Host> Sched<H> {
    /// Runs the monitor on the calling thread until the scheduler stops.
    ///
    /// # Panics
    ///
    /// If this scheduler already has a monitor.
    pub fn monitor(&self) {
        assert!(
            self.monitor
                .set((thread::current(), OsThread::current()))
                .is_ok(),
            "a scheduler has one monitor"
        );
        gmp_sysmon::os::sharpen_sleeps();
        let (mut monitor, watched) = (Monitor::new(), self.watched());
        let mut starving_since = None;
        // The lock orders this thread's registration with `stop`.
        drop(self.lists());
        while !self.is_stopped() {
            self.heartbeat.fetch_add(1, Ordering::Relaxed);
            self.collect_paused();
            let start = Instant::now();
            let next = monitor
                .tick(&watched)
                .map(|next| next.saturating_sub(start.elapsed()));
            self.wake_if_global_work();
            let quiet = next.is_none() && self.prepare_to_sleep();
            self.report_starving(&mut starving_since, next.is_none() && !quiet);
            let own = (!quiet).then(|| next.unwrap_or(RETRY));
            let wanted = H::after_tick(self, quiet);
            self.heartbeat.fetch_add(1, Ordering::Relaxed);
            own.into_iter()
                .chain(wanted)
                .min()
                .map_or_else(thread::park, thread::park_timeout);
        }
    }

    /// This scheduler for a monitor that the caller drives itself.
    pub fn watched(&self) -> impl Watched {
        Watching {
            sched: self,
            start: Instant::now(),
        }
    }

    /// The idle Ps, or none if no thread can be had for one.
    fn usable_idle_procs(&self) -> usize {
        let mut lists = self.lists();
        let usable = lists.has_idle_thread() || self.may_start_thread(&lists);
        // The OS is asked again once in each tick.
        lists.refused = false;
        if usable { lists.idle.len() } else { 0 }
    }

    /// Makes up for a wake-up that found no thread, and for a watcher that has left.
    fn wake_if_global_work(&self) {
        let unwatched = || {
            let lists = self.lists();
            H::WATCHES && lists.watcher.is_none() && lists.idle.len() == self.max_procs()
        };
        if self.lacks_spinner() && (self.global_work() > 0 || unwatched()) {
            self.wake(None);
        }
    }

    /// If nothing needs watching, has the next P that leaves the idle list rouse the monitor.
    fn prepare_to_sleep(&self) -> bool {
        let mut lists = self.lists();
        let settled = lists.idle.len() == self.max_procs() && self.global_work() == 0;
        lists.monitor_sleeps = settled && (lists.watcher.is_some() || !H::WATCHES);
        lists.monitor_sleeps
    }

    fn report_starving(&self, since: &mut Option<Option<Instant>>, starving: bool) {
        if !starving || self.global_work() == 0 {
            *since = None;
        } else if let started @ Some(_) = since.get_or_insert_with(|| Some(Instant::now()))
            && started
                .take_if(|started| started.elapsed() >= STARVED)
                .is_some()
            && let Some(machine) = self.machines().first()
        {
            self.host().observe(machine, Event::OutOfThreads);
        }
    }
}

struct Watching<'a, H: Host> {
    sched: &'a Sched<H>,
    start: Instant,
}

impl<H: Host> Watched for Watching<'_, H> {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn backlog(&self) -> Backlog {
        let sched = self.sched;
        Backlog {
            next_timer: H::serve(sched),
            idle_procs: sched.usable_idle_procs(),
            global: sched.global.len(),
            urgent: sched.urgent.len(),
            preempted: sched.preempted.len(),
        }
    }

    fn procs(&self) -> usize {
        self.sched.procs_made()
    }

    fn sample(&self, id: usize) -> Option<Sample> {
        let proc = self.sched.proc(id);
        let machine = proc.holder()?;
        let progress = machine.progress();
        let mode = match machine.state().phase() {
            Phase::Running if machine.blocking_at.load(Ordering::Relaxed) == progress => {
                Mode::Blocking
            }
            Phase::Running => Mode::Running,
            _ => Mode::Scheduling,
        };
        Some(Sample {
            mode,
            slices: proc.slices.get(),
            progress,
            picks: machine.picks.get(),
            resumes: proc.resumes.get(),
            queued: proc.thief.len(),
            in_ring: proc.thief.ring_len(),
            quick: proc.has_pace(Pace::Quick),
            retired: self.sched.is_retired(id),
        })
    }

    fn is_blocked(&self, id: usize) -> bool {
        // An understudy is asking the same. A thread that has just paused is about to be collected.
        let proc = self.sched.proc(id);
        proc.understudies.is_empty()
            && proc.holder().is_some_and(|machine| {
                machine.state().phase() != Phase::Pausing && machine.os_thread().is_blocked()
            })
    }

    fn cpu_time(&self, id: usize) -> Option<Duration> {
        self.sched.proc(id).holder()?.os_thread().cpu_time()
    }

    fn act(&self, id: usize, action: Action) {
        let (sched, proc) = (self.sched, self.sched.proc(id));
        let Some(machine) = proc.holder() else { return };
        match action {
            Action::Share => {
                proc.set_pace(Pace::Shared);
                sched.wake_if_work(None);
            }
            Action::ResumePreempted => {
                proc.owes_resume.store(true, Ordering::Relaxed);
                machine.request(attention::RESUME);
            }
            Action::AskToYield => machine.request(attention::YIELD),
            Action::Pause => {
                machine.request(attention::PAUSE);
                machine.arm_timer(Duration::ZERO);
            }
            Action::Retake => sched.retake(id, machine, None),
            Action::StartSpare => sched.start_understudy(id),
            Action::ReleasePaused => sched
                .machines()
                .iter()
                .for_each(|machine| machine.release()),
        }
    }
}
