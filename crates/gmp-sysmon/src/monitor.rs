//! The policy.

use crate::cadence::Cadence;
use crate::{Action, Backlog, Mode, Sample, Watched, micros};
use std::time::Duration;

/// Two of these bound the wait of a task on a quick P while another P is idle.
const QUICK_TICK: Duration = micros(400);
/// A P that takes longer for each step gains from sharing its work.
const QUICK_STEP: Duration = Duration::from_nanos(250);
/// A shorter declared call keeps its P.
const SHORT_CALL: Duration = micros(40);
/// When more tasks wait behind one that has blocked, the next may well do the same.
const CROWD: usize = 8;
/// A blocked thread loses even a P that nobody wants, so that the monitor can sleep.
const LONG_CALL: Duration = micros(10_000);

const URGENT_SLICE: Duration = micros(1_000);
const SLICE: Duration = micros(5_000);
/// Taking turns among preempted tasks costs thread switches, and gains only fairness.
const ROTATION_SLICE: Duration = micros(32_000);
/// While work waits and every task that starts uses up its slice, preempting gains nobody a quick
/// turn. The slice then doubles after each so many of them, up to `ROTATION_SLICE`.
const HOGS_PER_DOUBLING: u32 = 4;
/// A preemption and the next task's start count as up to this many slices.
const SLICES_PER_HOG: u32 = 3;
/// Past this backlog a task that spawns should yield, while its children are still in the cache.
const LONG_BACKLOG: usize = 4_096;
/// The longest that fresh work keeps a P from the preempted tasks.
const PREEMPTED_PATIENCE: Duration = micros(20_000);
/// CPU time, beyond its slice, that a thread gets to pause in: a kernel tick at 250 Hz.
const PAUSE_PATIENCE: Duration = micros(4_000);

/// Decides, tick by tick, what to do about each P.
#[derive(Debug, Default)]
pub struct Monitor {
    tracks: Vec<Option<Track>>,
    last_tick: Duration,
    cadence: Cadence,
    /// Slices in a row that were used up while fresh work waited.
    hogs: u32,
}

/// What earlier ticks saw of a busy P.
#[derive(Debug)]
struct Track {
    last: Sample,
    progress_at: Duration,
    slice_at: Duration,
    /// When it last ran a preempted task, or none waited.
    resume_at: Duration,
    /// Its slice began by resuming a preempted task.
    is_resumed: bool,
    /// The next look is at another thread.
    is_retaken: bool,
    /// The thread's CPU time when it was told to pause.
    pause_at: Option<Duration>,
    /// Its CPU time when it was found to be getting nowhere in the scheduler.
    stalled_at: Option<Duration>,
}

/// One P in one tick.
struct Look<'a, W> {
    watched: &'a W,
    backlog: &'a Backlog,
    proc: usize,
    sample: Sample,
    now: Duration,
}

impl Monitor {
    /// A monitor that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Looks at every P and acts. It returns the time until the next tick, or `None` when there is
    /// nothing to watch until a P becomes busy.
    pub fn tick(&mut self, watched: &impl Watched) -> Option<Duration> {
        let backlog = watched.backlog();
        let now = watched.now();
        let elapsed = now - std::mem::replace(&mut self.last_tick, now);
        self.tracks.resize_with(watched.procs(), || None);
        let calm = self.cadence.calm(now);
        let eager = calm < SHORT_CALL;
        let mut next = backlog.next_timer.unwrap_or(Duration::MAX);
        for (proc, slot) in self.tracks.iter_mut().enumerate() {
            let Some(sample) = watched.sample(proc) else {
                *slot = None;
                continue;
            };
            self.cadence.note_busy(now);
            let look = Look {
                watched,
                backlog: &backlog,
                proc,
                sample,
                now,
            };
            let before = slot.take_if(|track| track.is_retaken);
            let track = slot.get_or_insert_with(|| Track::new(sample, now, before));
            look.share(track, elapsed);
            self.hogs = look.count_hogs(track, self.hogs);
            track.update(sample, now);
            look.remember_preempted(track);
            let is_stuck = look.is_stuck(track, eager);
            if is_stuck || look.preempt(track, self.hogs) {
                watched.act(proc, Action::Retake);
                if is_stuck && look.fresh_work() > if eager { 1 } else { CROWD } {
                    watched.act(proc, Action::StartSpare);
                }
                self.cadence.note_retake(now);
                next = next.min(self.cadence.calm(now));
                track.is_retaken = true;
            } else if look.is_wanted() {
                next = next.min(if sample.mode == Mode::Blocking {
                    SHORT_CALL
                } else {
                    calm
                });
            } else if sample.quick && backlog.idle_procs > 0 {
                next = next.min(QUICK_TICK);
            }
        }
        self.cadence.next_tick(now, next)
    }
}

impl Track {
    /// The preempted tasks' wait carries over from `before`, or blocking calls could starve them.
    fn new(last: Sample, now: Duration, before: Option<Self>) -> Self {
        let (resume_at, resumes) =
            before.map_or((now, last.resumes), |it| (it.resume_at, it.last.resumes));
        // Nothing is known to have waited before this first look.
        let last = Sample {
            queued: 0,
            in_ring: 0,
            quick: false,
            resumes,
            ..last
        };
        Self {
            last,
            progress_at: now,
            slice_at: now,
            resume_at,
            is_resumed: false,
            is_retaken: false,
            pause_at: None,
            stalled_at: None,
        }
    }

    fn update(&mut self, sample: Sample, now: Duration) {
        // Another thread's count may happen to be the same.
        if sample.progress != self.last.progress || sample.slices != self.last.slices {
            (self.progress_at, self.stalled_at) = (now, None);
        }
        if sample.slices != self.last.slices {
            (self.slice_at, self.pause_at, self.is_resumed) = (now, None, false);
        }
        self.is_resumed |= sample.resumes != self.last.resumes;
        if self.is_resumed {
            self.resume_at = now;
        }
        self.last = sample;
    }
}

impl<W: Watched> Look<'_, W> {
    fn act(&self, action: Action) {
        self.watched.act(self.proc, action);
    }

    fn fresh_work(&self) -> usize {
        self.sample.queued + self.backlog.global + self.backlog.urgent
    }

    fn has_fresh_work(&self) -> bool {
        self.fresh_work() > 0
    }

    /// Whether something waits that no idle P can take.
    fn is_wanted(&self) -> bool {
        let waiting = self.has_fresh_work() || self.backlog.preempted > 0;
        self.sample.retired || waiting && self.backlog.idle_procs == 0
    }

    /// Opens the queue of a P that has slowed down, or that has kept a task waiting.
    fn share(&self, track: &Track, elapsed: Duration) {
        let (sample, last) = (self.sample, track.last);
        let steps = sample.progress.wrapping_sub(last.progress);
        let slowed = sample.quick && last.quick && QUICK_STEP * steps < elapsed;
        // Within one slice only the run-next slot is served, and that only at a switch.
        let passed_over = match sample.picks == last.picks {
            true => sample.queued.min(last.queued),
            false => sample.in_ring.min(last.in_ring),
        };
        let overdue = sample.slices == last.slices && passed_over > 0;
        let unnoticed = !sample.quick && sample.queued > 0 && steps == 0;
        if slowed || (overdue || unnoticed) && self.backlog.idle_procs > 0 {
            self.act(Action::Share);
        }
    }

    /// Brings the count of `hogs` up to date.
    fn count_hogs(&self, track: &Track, hogs: u32) -> u32 {
        let was_long = self.now - track.slice_at >= SLICE;
        match self.sample.slices.wrapping_sub(track.last.slices) {
            _ if !self.has_fresh_work() => 0,
            0 => hogs,
            1..=SLICES_PER_HOG if track.last.mode == Mode::Scheduling => hogs,
            1..=SLICES_PER_HOG if was_long => hogs.saturating_add(1),
            _ => 0,
        }
    }

    /// Whether the thread sits in a call that should cost it the P.
    fn is_stuck(&self, track: &mut Track, eager: bool) -> bool {
        let stalled = self.now - track.progress_at;
        let due = stalled
            >= if self.is_wanted() {
                SHORT_CALL
            } else {
                LONG_CALL
            };
        let is_blocked = || self.watched.is_blocked(self.proc);
        match self.sample.mode {
            Mode::Scheduling => {
                if stalled >= LONG_CALL
                    && self.backlog.preempted > 0
                    && (self.spins(track) || is_blocked())
                {
                    self.act(Action::ReleasePaused);
                }
                false
            }
            Mode::Blocking if due => true,
            Mode::Blocking | Mode::Running => (due || eager && self.is_wanted()) && is_blocked(),
        }
    }

    /// Whether a stalled thread burns CPU time, as on a spin lock, and does not just wait for a CPU.
    fn spins(&self, track: &mut Track) -> bool {
        let used = self.watched.cpu_time(self.proc).unwrap_or_default();
        used >= *track.stalled_at.get_or_insert(used) + LONG_CALL
    }

    /// Gives the preempted tasks a turn, once fresh work has kept the P from them for long.
    fn remember_preempted(&self, track: &mut Track) {
        if self.backlog.preempted == 0 {
            track.resume_at = self.now;
        }
        if self.is_wanted() && self.now - track.resume_at >= PREEMPTED_PATIENCE {
            self.act(Action::ResumePreempted);
        }
    }

    /// Ends a slice that is over, and says whether that needs a retake.
    fn preempt(&self, track: &mut Track, hogs: u32) -> bool {
        let backlog = self.backlog;
        if !self.is_wanted() {
            return false;
        }
        let slice = if backlog.urgent > 0 {
            URGENT_SLICE
        } else if self.has_fresh_work() || self.sample.retired {
            ROTATION_SLICE.min(SLICE * (1 << (hogs / HOGS_PER_DOUBLING).min(3)))
        } else {
            ROTATION_SLICE
        };
        let age = self.now - track.slice_at;
        if age >= slice || age >= URGENT_SLICE && backlog.global >= LONG_BACKLOG {
            self.act(Action::AskToYield);
        }
        if age < slice {
            return false;
        }
        // CPU time, because a thread that the kernel has descheduled cannot answer.
        let used = self.watched.cpu_time(self.proc).unwrap_or(self.now);
        let asked = *track.pause_at.get_or_insert_with(|| {
            self.act(Action::Pause);
            used
        });
        self.sample.mode != Mode::Scheduling && used.saturating_sub(asked) > slice + PAUSE_PATIENCE
    }
}
