//! What the scheduler calls as goroutines change state.
//!
//! Each hook on the hot path is one branch, which is taken only for a sample, in a trace, or while
//! the coarse clock is stopped.

use super::latency::{Sample, Sampler};
use super::{State, deadlock, threads};
use crate::sched::{Entry, G, Machine, Runnable, Sched, Site, Slot, Worker};
use crate::trace::{End, What, Who};
use gmp_park::Reason;
use gmp_proc::Event;
use std::cell::OnceCell;
use std::panic::Location;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// What an M shows to other threads. The fields order nothing.
#[derive(Default)]
pub(crate) struct Probe {
    /// Where its goroutine was spawned. Unlike the goroutine, that cannot go away under a reader.
    site: AtomicPtr<Location<'static>>,
    /// The address of its `Worker`, by which slots name it.
    pub(super) worker: AtomicUsize,
}

/// An M's private state.
#[derive(Default)]
pub(crate) struct Private {
    sampler: Sampler,
    thread: OnceCell<threads::Own>,
}

/// What a suspended goroutine keeps on its stack, so that resuming it need not read its record.
pub(crate) struct Bookmark(*mut Location<'static>);

#[inline(always)]
fn state(worker: &Worker) -> &State {
    &worker.sched().host().inspect
}

#[inline(always)]
fn probe(worker: &Worker) -> &Probe {
    &worker.machine().data().probe
}

/// A new M's thread has started.
pub(crate) fn prepare_thread(worker: &Worker) {
    let address = ptr::from_ref(worker).addr();
    probe(worker).worker.store(address, Relaxed);
    let own = threads::Own::serving(worker.sched());
    _ = worker.local().inspect.thread.set(own);
}

/// An M is about to queue a goroutine that is new or has been woken.
#[inline(always)]
pub(crate) fn ready(worker: &Worker, task: Runnable) -> Runnable {
    if worker.local().inspect.sampler.count() <= state(worker).alert() {
        let sampler = &worker.local().inspect.sampler;
        note_ready(state(worker), Some(worker.machine()), sampler, &task);
    }
    task
}

/// As [`ready`], on a thread that is no M of `sched`.
pub(crate) fn ready_outside(sched: &Sched, task: Runnable) -> Runnable {
    thread_local! {
        static SAMPLER: Sampler = const { Sampler::new() };
    }
    let state = &sched.host().inspect;
    SAMPLER.with(|sampler| {
        if sampler.count() <= state.alert() {
            note_ready(state, None, sampler, &task);
        }
    });
    task
}

#[cold]
fn note_ready(state: &State, by: Option<&Machine>, sampler: &Sampler, task: &Runnable) {
    sample(sampler, task);
    state.log.add(by, || What::Ready {
        id: task.g().id(),
        is_new: task.fresh().is_some(),
    });
}

fn sample(sampler: &Sampler, task: &Runnable) {
    let Some(sample) = sampler.take() else { return };
    // The run queue orders these stores before the goroutine's look at them.
    match task.slot() {
        Some(slot) => {
            slot.sample.store(sample.into_bits(), Relaxed);
            slot.is_sampled.store(true, Relaxed);
        }
        None => task
            .g()
            .identity()
            .sample
            .store(sample.into_bits(), Relaxed),
    }
}

/// The running goroutine is about to queue itself.
#[inline(always)]
pub(crate) fn yielding(worker: &Worker, this: Runnable) -> Runnable {
    #[cold]
    fn note(worker: &Worker, this: &Runnable) {
        sample(&worker.local().inspect.sampler, this);
        note_stop(worker, End::Yield);
    }
    if worker.local().inspect.sampler.count() <= state(worker).alert() {
        note(worker, &this);
    }
    this
}

/// The running goroutine is about to wait.
#[inline(always)]
pub(crate) fn parking(worker: &Worker, slot: &Slot, reason: Reason) {
    #[cold]
    fn note(worker: &Worker, slot: &Slot, reason: Reason) {
        slot.since.store(super::clock::read(), Relaxed);
        note_stop(worker, End::Wait(reason));
    }
    match state(worker).alert() {
        0 => slot.since.store(state(worker).clock.get(), Relaxed),
        _ => note(worker, slot, reason),
    }
}

/// The running goroutine has ended.
#[inline(always)]
pub(crate) fn finished(worker: &Worker) {
    if state(worker).alert() != 0 {
        note_stop(worker, End::Finish);
    }
}

#[cold]
fn note_stop(worker: &Worker, end: End) {
    state(worker).clock.stir();
    let log = &state(worker).log;
    log.add(Some(worker.machine()), || What::Stop(end));
}

/// The running goroutine may be about to leave its M.
#[inline(always)]
pub(crate) fn bookmark(worker: &Worker) -> Bookmark {
    Bookmark(probe(worker).site.load(Relaxed))
}

/// The caller, whose slot this is, runs again.
#[inline(always)]
pub(crate) fn resumed(entry: &Entry<'_>, slot: &Slot, bookmark: Bookmark) {
    #[cold]
    fn note(worker: &Worker, proc: Option<usize>, slot: &Slot) {
        slot.is_sampled.store(false, Relaxed);
        // SAFETY: the goroutine is the caller.
        let g = unsafe { slot.g() }.expect("a goroutine has been resumed");
        note_run(worker, proc, g, slot.sample.swap(0, Relaxed));
    }
    let worker = entry.worker();
    probe(worker).site.store(bookmark.0, Relaxed);
    if state(worker).alert() | u32::from(slot.is_sampled.load(Relaxed)) != 0 {
        note(worker, entry.proc().map(|(proc, _)| proc), slot);
    }
}

/// `g` runs for the first time.
#[inline(always)]
pub(crate) fn started(entry: &Entry<'_>, g: G) {
    #[cold]
    fn note(worker: &Worker, proc: Option<usize>, g: G) {
        let sample = g.known_identity().map(|it| it.sample.load(Relaxed));
        note_run(worker, proc, g, sample.unwrap_or(0));
    }
    let worker = entry.worker();
    let site = ptr::from_ref(g.site()).cast_mut();
    probe(worker).site.store(site, Relaxed);
    let identity = g.known_identity().map_or(0, |it| ptr::from_ref(it).addr());
    if state(worker).alert() as usize | identity != 0 {
        note(worker, entry.proc().map(|(proc, _)| proc), g);
    }
}

fn note_run(worker: &Worker, proc: Option<usize>, g: G, sample: u64) {
    let state = state(worker);
    state.clock.stir();
    if let Some(sample) = Sample::from_bits(sample) {
        state.latency.record(sample);
    }
    let run = || What::Run(Who::of(g), proc.map(|proc| proc as u16));
    state.log.add(Some(worker.machine()), run);
}

/// The scheduler did something to `machine`, whose goroutine may be running on another thread.
pub(crate) fn observe(state: &State, machine: &Machine, event: Event) {
    // SAFETY: only a `Site` is ever stored there.
    let site: Option<Site> = unsafe { machine.data().probe.site.load(Relaxed).as_ref() };
    site.into_iter()
        .for_each(|site| state.sites.count(site, event));
    state.log.add(Some(machine), || What::Sched(event));
}

/// On the monitor's thread, after each tick.
pub(crate) fn after_tick(sched: &Sched, quiet: bool) {
    let state = &sched.host().inspect;
    state.tick(quiet);
    if quiet && (state.reports_stalls.load(Relaxed) || !deadlock::expects_events(sched)) {
        super::poke();
    }
}
