//! A child process that has a time limit and cannot be left running.

use std::fs::{self, File};
use std::process::{self, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use wait_timeout::ChildExt;
use xshell::{Cmd, Shell, TempDir};

/// A running process, which is killed when this is dropped.
pub(crate) struct Child {
    process: process::Child,
    deadline: Instant,
    /// Holds its output, because a pipe that nobody drains would stall it.
    logs: TempDir,
}

impl Child {
    /// Starts `command`. Its standard input stays open until [`finish`](Self::finish).
    pub(crate) fn start(sh: &Shell, command: Cmd<'_>, limit: Duration) -> Result<Child> {
        let logs = sh.create_temp_dir()?;
        let name = command.to_string();
        let process = Command::from(command)
            .stdin(Stdio::piped())
            .stdout(File::create(logs.path().join("stdout"))?)
            .stderr(File::create(logs.path().join("stderr"))?)
            .spawn()
            .with_context(|| format!("cannot start `{name}`"))?;
        Ok(Child {
            process,
            deadline: Instant::now() + limit,
            logs,
        })
    }

    /// Tries `ready` until it gives a value, for as long as the process runs.
    pub(crate) fn until<T>(&mut self, ready: impl Fn(&Child) -> Option<T>) -> Result<T> {
        loop {
            if let Some(value) = ready(self) {
                return Ok(value);
            }
            if let Some(status) = self.process.try_wait()? {
                bail!("it ended before it was ready ({status})");
            }
            if Instant::now() > self.deadline {
                bail!("it was not ready within its time limit");
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Ends its input and waits for its exit. Gives `None` if the time limit comes first.
    pub(crate) fn finish(&mut self) -> Result<Option<ExitStatus>> {
        drop(self.process.stdin.take());
        let left = self.deadline.saturating_duration_since(Instant::now());
        Ok(self.process.wait_timeout(left)?)
    }

    /// What it has written to standard output so far.
    pub(crate) fn stdout(&self) -> String {
        self.log("stdout")
    }

    /// What it has written to standard error so far.
    pub(crate) fn stderr(&self) -> String {
        self.log("stderr")
    }

    fn log(&self, name: &str) -> String {
        let bytes = fs::read(self.logs.path().join(name)).expect("`start` made the file");
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Neither call does anything to a process that has been waited for.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
