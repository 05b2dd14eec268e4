//! The order in which tasks run. There is no monitor, so no preemption can upset it.
#![cfg(not(loom))]

use gmp_proc::{Entry, Event, Host, Limits, Machine, Poll, Sched, Worker};
use gmp_sysmon::{Action, Watched};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{hint, thread};

const HANG: Duration = Duration::from_secs(120);
const MAX_THREADS: usize = 64;

type Job = Box<Box<dyn FnOnce(&Worker<Closures>) + Send>>;

#[derive(Default)]
struct Closures {
    /// What the poller has found.
    polled: Mutex<Vec<Job>>,
    /// The victim of each steal, and the number of tasks that it lost.
    steals: Mutex<Vec<(usize, usize)>>,
    ran: Mutex<Vec<String>>,
}

impl Host for Closures {
    type Task = Job;
    type PerProc = ();
    type PerThread = ();
    type Local = ();

    fn run(entry: &mut Entry<'_, Self>, task: Job) {
        entry.outside(task);
    }

    fn poll(entry: &mut Entry<'_, Self>, what: Poll) {
        if what == Poll::All {
            let found = entry.worker().sched().host().polled.lock().unwrap().pop();
            found.into_iter().for_each(|task| entry.ready_later(task));
        }
    }

    fn observe(&self, _: &Machine<Self>, event: Event) {
        if let Event::Steal { victim, tasks, .. } = event {
            self.steals.lock().unwrap().push((victim, tasks));
        }
    }
}

fn job(f: impl FnOnce(&Worker<Closures>) + Send + 'static) -> Job {
    Box::new(Box::new(f))
}

/// A task that records its name.
fn named(name: impl ToString) -> Job {
    let name = name.to_string();
    job(|worker| worker.sched().host().ran.lock().unwrap().push(name))
}

#[track_caller]
fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < HANG, "the condition never came to hold");
        thread::sleep(Duration::from_micros(200));
    }
}

struct Rig(Arc<Sched<Closures>>);

impl Rig {
    fn new(procs: usize) -> Self {
        let max_threads = MAX_THREADS;
        Self(Sched::new(
            Closures::default(),
            Limits { procs, max_threads },
        ))
    }

    /// Starts a task that holds its M and P until the result is dropped.
    fn occupy(&self) -> Occupant {
        let (orders, inbox) = mpsc::channel::<Job>();
        self.0.submit(job(move |worker| {
            inbox.iter().for_each(|order| order(worker))
        }));
        let occupant = Occupant(orders);
        occupant.enter(|_| ());
        occupant
    }

    /// The names of the tasks, once `count` have run.
    #[track_caller]
    fn order(&self, count: usize) -> Vec<String> {
        let ran = || self.0.host().ran.lock().unwrap().clone();
        eventually(|| ran().len() >= count);
        ran()
    }

    fn steals(&self) -> Vec<(usize, usize)> {
        self.0.host().steals.lock().unwrap().clone()
    }

    fn await_idleness(&self) {
        eventually(|| self.0.stats().idle_procs == self.0.max_procs());
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.0.stop(|_| ());
    }
}

struct Occupant(mpsc::Sender<Job>);

impl Occupant {
    /// Has the task enter the scheduler and call `f`.
    fn enter<R: Send + 'static>(
        &self,
        f: impl FnOnce(&mut Entry<'_, Closures>) -> R + Send + 'static,
    ) -> R {
        let (reply, result) = mpsc::channel();
        let order = job(move |worker| {
            let value = f(&mut worker.enter().unwrap());
            reply.send(value).unwrap();
        });
        self.0.send(order).unwrap();
        result.recv_timeout(HANG).unwrap()
    }

    fn spawn(&self, count: usize) {
        self.enter(move |entry| (0..count).for_each(|n| entry.spawn(named(n))));
    }

    fn proc(&self) -> Option<usize> {
        self.enter(|entry| entry.proc().map(|(id, ())| id))
    }

    /// Yields, goes on as the task named "yielder", and runs whichever task was picked.
    fn yield_now(self) {
        let picked = self.enter(|entry| entry.yield_now(named("yielder")));
        self.0.send(picked.unwrap()).unwrap();
    }
}

fn numbers(range: impl Iterator<Item = usize>) -> Vec<String> {
    range.map(|n| n.to_string()).collect()
}

#[test]
fn spawned_tasks_wait_on_the_local_queue_and_run_first_in_first_out() {
    let rig = Rig::new(1);
    let parent = rig.occupy();
    parent.spawn(100);
    let stats = rig.0.stats();
    assert_eq!((stats.local_queues[0], stats.global_queue), (100, 0));
    drop(parent);
    assert_eq!(rig.order(100), numbers(0..100));
}

#[test]
fn a_full_local_queue_moves_its_older_half_to_the_global_one() {
    let rig = Rig::new(1);
    let parent = rig.occupy();
    let lengths = || (rig.0.stats().local_queues[0], rig.0.stats().global_queue);
    parent.spawn(256);
    assert_eq!(lengths(), (256, 0));
    parent.enter(|entry| entry.spawn(named(256)));
    assert_eq!(lengths(), (129, 128));
    drop(parent);
    let mut order = rig.order(257);
    assert_eq!(order[0], "128");
    order.sort_by_key(|name| name.parse::<usize>().unwrap());
    assert_eq!(order, numbers(0..257));
}

#[test]
fn an_m_looks_in_its_own_queue_then_the_global_one_then_the_poller_then_other_ps() {
    let rig = Rig::new(2);
    let (seeker, other) = (rig.occupy(), rig.occupy());
    other.enter(|entry| entry.spawn(named("stolen")));
    rig.0.host().polled.lock().unwrap().push(named("polled"));
    rig.0.submit(named("global"));
    seeker.enter(|entry| entry.spawn(named("local")));
    drop(seeker);
    assert_eq!(rig.order(4), ["local", "global", "polled", "stolen"]);
}

#[test]
fn every_61st_pick_looks_at_the_global_queue_first() {
    let rig = Rig::new(1);
    let parent = rig.occupy();
    parent.spawn(250);
    (0..3).for_each(|_| rig.0.submit(named("global")));
    drop(parent);
    let order = rig.order(253);
    let places: Vec<_> = (0..253).filter(|&at| order[at] == "global").collect();
    assert!(places[0] < 61, "{places:?}");
    assert_eq!(places, [places[0], places[0] + 61, places[0] + 122]);
}

#[test]
fn a_thief_takes_half_rounded_down_but_at_least_one() {
    for (queued, taken) in [(1, 1), (2, 1), (3, 1), (4, 2), (9, 4), (256, 128)] {
        let rig = Rig::new(2);
        let (thief, victim) = (rig.occupy(), rig.occupy());
        victim.spawn(queued);
        drop(thief);
        assert_eq!(rig.order(queued), numbers(0..queued));
        assert_eq!(rig.steals()[0], (victim.proc().unwrap(), taken));
    }
}

#[test]
fn a_thief_picks_its_victim_at_random() {
    let rig = Rig::new(4);
    let [thief, victims @ ..] = [(); 4].map(|()| rig.occupy());
    victims.iter().for_each(|victim| victim.spawn(256));
    drop(thief);
    rig.order(3 * 256);
    let steals = rig.steals();
    let visits = steals.chunk_by(|a, b| a.0 == b.0).count();
    // A fixed order empties one victim after another, and a rota never comes twice in a row.
    assert!(3 < visits && visits < steals.len(), "{steals:?}");
}

#[test]
fn an_m_with_no_work_gives_up_its_p_and_is_woken_before_a_new_one_is_made() {
    let rig = Rig::new(4);
    for _ in 0..20 {
        let all = [(); 4].map(|()| rig.occupy());
        assert_eq!(rig.0.stats().idle_procs, 0);
        drop(all);
        rig.await_idleness();
        assert_eq!(rig.0.stats().threads_started, 4);
    }
}

#[test]
fn work_on_a_local_queue_wakes_an_m_for_an_idle_p() {
    let rig = Rig::new(2);
    let parent = rig.occupy();
    assert_eq!(rig.0.stats().threads, 1);
    parent.spawn(1);
    assert_eq!(rig.order(1), ["0"]);
}

#[test]
fn a_task_that_yields_runs_after_those_queued_on_its_p() {
    let rig = Rig::new(1);
    let yielder = rig.occupy();
    yielder.spawn(3);
    yielder.yield_now();
    assert_eq!(rig.order(4), ["0", "1", "2", "yielder"]);
}

#[test]
fn a_lone_task_that_yields_runs_after_those_on_the_global_queue() {
    let rig = Rig::new(1);
    let yielder = rig.occupy();
    (0..3).for_each(|n| rig.0.submit(named(n)));
    yielder.yield_now();
    assert_eq!(rig.order(4), ["0", "1", "2", "yielder"]);
}

#[test]
fn another_p_can_take_a_task_that_has_yielded() {
    let rig = Rig::new(2);
    let (yielder, other) = (rig.occupy(), rig.occupy());
    yielder.spawn(1);
    let _picked = yielder.enter(|entry| entry.yield_now(named("yielder")));
    drop(other);
    assert_eq!(rig.order(1), ["yielder"]);
}

#[test]
fn a_woken_task_runs_next_and_moves_the_previous_one_to_the_tail() {
    let rig = Rig::new(1);
    let waker = rig.occupy();
    waker.spawn(2);
    waker.enter(|entry| ["earlier", "later"].map(|name| entry.ready(named(name))));
    drop(waker);
    assert_eq!(rig.order(4), ["later", "0", "1", "earlier"]);
}

#[test]
fn an_idle_p_steals_the_run_next_slot_from_a_busy_owner() {
    let rig = Rig::new(2);
    let waker = rig.occupy();
    waker.enter(|entry| entry.ready(named("woken")));
    assert_eq!(rig.order(1), ["woken"]);
    assert_eq!(rig.steals(), [(waker.proc().unwrap(), 1)]);
}

#[test]
fn tasks_that_wake_each_other_share_one_slice() {
    fn relay(hops: usize, slices: mpsc::Sender<u32>) -> Job {
        job(move |worker| {
            let sample = worker.sched().watched().sample(0).unwrap();
            slices.send(sample.slices).unwrap();
            if hops > 1 {
                worker.enter().unwrap().ready(relay(hops - 1, slices));
            }
        })
    }
    let (rig, (tx, rx)) = (Rig::new(1), mpsc::channel());
    rig.0.submit(relay(100, tx));
    let slices: Vec<_> = rx.iter().collect();
    assert_eq!(slices, [slices[0]; 100]);
}

#[test]
fn a_promoted_task_runs_next_and_the_rest_keep_their_order() {
    for chosen in 0..5 {
        let rig = Rig::new(1);
        rig.occupy().enter(move |entry| {
            let tasks: Vec<_> = (0..5).map(named).collect();
            let raw = NonNull::from(&*tasks[chosen]).cast();
            tasks.into_iter().for_each(|task| entry.spawn(task));
            entry.promote(raw);
        });
        let rest = (0..5).filter(|&n| n != chosen);
        assert_eq!(rig.order(5), numbers([chosen].into_iter().chain(rest)));
    }
}

#[test]
fn a_task_that_lost_its_p_takes_the_same_one_back_if_it_is_idle() {
    let rig = Rig::new(3);
    let (caller, other) = (rig.occupy(), rig.occupy());
    let old = caller.proc().unwrap();
    rig.0.watched().act(old, Action::Retake);
    drop(other);
    rig.await_idleness();
    assert_eq!(caller.proc(), Some(old));
}

#[test]
fn a_task_that_lost_its_p_and_finds_none_uses_the_global_queue() {
    let rig = Rig::new(1);
    let caller = rig.occupy();
    caller.spawn(1);
    rig.0.watched().act(0, Action::Retake);
    assert_eq!(rig.order(1), ["0"]);
    let successor = rig.occupy();
    assert_eq!(caller.proc(), None);
    assert!(caller.enter(|entry| entry.preempt(named("returned")).is_none()));
    caller.enter(|entry| entry.spawn(named("child")));
    let stats = rig.0.stats();
    assert_eq!((stats.local_queues[0], stats.global_queue), (0, 2));
    drop((caller, successor));
    assert_eq!(rig.order(3), ["0", "returned", "child"]);
}

#[test]
fn a_preempted_tasks_turn_survives_a_retake() {
    let rig = Rig::new(1);
    let (caller, watched) = (rig.occupy(), rig.0.watched());
    watched.act(0, Action::AskToYield);
    assert!(caller.enter(|entry| entry.preempt(named("preempted")).is_none()));
    caller.spawn(2);
    watched.act(0, Action::ResumePreempted);
    watched.act(0, Action::Retake);
    assert_eq!(rig.order(3), ["preempted", "0", "1"]);
}

#[test]
#[cfg(target_os = "linux")]
fn an_understudy_takes_the_p_of_a_blocked_task_with_no_monitor() {
    let rig = Rig::new(1);
    let caller = rig.occupy();
    caller.spawn(1);
    // For good, and not just in a page fault.
    eventually(|| {
        let (watched, nap) = (rig.0.watched(), Duration::from_millis(20));
        let used = watched.cpu_time(0);
        thread::sleep(nap);
        watched.is_blocked(0) && watched.cpu_time(0) == used
    });
    rig.0.watched().act(0, Action::StartSpare);
    assert_eq!(rig.order(1), ["0"]);
    assert_eq!((rig.0.stats().handoffs, rig.0.stats().threads), (1, 2));
}

#[test]
fn understudies_leave_a_computing_task_its_p_and_their_chain_ends() {
    let (rig, turn) = (Rig::new(1), Arc::new(AtomicUsize::new(0)));
    let own = Arc::clone(&turn);
    rig.0.submit(job(move |worker| {
        (0..8).for_each(|name| worker.enter().unwrap().spawn(named(name)));
        own.store(1, Ordering::Relaxed);
        while own.load(Ordering::Relaxed) == 1 {}
    }));
    eventually(|| turn.load(Ordering::Relaxed) == 1);
    rig.0.watched().act(0, Action::StartSpare);
    thread::sleep(Duration::from_millis(50));
    let stats = rig.0.stats();
    turn.store(2, Ordering::Relaxed);
    assert_eq!((stats.handoffs, stats.local_queues[0]), (0, 8));
    assert!((2..MAX_THREADS).contains(&stats.threads), "{stats:?}");
}

/// Submits one task at a time, after delays that sweep across the end of the M's spinning.
fn submit_as_the_last_m_goes_to_sleep(rounds: usize) {
    let (rig, done) = (Rig::new(1), Arc::new(AtomicUsize::new(0)));
    let mut random = fastrand::Rng::with_seed(1);
    for round in 1..=rounds {
        let (start, count) = (Instant::now(), Arc::clone(&done));
        let delay = Duration::from_nanos(random.u64(..80_000));
        while start.elapsed() < delay {
            hint::spin_loop();
        }
        let submitter = thread::current();
        rig.0.submit(job(move |_| {
            count.store(round, Ordering::Relaxed);
            submitter.unpark();
        }));
        while done.load(Ordering::Relaxed) < round {
            assert!(start.elapsed() < HANG, "wake-up {round} was lost");
            thread::park_timeout(HANG);
        }
    }
}

#[test]
fn no_wake_up_is_lost_as_the_last_m_goes_to_sleep() {
    submit_as_the_last_m_goes_to_sleep(20_000);
}

#[test]
#[ignore = "takes over a minute"]
fn no_wake_up_is_lost_in_a_million_tries() {
    submit_as_the_last_m_goes_to_sleep(1_000_000);
}
