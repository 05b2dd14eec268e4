//! Proving that nothing in the process can ever run again.
//!
//! The scheduler's own state cannot show that: a thread that has been woken still looks as if it
//! waits, and a goroutine may be on its way from a timer to a queue. The kernel knows better, since
//! a thread is runnable from the moment that it is woken. So the proof has three steps:
//!
//! 1. List the process's threads, each asleep, with how much each has run.
//! 2. Check that every one is gmp's own or waits in gmp with no timeout; and that in every runtime
//!    all goroutines are parked, with no timer and none that waits for a descriptor.
//! 3. List the threads again.
//!
//! If the lists are equal then nothing ran in between, so step 2 saw a state that stood still, and
//! every sleeper was in the wait that step 2 took it to be in.

use super::census::{self, GoroutineState};
use super::{Dump, os, threads};
use crate::Backend;
use crate::sched::{Sched, pool};
use gmp_sysmon::os::OsThread;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;
use std::{io, process};

pub(super) enum Verdict {
    /// Something can still run. The inspector is poked when that may have changed.
    Alive,
    /// This thread is not gmp's and does not wait in it. It may exit without a word.
    Stranger(i32),
    /// All seems to wait, but a thread has not yet settled.
    Unsettled,
    /// A deadlock, and its report.
    Proven(String),
}

/// Whether a timer or a socket may wake somebody.
pub(super) fn expects_events(sched: &Sched) -> bool {
    sched.proc_data().any(|timers| !timers.is_empty())
        || sched.host().poller().is_ok_and(|it| it.waiters() > 0)
}

fn seems_dead(sched: &Sched) -> bool {
    sched.host().inspect.is_quiet()
        && !expects_events(sched)
        && !sched.machines().iter().any(|it| it.is_in_task())
}

fn all_wait_for_each_other(sched: &Sched) -> bool {
    let rows = sched.freeze(|frozen| census::take(sched, frozen));
    rows.iter().all(|row| {
        matches!(row.state, GoroutineState::Waiting(reason) if !super::ends_by_itself(reason))
    })
}

/// Objects to any thread among `ids` that could wake somebody of its own accord.
fn vet(ids: &[i32], scheds: &[Arc<Sched>]) -> Option<Verdict> {
    let mut strangers = BTreeSet::from_iter(ids.iter().copied());
    let known = threads::own(scheds).into_iter();
    for id in known.chain(threads::waiting().into_keys()) {
        strangers.remove(&id);
    }
    let mut unclaimed = 0;
    if gmp_context::backend().is_ok_and(|backend| backend.kind == Backend::Threads) {
        let mut contexts = Vec::new();
        pool::for_each(|context| contexts.push(context));
        for context in contexts {
            // A context that can be claimed is suspended, so its stand-in only waits for an M.
            match pool::try_claim(context).and_then(|claimed| claimed.thread_id()) {
                Some(id) => _ = strangers.remove(&id),
                None => unclaimed += 1,
            }
        }
    }
    let first = *strangers.first()?;
    // The janitor may have had a claim, and then the stranger is a stand-in that will not exit.
    Some(if unclaimed > 0 {
        Verdict::Unsettled
    } else {
        Verdict::Stranger(first)
    })
}

/// `scheds` gives the runtimes that live at the time of the call.
pub(super) fn check(scheds: impl Fn() -> Vec<Arc<Sched>>) -> Verdict {
    // The main thread leaves only with the process, so nobody need watch for its exit.
    let main_waits = || threads::waiting().contains_key(&(process::id() as i32));
    if !main_waits() || !scheds().iter().all(|sched| seems_dead(sched)) {
        return Verdict::Alive;
    }
    match prove(scheds) {
        Ok(verdict) => verdict,
        Err(error) if os::thread_is_gone(&error) => Verdict::Unsettled,
        // The system does not tell.
        Err(_) => Verdict::Alive,
    }
}

fn prove(scheds: impl Fn() -> Vec<Arc<Sched>>) -> io::Result<Verdict> {
    // Finding a stranger is the usual end, and needs none of the slower steps.
    if let Some(verdict) = vet(&os::thread_ids()?, &scheds()) {
        return Ok(verdict);
    }
    let Some(before) = os::sleepers(OsThread::current())? else {
        return Ok(Verdict::Unsettled);
    };
    let (scheds, waiting) = (scheds(), threads::waiting());
    let is_dead = |sched: &Arc<Sched>| seems_dead(sched) && all_wait_for_each_other(sched);
    if !scheds.iter().all(is_dead) {
        return Ok(Verdict::Alive);
    }
    let ids: Vec<_> = before.iter().map(|thread| thread.id).collect();
    if vet(&ids, &scheds).is_some() || os::sleepers(OsThread::current())?.as_ref() != Some(&before)
    {
        return Ok(Verdict::Unsettled);
    }

    let mut report = String::from("gmp: deadlock: every goroutine waits, and nothing can wake one");
    for sched in &scheds {
        _ = write!(report, "\n{}\n", Dump::of(sched));
    }
    for thread in &before {
        if let Some(reason) = waiting.get(&thread.id) {
            _ = write!(
                report,
                "\nthread {} {:?} [{reason}]",
                thread.id, thread.name
            );
        }
    }
    Ok(Verdict::Proven(report))
}
