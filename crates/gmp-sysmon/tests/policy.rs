//! The policy, against a scheduler of one P with a fake clock.

use gmp_sysmon::{Action, Backlog, Mode, Monitor, Sample, Watched};
use std::cell::RefCell;
use std::time::Duration;

const MS: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Fake {
    now: Duration,
    cpu: Duration,
    backlog: Backlog,
    sample: Option<Sample>,
    blocked: bool,
    actions: RefCell<Vec<Action>>,
}

impl Watched for Fake {
    fn now(&self) -> Duration {
        self.now
    }
    fn backlog(&self) -> Backlog {
        self.backlog
    }
    fn procs(&self) -> usize {
        1
    }
    fn sample(&self, _: usize) -> Option<Sample> {
        self.sample
    }
    fn is_blocked(&self, _: usize) -> bool {
        self.blocked
    }
    fn cpu_time(&self, _: usize) -> Option<Duration> {
        Some(self.cpu)
    }
    fn act(&self, _: usize, action: Action) {
        self.actions.borrow_mut().push(action);
    }
}

struct Scene(Monitor, Fake);

impl Scene {
    /// Long after the start, so that the monitor is calm.
    fn new(sample: Sample, backlog: Backlog) -> Self {
        Self(
            Monitor::new(),
            Fake {
                now: 1000 * MS,
                sample: Some(sample),
                backlog,
                ..Fake::default()
            },
        )
    }

    fn blocked(mut self) -> Self {
        self.1.blocked = true;
        self
    }

    /// The time until `action`, if it comes within 100 ms, with `step` run after each pause.
    fn until(&mut self, action: Action, step: impl Fn(&mut Fake, Duration)) -> Option<Duration> {
        let start = self.1.now;
        while self.1.now - start < 100 * MS {
            let pause = self.0.tick(&self.1).expect("a P is busy");
            if self.1.actions.take().contains(&action) {
                return Some(self.1.now - start);
            }
            self.1.now += pause;
            step(&mut self.1, pause);
        }
        None
    }
}

fn computing(fake: &mut Fake, pause: Duration) {
    fake.cpu += pause;
}

fn stuck(_: &mut Fake, _: Duration) {}

/// One step every `nanos`, each in a new slice or all in one.
fn stepping(nanos: u128, new_slices: bool) -> impl Fn(&mut Fake, Duration) {
    move |fake, pause| {
        let (sample, steps) = (
            fake.sample.as_mut().unwrap(),
            (pause.as_nanos() / nanos) as u32,
        );
        sample.progress += steps;
        sample.picks += steps;
        sample.slices += steps * u32::from(new_slices);
        fake.cpu += pause;
    }
}

fn queued(queued: usize) -> Sample {
    Sample {
        queued,
        ..Sample::default()
    }
}

fn idle_procs() -> Backlog {
    Backlog {
        idle_procs: 1,
        ..Backlog::default()
    }
}

#[test]
fn a_blocked_thread_loses_a_wanted_p_after_one_tick() {
    let mut scene = Scene::new(queued(1), Backlog::default()).blocked();
    assert_eq!(scene.until(Action::Retake, stuck), Some(MS / 8));
}

#[test]
fn after_a_sleep_the_ticks_double_up_to_a_millisecond() {
    let Scene(mut monitor, mut fake) = Scene::new(queued(0), Backlog::default());
    for _ in 0..2 {
        fake.sample = Some(queued(0));
        let tick = |_| {
            let pause = monitor.tick(&fake).unwrap();
            fake.now += pause;
            pause.as_micros()
        };
        assert_eq!([(); 6].map(tick), [125, 125, 250, 500, 1000, 1000]);
        (fake.sample, fake.now) = (None, fake.now + 5 * MS);
        assert_eq!(monitor.tick(&fake), None);
    }
}

#[test]
fn hand_offs_are_eager_while_they_keep_being_needed() {
    let mut scene = Scene::new(queued(1), Backlog::default()).blocked();
    scene.until(Action::Retake, stuck);
    assert_eq!(scene.until(Action::Retake, stuck), Some(Duration::ZERO));
    scene.1.blocked = false;
    assert_eq!(scene.until(Action::Retake, stepping(1000, true)), None);
    assert_eq!(scene.0.tick(&scene.1), Some(MS));
}

#[test]
fn a_stream_of_hand_offs_keeps_the_ticks_short_though_no_work_waits_and_a_lone_one_does_not() {
    let tick_after = |calls: usize, quiet: Duration| {
        let mut scene = Scene::new(queued(1), Backlog::default()).blocked();
        for _ in 0..calls {
            scene.1.now += MS;
            scene.until(Action::Retake, stuck).unwrap();
        }
        (scene.1.sample, scene.1.now) = (None, scene.1.now + quiet);
        scene.0.tick(&scene.1).unwrap().as_micros()
    };
    assert_eq!(tick_after(1, MS), 1000);
    assert_eq!(tick_after(3, MS), 200);
    assert_eq!(tick_after(3, 2 * MS), 250);
}

#[test]
fn a_declared_call_keeps_its_p_only_while_it_is_short() {
    let sample = Sample {
        mode: Mode::Blocking,
        ..queued(1)
    };
    assert_eq!(
        Scene::new(sample, Backlog::default()).until(Action::Retake, stepping(5000, true)),
        None
    );
    let taken = Scene::new(sample, Backlog::default()).until(Action::Retake, stuck);
    assert_eq!(taken, Some(Duration::from_micros(40)));
}

#[test]
fn a_p_that_nobody_wants_is_taken_only_from_a_long_call() {
    let scene = || Scene::new(queued(0), Backlog::default());
    assert_eq!(
        scene().blocked().until(Action::Retake, stuck),
        Some(10 * MS)
    );
    assert_eq!(scene().until(Action::Retake, computing), None);
    assert_eq!(scene().until(Action::AskToYield, computing), None);
}

#[test]
fn the_slice_depends_on_what_waits() {
    let none = Backlog::default();
    for (backlog, slice) in [
        (Backlog { urgent: 1, ..none }, 1),
        (Backlog { global: 1, ..none }, 5),
        (
            Backlog {
                preempted: 1,
                ..none
            },
            32,
        ),
    ] {
        assert_eq!(
            Scene::new(queued(0), backlog).until(Action::Pause, computing),
            Some(slice * MS)
        );
    }
}

#[test]
fn the_slice_grows_while_every_task_uses_it_up_and_is_short_again_after_a_quick_one() {
    let mut scene = Scene::new(queued(100), Backlog::default());
    let mut slice_after = |tasks: u32| {
        scene.1.sample.as_mut().unwrap().slices += tasks;
        scene.until(Action::Pause, computing).unwrap().as_millis()
    };
    let slices = Vec::from_iter((0..16).map(|_| slice_after(1)));
    assert_eq!(slices, [5, 10, 20, 32].map(|slice| [slice; 4]).concat());
    assert_eq!(slice_after(10), 5);
}

#[test]
fn a_spare_thread_is_started_only_in_a_burst_of_hand_offs_or_for_a_crowd() {
    let wait = |tasks| {
        let mut scene = Scene::new(queued(tasks), Backlog::default()).blocked();
        scene.until(Action::StartSpare, stuck)
    };
    assert_eq!(wait(1), None);
    assert_eq!(wait(2), Some(MS / 8 + Duration::from_micros(20)));
    assert_eq!(wait(9), Some(MS / 8));
}

#[test]
fn nobody_is_preempted_while_a_p_is_idle() {
    assert_eq!(
        Scene::new(queued(3), idle_procs()).until(Action::AskToYield, computing),
        None
    );
}

#[test]
fn a_retired_p_is_preempted_even_beside_an_idle_one() {
    let sample = Sample {
        retired: true,
        ..queued(0)
    };
    assert_eq!(
        Scene::new(sample, idle_procs()).until(Action::Pause, computing),
        Some(5 * MS)
    );
}

#[test]
fn a_thread_that_ignores_the_pause_loses_its_p_but_a_descheduled_one_does_not() {
    assert_eq!(
        Scene::new(queued(1), Backlog::default()).until(Action::Retake, computing),
        Some(15 * MS)
    );
    assert_eq!(
        Scene::new(queued(1), Backlog::default()).until(Action::Retake, stuck),
        None
    );
}

#[test]
fn fresh_work_cannot_starve_the_preempted() {
    let mut scene = Scene::new(
        queued(9),
        Backlog {
            preempted: 1,
            ..Backlog::default()
        },
    );
    assert_eq!(
        scene.until(Action::ResumePreempted, stepping(1000, true)),
        Some(20 * MS)
    );
}

#[test]
fn nor_can_work_that_keeps_blocking() {
    let backlog = Backlog {
        preempted: 1,
        ..Backlog::default()
    };
    let mut scene = Scene::new(queued(9), backlog).blocked();
    let waited = scene.until(Action::ResumePreempted, stuck).unwrap();
    assert_eq!(waited.as_millis(), 20);
}

#[test]
fn the_preempted_cannot_starve_fresh_work_however_long_their_slices_are() {
    let backlog = Backlog {
        preempted: 1,
        ..Backlog::default()
    };
    let mut scene = Scene::new(queued(1), backlog);
    assert_eq!(scene.until(Action::ResumePreempted, stuck), Some(20 * MS));
    let sample = scene.1.sample.as_mut().unwrap();
    (sample.resumes, sample.slices) = (1, 1);
    assert_eq!(scene.until(Action::ResumePreempted, stuck), None);
}

#[test]
fn a_quick_p_is_left_alone_until_it_slows_or_keeps_a_task_waiting() {
    let scene = |count: usize| {
        Scene::new(
            Sample {
                quick: true,
                in_ring: count - 1,
                ..queued(count)
            },
            idle_procs(),
        )
    };
    assert_eq!(scene(1).until(Action::Share, stepping(50, false)), None);
    assert_eq!(scene(5).until(Action::Share, stepping(50, true)), None);
    assert!(
        scene(1)
            .until(Action::Share, stepping(20_000, false))
            .unwrap()
            < MS / 2
    );
    assert!(scene(2).until(Action::Share, stepping(50, false)).unwrap() < MS / 2);
}

#[test]
fn a_quick_p_that_keeps_even_one_task_waiting_shares_it() {
    let scene = |in_ring| {
        Scene::new(
            Sample {
                quick: true,
                in_ring,
                ..queued(1)
            },
            idle_procs(),
        )
    };
    let polling = |fake: &mut Fake, pause| {
        stepping(50, false)(fake, pause);
        fake.sample.as_mut().unwrap().picks = 0;
    };
    assert!(scene(0).until(Action::Share, polling).unwrap() < MS / 2);
    assert!(scene(1).until(Action::Share, stepping(50, false)).unwrap() < MS / 2);
}

#[test]
fn paused_threads_are_released_when_the_scheduler_itself_sleeps_or_spins_and_not_when_it_waits_for_a_cpu()
 {
    let scene = || {
        let sample = Sample {
            mode: Mode::Scheduling,
            ..queued(1)
        };
        Scene::new(
            sample,
            Backlog {
                preempted: 1,
                ..Backlog::default()
            },
        )
    };
    let release = Action::ReleasePaused;
    assert_eq!(scene().blocked().until(release, stuck), Some(10 * MS));
    assert_eq!(scene().until(release, computing), Some(20 * MS));
    assert_eq!(scene().until(release, stuck), None);
    assert_eq!(scene().blocked().until(Action::Retake, stuck), None);
}

#[test]
fn it_ticks_for_a_timer_and_sleeps_for_good_when_nothing_runs() {
    let Scene(mut monitor, mut fake) = Scene::new(
        queued(0),
        Backlog {
            next_timer: Some(MS / 10),
            ..idle_procs()
        },
    );
    assert_eq!(monitor.tick(&fake), Some(MS / 10));
    fake.sample = None;
    fake.now += 5 * MS;
    assert_eq!(monitor.tick(&fake), None);
}
