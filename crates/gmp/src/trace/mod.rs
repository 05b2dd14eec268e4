//! Timelines of the scheduler, in the Chrome trace format that [Perfetto](https://ui.perfetto.dev)
//! opens.
//!
//! A trace has a track for each P, with the goroutines that ran on it, arrows from each waker to
//! the goroutine that it woke, and marks for steals, hand-offs and preemptions. A goroutine that is
//! blocked or paused with no P shows on a track for its M.
//!
//! A trace keeps its first 500,000 events, about 24 MB, and counts the rest as dropped.

mod file;
mod json;
mod log;
mod timeline;

pub(crate) use file::TraceFile;
pub(crate) use log::{End, Log, What, Who};

use crate::inspect::census;
use crate::sched::Sched;
use crate::{lock, runtime};
use gmp_timer::{Clock, Monotonic};
use std::io::{self, BufWriter, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Runs `f`, and then writes a trace of the caller's runtime, or of the default one, for that span.
/// If `f` panics, the trace is written before the panic goes on.
///
/// ```
/// let mut json = Vec::new();
/// let answer = gmp::trace::record(&mut json, || gmp::go(|| 42).join().unwrap())?;
/// assert_eq!(answer, 42);
/// assert!(json.starts_with(b"{"));
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
///
/// Without running `f`: [`ResourceBusy`](io::ErrorKind::ResourceBusy) if the runtime is being traced
/// already, or if the default runtime cannot start. Afterwards: the writer's error.
pub fn record<T>(writer: impl Write, f: impl FnOnce() -> T) -> io::Result<T> {
    let sched = runtime::try_current()?;
    start(sched)?;
    let outcome = catch_unwind(AssertUnwindSafe(f));
    let written = finish(sched, writer);
    let value = outcome.unwrap_or_else(|panic| resume_unwind(panic));
    written.map(|()| value)
}

fn start(sched: &Sched) -> io::Result<()> {
    let state = &sched.host().inspect;
    let mut started = lock(&state.log.started);
    if started.is_some() {
        let cause = "this runtime is being traced already, by GMP_TRACE or gmp::trace::record";
        return Err(io::Error::new(io::ErrorKind::ResourceBusy, cause));
    }
    // In a freeze no run begins or ends, so those under way can be entered as if they began now.
    sched.freeze(|frozen| {
        let (rows, machines) = (census::take(sched, frozen), frozen.machines());
        *started = Some(Monotonic.now());
        state.log.open();
        state.set_tracing(true);
        for row in rows {
            if let Some(machine) = row.machine.map(|id| &*machines[id]) {
                let run = || What::Run(row.who, machine.proc().map(|proc| proc as u16));
                state.log.add(Some(machine), run);
            }
        }
    });
    Ok(())
}

/// Ends the trace, if one is being recorded, and writes it.
fn finish(sched: &Sched, writer: impl Write) -> io::Result<()> {
    let state = &sched.host().inspect;
    let mut started = lock(&state.log.started);
    let Some(start) = started.take() else {
        return Ok(());
    };
    state.set_tracing(false);
    let (records, dropped, end) = state.log.close();
    drop(started);
    let mut json = json::Writer::new(BufWriter::new(writer), start)?;
    timeline::write(&mut json, sched.max_procs(), &records, end, dropped)?;
    json.finish(dropped)
}
