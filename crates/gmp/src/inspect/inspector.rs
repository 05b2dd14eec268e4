//! The thread that writes reports, so that no monitor ever waits for standard error.
//!
//! There is one for the process while any runtime lives. It sleeps with no timeout unless a setting
//! asks for one. Whatever may have made a deadlock provable pokes it: a runtime going quiet, a plain
//! thread starting to wait, a thread exiting. It then lets things settle and ignores further pokes,
//! so a busy program pays for few.

use super::deadlock::{self, Verdict};
use super::{Dump, Own, Settings, clock, os};
use crate::sched::Sched;
use crate::trace::TraceFile;
use crate::{Stats, lock};
use signal_hook::consts::SIGQUIT;
use signal_hook::{SigId, flag, low_level};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{process, thread};

const SETTLE: Duration = Duration::from_millis(20);
/// As Go's.
const DEADLOCK_STATUS: i32 = 2;

static INSPECTOR: Mutex<Option<(Arc<Shared>, thread::JoinHandle<()>)>> = Mutex::new(None);
/// Whether the inspector needs a poke to look again.
static LISTENING: AtomicBool = AtomicBool::new(false);

/// Says that a deadlock or a stall may have begun. It does not wait for the inspector.
pub(super) fn poke() {
    // Pairs with the fence in `look_for_deadlock`: it sees our change, or we see that it listens.
    fence(Ordering::SeqCst);
    if LISTENING.load(Ordering::Relaxed)
        && LISTENING.swap(false, Ordering::Relaxed)
        && let Some((shared, _)) = &*lock(&INSPECTOR)
    {
        shared.ring();
    }
}

struct Shared {
    bell: UnixStream,
    ear: UnixStream,
    /// The inspector exits when this is empty.
    runtimes: Mutex<Vec<Arc<Watched>>>,
}

impl Shared {
    fn new() -> io::Result<Arc<Self>> {
        let (bell, ear) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        ear.set_nonblocking(true)?;
        let runtimes = Mutex::default();
        Ok(Arc::new(Self {
            bell,
            ear,
            runtimes,
        }))
    }

    /// If the socket is full, it has been rung already.
    fn ring(&self) {
        _ = (&self.bell).write(&[0]);
    }

    fn runtimes(&self) -> Vec<Arc<Watched>> {
        lock(&self.runtimes).clone()
    }
}

struct Watched {
    sched: Arc<Sched>,
    settings: Settings,
    started: Instant,
    got_sigquit: Arc<AtomicBool>,
    /// When the last line of `GMP_SCHEDTRACE` was due, since the start.
    last_line: Mutex<Duration>,
    /// The start of the last stall that was reported.
    last_stall: Mutex<Option<u32>>,
}

impl Watched {
    /// Writes what is due, and returns the time until more may be.
    fn report(&self) -> Option<Duration> {
        if self.got_sigquit.swap(false, Ordering::Relaxed) {
            os::print(format!("gmp: SIGQUIT\n{}\n", Dump::of(&self.sched)));
        }
        [self.report_stall(), self.report_state()]
            .into_iter()
            .flatten()
            .min()
    }

    fn report_state(&self) -> Option<Duration> {
        let (period, mut last) = (self.settings.schedtrace?, lock(&self.last_line));
        let now = self.started.elapsed();
        if now - *last >= period {
            os::print(format!(
                "gmp {}ms: {}",
                now.as_millis(),
                Stats::of(&self.sched)
            ));
            // Lines keep their beat, and those that were missed are not made up for.
            *last = (*last + period).max(now - period / 2);
        }
        Some(period.saturating_sub(self.started.elapsed() - *last))
    }

    fn report_stall(&self) -> Option<Duration> {
        let (limit, mut last) = (self.settings.stall?, lock(&self.last_stall));
        let since = self.sched.host().inspect.clock.still_since();
        let since = since.filter(|_| since != *last)?;
        // Two stamps can be up to one unit further apart than their times.
        let stalled = clock::between(since, clock::read()).saturating_sub(clock::UNIT);
        if stalled < limit {
            return Some(limit - stalled);
        }
        *last = Some(since);
        let dump = Dump::of(&self.sched);
        if !dump.goroutines().is_empty() {
            os::print(format!(
                "gmp: stall: no goroutine has run for {limit:?}\n{dump}\n"
            ));
        }
        None
    }
}

/// Keeps the inspector's eye on a runtime.
pub(crate) struct Watch {
    watched: Arc<Watched>,
    signal_actions: Vec<SigId>,
}

impl Watch {
    pub(crate) fn new(sched: &Arc<Sched>, settings: Settings) -> io::Result<Self> {
        let state = &sched.host().inspect;
        state
            .reports_stalls
            .store(settings.stall.is_some(), Ordering::Relaxed);
        let watched = Arc::new(Watched {
            sched: Arc::clone(sched),
            settings,
            started: Instant::now(),
            got_sigquit: Arc::default(),
            last_line: Mutex::default(),
            last_stall: Mutex::default(),
        });
        let shared = enlist(&watched)?;
        let mut watch = Self {
            watched,
            signal_actions: Vec::new(),
        };
        if watch.watched.settings.dump_on_sigquit {
            // Actions run in this order, so the flag is up before the inspector wakes.
            let raise = flag::register(SIGQUIT, Arc::clone(&watch.watched.got_sigquit))?;
            watch.signal_actions.push(raise);
            let ring = low_level::pipe::register(SIGQUIT, shared.bell.try_clone()?)?;
            watch.signal_actions.push(ring);
        }
        Ok(watch)
    }

    pub(crate) fn trace_file(&self) -> Option<&TraceFile> {
        self.watched.settings.trace.as_ref()
    }
}

fn enlist(watched: &Arc<Watched>) -> io::Result<Arc<Shared>> {
    let mut inspector = lock(&INSPECTOR);
    if let Some((shared, _)) = &*inspector {
        lock(&shared.runtimes).push(Arc::clone(watched));
        shared.ring();
        return Ok(Arc::clone(shared));
    }
    let shared = Shared::new()?;
    lock(&shared.runtimes).push(Arc::clone(watched));
    let own = Arc::clone(&shared);
    let builder = thread::Builder::new().name("gmp-inspect".into());
    *inspector = Some((Arc::clone(&shared), builder.spawn(move || inspect(&own))?));
    Ok(shared)
}

impl Drop for Watch {
    fn drop(&mut self) {
        for action in self.signal_actions.drain(..) {
            low_level::unregister(action);
        }
        let last = lock(&INSPECTOR).take_if(|(shared, _)| {
            let mut runtimes = lock(&shared.runtimes);
            runtimes.retain(|other| !Arc::ptr_eq(other, &self.watched));
            runtimes.is_empty()
        });
        match last {
            Some((shared, thread)) => {
                shared.ring();
                _ = thread.join();
            }
            None => poke(),
        }
    }
}

/// What the inspector waits for before it next looks for a deadlock, besides a poke.
struct Vigil {
    look_at: Option<Instant>,
    /// Doubles for as long as the threads do not settle.
    patience: Duration,
    strangers_exit: Option<OwnedFd>,
}

impl Vigil {
    fn look_for_deadlock(&mut self, shared: &Shared) {
        LISTENING.store(true, Ordering::Relaxed);
        // Pairs with the fence in `poke`.
        fence(Ordering::SeqCst);
        (self.look_at, self.strangers_exit) = (None, None);
        let patience = std::mem::replace(&mut self.patience, SETTLE);
        let sched = |watched: &Arc<Watched>| Arc::clone(&watched.sched);
        match deadlock::check(|| shared.runtimes().iter().map(sched).collect()) {
            Verdict::Alive => return,
            Verdict::Stranger(id) => match os::watch_exit(id) {
                Err(error) if os::thread_is_gone(&error) => {}
                exit => return self.strangers_exit = exit.ok(),
            },
            Verdict::Unsettled => {}
            Verdict::Proven(report) => {
                os::print(report);
                for watched in shared.runtimes() {
                    watched
                        .settings
                        .trace
                        .iter()
                        .for_each(|file| file.finish(&watched.sched));
                }
                process::exit(DEADLOCK_STATUS);
            }
        }
        self.look_at = Some(Instant::now() + patience);
        self.patience = 2 * patience;
    }
}

fn inspect(shared: &Shared) {
    let _own = Own::helper();
    let mut vigil = Vigil {
        look_at: Some(Instant::now()),
        patience: SETTLE,
        strangers_exit: None,
    };
    while !lock(&shared.runtimes).is_empty() {
        if vigil.look_at.is_some_and(|at| at <= Instant::now()) {
            vigil.look_for_deadlock(shared);
        }
        let next_report = shared.runtimes().iter().filter_map(|it| it.report()).min();
        let next_look = vigil
            .look_at
            .map(|at| at.saturating_duration_since(Instant::now()));
        let exit = vigil.strangers_exit.as_ref().map(AsFd::as_fd);
        let timeout = next_report.into_iter().chain(next_look).min();
        if os::poll([Some(shared.ear.as_fd()), exit], timeout).contains(&true) {
            _ = (&shared.ear).read(&mut [0; 256]);
            vigil.strangers_exit = None;
            let soon = Instant::now() + SETTLE;
            vigil.look_at = Some(vigil.look_at.map_or(soon, |at| at.min(soon)));
        }
    }
}
