//! Runtimes, and the default one.

mod config;

pub use config::{ConfigError, RuntimeBuilder};
pub(crate) use config::{check_stack_size, variable};

use crate::identity::Identity;
use crate::inspect::{Settings, Watch};
use crate::sched::{self, Current, Parker, Sched, next_id};
use crate::spawn::{self, Options};
use crate::{Dump, JoinHandle, Stats};
use std::panic::{Location, RefUnwindSafe, UnwindSafe, resume_unwind};
use std::sync::{Arc, OnceLock};
use std::{fmt, io, ptr, thread};

/// The main goroutine's stack, unless the default is larger: as much as a main thread has.
const MAIN_STACK_SIZE: usize = 8 << 20;

/// A scheduler with its own Ps and threads.
///
/// Dropping it stops its threads, and does not wait for one that is stuck in a call. Closures that
/// never started are dropped. Goroutines that started are abandoned: their stacks are leaked and
/// never unwound, joining one gives an error, and channels and locks hand nothing to one.
///
/// ```
/// let runtime = gmp::Runtime::builder().procs(2).build()?;
/// assert_eq!(runtime.run(gmp::max_procs), 2);
/// # Ok::<(), gmp::ConfigError>(())
/// ```
pub struct Runtime {
    pub(crate) sched: Arc<Sched>,
    monitor: Option<thread::JoinHandle<()>>,
    watch: Watch,
}

impl UnwindSafe for Runtime {}
impl RefUnwindSafe for Runtime {}

impl Runtime {
    /// A runtime's settings, all at their defaults.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    fn start(sched: Arc<Sched>, settings: Settings) -> io::Result<Self> {
        let watch = Watch::new(&sched, settings)?;
        let watched = Arc::clone(&sched);
        let monitor = thread::Builder::new()
            .name("gmp-sysmon".into())
            .spawn(move || {
                let _own = crate::inspect::Own::helper();
                watched.monitor();
            })?;
        Ok(Self {
            sched,
            monitor: Some(monitor),
            watch,
        })
    }

    /// Runs `main` as a goroutine of this runtime, returns its value and resumes its panic. It does
    /// not wait for other goroutines. Inside one of this runtime's goroutines it runs in place.
    #[track_caller]
    pub fn run<T: Send>(&self, main: impl FnOnce() -> T + Send) -> T {
        if Current::get().is_some_and(|current| ptr::eq(current.sched(), &*self.sched)) {
            return main();
        }
        let _traced = self
            .watch
            .trace_file()
            .and_then(|file| file.start(&self.sched));
        let mut identity = Identity::new(next_id(1), Some("main".into()));
        identity.stack_size = Some(MAIN_STACK_SIZE.max(self.sched.host().stack_size));
        identity.is_main = true;
        let options = Options {
            identity: Some(Arc::new(identity)),
            ..Options::at(Location::caller())
        };
        // SAFETY: a join returns early only if the runtime is dropped, and we have borrowed it.
        let run = || unsafe { spawn::spawn(&self.sched, options, main) }.join();
        sched::or_abort(run).unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Starts a goroutine on this runtime.
    #[track_caller]
    pub fn go<T: Send + 'static>(&self, f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        // SAFETY: nothing is borrowed.
        unsafe { spawn::spawn(&self.sched, Options::at(Location::caller()), f) }
    }

    /// The scheduler's gauges and counters.
    pub fn stats(&self) -> Stats {
        Stats::of(&self.sched)
    }

    /// Lists this runtime's goroutines, as [`dump`](crate::dump) does.
    pub fn dump(&self) -> Dump {
        Dump::of(&self.sched)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        sched::stop(&self.sched);
        self.monitor
            .take()
            .into_iter()
            .for_each(|monitor| drop(monitor.join()));
        // The monitor's last tick may have fired a timer.
        sched::discard_late_work(&self.sched);
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("procs", &self.sched.max_procs())
            .finish_non_exhaustive()
    }
}

/// The default runtime, which starts on first use. A start that fails is tried again next time.
pub(crate) fn try_default() -> Result<&'static Runtime, ConfigError> {
    static DEFAULT: OnceLock<Runtime> = OnceLock::new();
    static STARTING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    if let Some(runtime) = DEFAULT.get() {
        return Ok(runtime);
    }
    let _starting = crate::lock(&STARTING);
    DEFAULT.get().map_or_else(
        || {
            Runtime::builder()
                .build()
                .map(|new| DEFAULT.get_or_init(|| new))
        },
        Ok,
    )
}

#[track_caller]
fn default() -> &'static Runtime {
    match try_default() {
        Ok(runtime) => runtime,
        Err(error) => panic!("gmp cannot start: {error}"),
    }
}

/// The calling goroutine's scheduler, or the default one. It outlives the calling goroutine.
#[inline]
#[track_caller]
pub(crate) fn current<'a>() -> &'a Sched {
    match Current::get() {
        Some(current) => current.sched(),
        None => &default().sched,
    }
}

/// As [`current`], for callers that can return an error.
pub(crate) fn try_current<'a>() -> Result<&'a Sched, ConfigError> {
    Current::get().map_or_else(|| Ok(&*try_default()?.sched), |current| Ok(current.sched()))
}

/// The poller for the caller's sockets.
pub(crate) fn poller() -> io::Result<Arc<gmp_netpoll::Poller<Parker>>> {
    try_current()?.host().poller()
}

/// Runs `main` as the main goroutine of the default runtime, returns its value and resumes its
/// panic. It does not wait for other goroutines. Inside a goroutine it runs in place.
///
/// # Panics
///
/// If the default runtime cannot start, as with a malformed `GOMAXPROCS`.
#[track_caller]
pub fn run<T: Send>(main: impl FnOnce() -> T + Send) -> T {
    match Current::get() {
        Some(_) => main(),
        None => default().run(main),
    }
}

/// The number of Ps: how many goroutines compute at once.
#[track_caller]
pub fn max_procs() -> usize {
    current().max_procs()
}

/// Changes the number of Ps while goroutines run, and returns the previous number. A surplus P stops
/// when its goroutine next waits, or at the end of its time slice.
///
/// # Errors
///
/// If `procs` is not from 1 to 1024.
pub fn set_max_procs(procs: usize) -> Result<usize, ConfigError> {
    let procs = config::check_procs("set_max_procs", procs)?;
    let previous = try_current()?.set_procs(procs);
    Current::get().into_iter().for_each(Current::yield_if_asked);
    Ok(previous)
}
