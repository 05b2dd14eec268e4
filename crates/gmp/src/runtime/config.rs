//! A runtime's settings, and what can be wrong with them.

use super::Runtime;
use crate::sched::{Goroutines, Sched};
use gmp_proc::{Limits, MAX_PROCS};
use std::{env, error, fmt, io, thread};

const DEFAULT_MAX_THREADS: usize = 10_000;
const DEFAULT_STACK_SIZE: usize = 1 << 20;

/// A setting is malformed or out of range, or the system refused what a runtime needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    message: String,
    kind: io::ErrorKind,
}

impl ConfigError {
    pub(crate) fn setting(name: &str, value: impl fmt::Debug, expected: impl fmt::Display) -> Self {
        Self {
            message: format!("{name} is {value:?}: {expected}"),
            kind: io::ErrorKind::InvalidInput,
        }
    }

    fn system(doing: &str, error: &io::Error) -> Self {
        Self {
            message: format!("cannot {doing}: {error}"),
            kind: error.kind(),
        }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl error::Error for ConfigError {}

impl From<ConfigError> for io::Error {
    fn from(error: ConfigError) -> Self {
        Self::new(error.kind, error)
    }
}

/// The settings for a [`Runtime`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RuntimeBuilder {
    procs: Option<usize>,
    max_threads: Option<usize>,
    stack_size: Option<usize>,
}

impl RuntimeBuilder {
    /// The number of Ps, from 1 to 1024. The default is `GOMAXPROCS`, or else the number of CPUs
    /// that the process's affinity and cgroup quota allow.
    pub fn procs(mut self, procs: usize) -> Self {
        self.procs = Some(procs);
        self
    }

    /// The most worker threads, blocked and preempted ones included. Beyond it, work waits. The
    /// default is 10,000.
    pub fn max_threads(mut self, max_threads: usize) -> Self {
        self.max_threads = Some(max_threads);
        self
    }

    /// The limit on each goroutine's stack, in bytes. Only the pages in use take memory. The
    /// default is 1 MiB.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.stack_size = Some(bytes);
        self
    }

    /// Starts the runtime.
    ///
    /// # Errors
    ///
    /// If a setting or an environment variable is bad, or the system refuses a thread or descriptor.
    pub fn build(self) -> Result<Runtime, ConfigError> {
        let procs = self
            .procs
            .map_or_else(default_procs, |procs| check_procs("procs", procs))?;
        let max_threads = self.max_threads.unwrap_or(DEFAULT_MAX_THREADS);
        if max_threads == 0 {
            return Err(ConfigError::setting(
                "max_threads",
                0,
                "it must be at least 1",
            ));
        }
        let stack_size = check_stack_size(self.stack_size.unwrap_or(DEFAULT_STACK_SIZE))?;
        // First, because it is slow once the process has other threads.
        gmp_bias::enable();
        gmp_context::backend().map_err(|error| ConfigError::system("choose a backend", &error))?;
        let settings = crate::inspect::Settings::from_env()?;
        let host = Goroutines::new(stack_size)
            .map_err(|error| ConfigError::system("make the poller", &error))?;
        Runtime::start(Sched::new(host, Limits { procs, max_threads }), settings)
            .map_err(|error| ConfigError::system("start the sysmon and inspector threads", &error))
    }
}

pub(crate) fn check_stack_size(bytes: usize) -> Result<usize, ConfigError> {
    let checked = gmp_stack::check_size(bytes).map(|()| bytes);
    checked.map_err(|error| ConfigError::setting("stack_size", bytes, error))
}

fn bad_procs(setting: &str, value: impl fmt::Debug) -> ConfigError {
    ConfigError::setting(
        setting,
        value,
        format_args!("it must be a whole number from 1 to {MAX_PROCS}"),
    )
}

pub(super) fn check_procs(setting: &str, procs: usize) -> Result<usize, ConfigError> {
    (1..=MAX_PROCS)
        .contains(&procs)
        .then_some(procs)
        .ok_or_else(|| bad_procs(setting, procs))
}

/// The value of an environment variable without the space around it, unless that is empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    Some(env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

fn default_procs() -> Result<usize, ConfigError> {
    const NAME: &str = "GOMAXPROCS";
    let Some(text) = variable(NAME) else {
        return Ok(thread::available_parallelism().map_or(1, |cpus| cpus.get().min(MAX_PROCS)));
    };
    let procs = text
        .parse()
        .ok()
        .and_then(|procs| check_procs(NAME, procs).ok());
    procs.ok_or_else(|| bad_procs(NAME, text))
}
