//! `GMP_TRACE`.

use crate::ConfigError;
use crate::inspect::print;
use crate::sched::Sched;
use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, ptr};

const NAME: &str = "GMP_TRACE";

/// The address of the scheduler whose `run` is being traced, or zero. Runtimes share the file.
static OWNER: AtomicUsize = AtomicUsize::new(0);

/// Where the trace of a `run` goes.
pub(crate) struct TraceFile {
    path: PathBuf,
    file: File,
}

/// Writes the trace when it is dropped, so also when the main goroutine panics.
pub(crate) struct TracedRun<'a>(&'a TraceFile, &'a Sched);

impl TraceFile {
    /// Opens the file, so that a bad path is known before the program has done its work.
    pub(crate) fn from_env() -> Result<Option<Self>, ConfigError> {
        let Some(path) = env::var_os(NAME) else {
            return Ok(None);
        };
        let path = path
            .to_str()
            .map_or_else(|| PathBuf::from(&path), |text| text.trim().into());
        if path.as_os_str().is_empty() {
            return Ok(None);
        }
        // Another runtime may have written it, and this one may never `run`.
        match File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
        {
            Ok(file) => Ok(Some(Self { path, file })),
            Err(error) => Err(ConfigError::setting(
                NAME,
                path,
                format_args!("it cannot be written: {error}"),
            )),
        }
    }

    /// Starts a trace, unless another `run` has the file or the runtime is being traced already.
    pub(crate) fn start<'a>(&'a self, sched: &'a Sched) -> Option<TracedRun<'a>> {
        let address = ptr::from_ref(sched).addr();
        // Acquire pairs with the release of the last owner, after its last write.
        OWNER
            .compare_exchange(0, address, Ordering::Acquire, Ordering::Relaxed)
            .ok()?;
        let started = super::start(sched).inspect_err(|_| OWNER.store(0, Ordering::Release));
        started.ok().map(|()| TracedRun(self, sched))
    }

    /// Writes the trace of `sched`, if it is the one that has the file.
    pub(crate) fn finish(&self, sched: &Sched) {
        if OWNER.load(Ordering::Relaxed) != ptr::from_ref(sched).addr() {
            return;
        }
        let emptied = self.empty();
        if let Err(error) = super::finish(sched, &self.file).and(emptied) {
            print(format!(
                "gmp: {NAME} is {:?}: it cannot be written: {error}",
                self.path
            ));
        }
        OWNER.store(0, Ordering::Release);
    }

    fn empty(&self) -> io::Result<()> {
        if self.file.metadata()?.is_file() {
            self.file.set_len(0)?;
            (&self.file).rewind()?;
        }
        Ok(())
    }
}

impl Drop for TracedRun<'_> {
    fn drop(&mut self) {
        self.0.finish(self.1);
    }
}
