//! Timers and sockets as the scheduler's sources of work.
//!
//! A P fires its own timers now and then, and anybody's when it runs dry. One idle M, the watcher,
//! waits in the poller until the earliest timer. While there is no watcher, the monitor looks.

use super::{Context, Entry, Fresh, Parker, Runnable, Sched, Worker};
use crate::inspect::hooks;
use crate::lock;
use gmp_netpoll::{Poller, Wait};
use gmp_park::Claim;
use gmp_proc::Poll;
use gmp_timer::{Clock, Key, Monotonic, Tick, Timers};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Timers fired in one go. A larger batch would spill from the local queue.
const BATCH: usize = 64;
/// The monitor leaves an event to the Ms for this long.
const HEAD_START: Duration = Duration::from_micros(150);
/// The monitor polls when no M has for this long.
const POLL_INTERVAL: Duration = Duration::from_micros(700);
/// So does an M between two long tasks.
const BUSY_POLL_INTERVAL: Duration = Duration::from_micros(250);
/// The monitor ticks in time for a timer that is further away than this.
const MONITOR_HORIZON: Duration = Duration::from_millis(1);

/// What a timer does.
pub(crate) enum Alarm {
    /// Ends a wait, if it wins the claim. The waiter cancels the timer before the claim goes.
    Wake(Context, NonNull<Claim>),
    Spawn(Fresh),
}

// SAFETY: `Claim` is `Sync`, and the rest is `Send`.
unsafe impl Send for Alarm {}

/// Names a timer within its runtime.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimerKey {
    proc: usize,
    key: Key,
}

impl TimerKey {
    /// Sets a timer from outside the scheduler.
    pub(crate) fn set(sched: &Sched, entry: Option<&Entry<'_>>, at: Tick, alarm: Alarm) -> Self {
        let key = set_timer(sched, entry.and_then(Entry::proc), at, alarm);
        update_watcher(sched, at);
        key
    }

    /// Takes the timer back, unless it has fired.
    pub(crate) fn cancel(self, sched: &Sched) -> Option<Alarm> {
        sched.proc_data().nth(self.proc)?.cancel(self.key)
    }
}

/// A runtime's poller, and what its users have to agree on.
pub(super) struct Events {
    /// Each M has its own count, so that a stopped runtime closes it even if the rest is leaked.
    poller: Mutex<Option<Arc<Poller<Parker>>>>,
    /// The tick until which the watcher waits, or 0 if nobody does.
    watched_until: AtomicU64,
    polled_at: AtomicU64,
}

impl Events {
    pub(super) fn new() -> io::Result<Self> {
        let poller = Mutex::new(Some(Arc::new(Poller::new()?)));
        Ok(Self {
            poller,
            watched_until: 0.into(),
            polled_at: 0.into(),
        })
    }

    pub(super) fn poller(&self) -> io::Result<Arc<Poller<Parker>>> {
        lock(&self.poller)
            .clone()
            .ok_or_else(|| io::Error::other("the runtime has been dropped"))
    }

    pub(super) fn interrupt(&self) {
        self.poller().iter().for_each(|poller| poller.interrupt());
    }

    pub(super) fn close(&self) {
        let poller = lock(&self.poller).take();
        poller.iter().for_each(|poller| poller.shut_down());
    }
}

/// Adds a timer to the caller's P, or to the first.
pub(super) fn set_timer(
    sched: &Sched,
    proc: Option<(usize, &Timers<Alarm>)>,
    at: Tick,
    alarm: Alarm,
) -> TimerKey {
    let (proc, timers) = proc
        .or_else(|| sched.proc_data().enumerate().next())
        .expect("there is a P");
    let (key, earliest) = timers.insert(at, alarm);
    // A later one is left to this M as it goes idle, or to the monitor if it stays busy.
    let until = sched.host().events.watched_until.load(Ordering::Relaxed);
    if earliest && at.0 < until && at < Monotonic.now().saturating_add(MONITOR_HORIZON) {
        update_watcher(sched, at);
    }
    TimerKey { proc, key }
}

fn next_timer(sched: &Sched) -> Tick {
    sched
        .proc_data()
        .map(Timers::next)
        .min()
        .unwrap_or(Tick::NEVER)
}

/// Makes sure that the watcher does not sleep past `at`, a timer that is already set.
fn update_watcher(sched: &Sched, at: Tick) {
    let events = &sched.host().events;
    // Pairs with the fence in `wait`: either it sees the timer, or we see its deadline.
    fence(Ordering::SeqCst);
    if at.0 < events.watched_until.load(Ordering::Relaxed) {
        events.interrupt();
    }
}

/// The M will not look at its timers for a while.
pub(super) fn hand_over_timers(sched: &Sched) {
    update_watcher(sched, next_timer(sched));
}

/// Collects the goroutines whose timers are due. Queueing them waits until the heap is unlocked.
fn fire(sched: &Sched, timers: &Timers<Alarm>, now: Tick, due: &mut Vec<Runnable>) {
    if timers.next() > now {
        return;
    }
    timers.fire(now, BATCH, |alarm| match alarm {
        // SAFETY: the claim outlives the timer, and winning it is the right to resume the waiter.
        Alarm::Wake(context, claim) => unsafe {
            due.extend(
                claim
                    .as_ref()
                    .bid(Claim::TIMED_OUT)
                    .then(|| Runnable::resume(context)),
            );
        },
        Alarm::Spawn(fresh) => {
            sched.host().count_spawned_outside();
            due.push(fresh.into());
        }
    });
}

/// Collects the goroutines whose sockets are ready, and wakes other waiters at once.
fn poll_sockets(sched: &Sched, poller: &Poller<Parker>, due: &mut Vec<Runnable>) {
    let Some(mut poller) = poller.try_lock() else {
        return;
    };
    sched
        .host()
        .events
        .polled_at
        .store(Monotonic.now().0, Ordering::Relaxed);
    if poller.wait(Wait::Now) {
        // SAFETY: the poller hands each waker out once.
        poller.dispatch(|waker| unsafe { waker.deliver(sched, |task| due.push(task)) });
    }
}

pub(super) fn poll(entry: &mut Entry<'_>, what: Poll) {
    let (sched, local) = (entry.worker().sched(), entry.worker().local());
    let own = entry.proc().map(|(_, timers)| timers);
    if what == Poll::Late {
        return serve_late(sched, own, Some(local.poller()), BUSY_POLL_INTERVAL);
    }
    if what == Poll::Timers && own.is_none_or(Timers::is_empty) {
        return;
    }
    let mut due = local.due.borrow_mut();
    if what == Poll::Timers || next_timer(sched) != Tick::NEVER {
        let now = Monotonic.now();
        own.into_iter()
            .for_each(|timers| fire(sched, timers, now, &mut due));
        for timers in sched.proc_data().take_while(|_| what != Poll::Timers) {
            if due.len() < BATCH {
                fire(sched, timers, now, &mut due);
            }
        }
    }
    if what == Poll::All && local.poller().has_sources() {
        poll_sockets(sched, local.poller(), &mut due);
    }
    due.drain(..)
        .for_each(|task| entry.ready_later(hooks::ready(entry.worker(), task)));
}

/// The watcher's sleep.
pub(super) fn wait(worker: &Worker) -> bool {
    let (sched, local) = (worker.sched(), worker.local());
    let events = &sched.host().events;
    let mut poller = local.poller().lock();
    events.watched_until.store(Tick::NEVER.0, Ordering::Relaxed);
    fence(Ordering::SeqCst);
    let until = next_timer(sched);
    events.watched_until.store(until.0, Ordering::Relaxed);
    let ready = poller.wait(Monotonic::instant(until).map_or(Wait::Forever, Wait::Until));
    events.watched_until.store(0, Ordering::Relaxed);
    let (now, mut due) = (Monotonic.now(), local.due.borrow_mut());
    if ready {
        events.polled_at.store(now.0, Ordering::Relaxed);
        // SAFETY: the poller hands each waker out once.
        poller.dispatch(|waker| unsafe { waker.deliver(sched, |task| due.push(task)) });
    }
    !due.is_empty() || next_timer(sched) <= now
}

/// The monitor's look. It returns the time until it should look at the timers again.
pub(super) fn serve(sched: &Sched) -> Option<Duration> {
    if sched.is_watched() {
        hand_over_timers(sched);
        return None;
    }
    let poller = sched.host().events.poller().ok();
    serve_late(sched, sched.proc_data(), poller.as_deref(), POLL_INTERVAL);
    let left = next_timer(sched)
        .0
        .checked_sub(before(Monotonic.now(), HEAD_START).0)?;
    Some(Duration::from_nanos(left).max(HEAD_START))
}

fn before(now: Tick, span: Duration) -> Tick {
    Tick(now.0.saturating_sub(span.as_nanos() as u64))
}

/// Puts ahead of the queues whoever overdue timers wake, and sockets if they are that long unpolled.
fn serve_late<'a>(
    sched: &Sched,
    timers: impl IntoIterator<Item = &'a Timers<Alarm>>,
    poller: Option<&Poller<Parker>>,
    unpolled: Duration,
) {
    // While the last finds wait, more would only jump the queue.
    if sched.has_urgent_work() {
        return;
    }
    let (now, mut due) = (Monotonic.now(), Vec::new());
    for timers in timers {
        fire(sched, timers, before(now, HEAD_START), &mut due);
    }
    if let Some(poller) = poller.filter(|poller| poller.has_sources())
        && Tick(sched.host().events.polled_at.load(Ordering::Relaxed)) < before(now, unpolled)
    {
        poll_sockets(sched, poller, &mut due);
    }
    if !due.is_empty() {
        let ready = |task| hooks::ready_outside(sched, task);
        sched.submit_urgent(Vec::from_iter(due.into_iter().map(ready)));
    }
}
