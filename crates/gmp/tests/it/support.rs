//! What the tests share.
#![allow(dead_code)]

#[cfg(target_os = "linux")]
pub(crate) mod linux;

use std::io::Read;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};
use wait_timeout::ChildExt;

/// Only a hang takes this long.
pub(crate) const HANG: Duration = Duration::from_secs(120);

pub(crate) fn runtime(procs: usize) -> gmp::Runtime {
    gmp::Runtime::builder().procs(procs).build().unwrap()
}

/// Runs `main` on a runtime of its own.
pub(crate) fn run_on<T: Send>(procs: usize, main: impl FnOnce() -> T + Send) -> T {
    runtime(procs).run(main)
}

/// Runs `test` on a thread of its own, and fails if it hangs.
pub(crate) fn limited(test: impl FnOnce() + Send + 'static) {
    let (report, outcome) = std::sync::mpsc::channel();
    thread::spawn(move || {
        report.send(std::panic::catch_unwind(std::panic::AssertUnwindSafe(test)))
    });
    let outcome = outcome.recv_timeout(HANG).expect("the test hangs");
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Runs `main` on a runtime of its own, and fails if it hangs.
pub(crate) fn limited_on(procs: usize, main: impl FnOnce() + Send + 'static) {
    limited(move || run_on(procs, main));
}

/// One P and one M, so that no hand-off or pause can hide a goroutine that holds on to them.
pub(crate) fn single_thread() -> gmp::Runtime {
    let builder = gmp::Runtime::builder().procs(1).max_threads(1);
    builder.build().unwrap()
}

pub(crate) fn is_fast() -> bool {
    gmp_context::backend().unwrap().kind == gmp::Backend::Fast
}

/// The first count on the fast backend, and the second on the portable one.
pub(crate) fn scaled(fast: usize, portable: usize) -> usize {
    if is_fast() { fast } else { portable }
}

/// Polls `condition`, from a goroutine or a thread, until it holds.
#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < HANG, "the condition never came to hold");
        gmp::sleep(Duration::from_millis(1));
    }
}

pub(crate) fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A shared switch that the scheduler knows nothing about.
#[derive(Clone, Default)]
pub(crate) struct Flag(Arc<AtomicBool>);

impl Flag {
    pub(crate) fn set(&self) {
        self.0.store(true, Ordering::Release);
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    /// Computes until it is set, with no entry into the runtime.
    pub(crate) fn spin(&self) {
        while !self.is_set() {
            std::hint::spin_loop();
        }
    }

    /// Blocks the thread until it is set, without declaring that.
    pub(crate) fn block(&self) {
        while !self.is_set() {
            thread::sleep(millis(5));
        }
    }
}

/// A shared count.
#[derive(Clone, Debug, Default)]
pub(crate) struct Count(Arc<AtomicUsize>);

impl Count {
    /// Adds one, and returns the count before.
    pub(crate) fn bump(&self) -> usize {
        self.0.fetch_add(1, Ordering::AcqRel)
    }

    pub(crate) fn get(&self) -> usize {
        self.0.load(Ordering::Acquire)
    }

    /// A value that adds one when it is dropped.
    pub(crate) fn on_drop(&self) -> OnDrop {
        let count = self.clone();
        OnDrop::new(move || _ = count.bump())
    }
}

/// Calls its closure when it is dropped.
pub(crate) struct OnDrop(Option<Box<dyn FnOnce() + Send>>);

impl OnDrop {
    pub(crate) fn new(f: impl FnOnce() + Send + 'static) -> Self {
        Self(Some(Box::new(f)))
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

/// The text of the panic or error that `outcome` must be.
#[track_caller]
pub(crate) fn failure<T>(outcome: thread::Result<T>) -> String {
    let payload = outcome.err().expect("it should have failed");
    let literal = payload.downcast_ref::<&str>().map(|text| text.to_string());
    literal.unwrap_or_else(|| *payload.downcast().unwrap())
}

/// Keeps the only M of `runtime` from starting anything until the flag is set.
pub(crate) fn jam(runtime: &gmp::Runtime) -> Flag {
    let (started, release) = (Flag::default(), Flag::default());
    let flags = (started.clone(), release.clone());
    runtime.go(move || {
        flags.0.set();
        flags.1.block();
    });
    eventually(|| started.is_set());
    release
}

/// How a child process ended.
#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// Runs the calling test again in a process of its own, which runs `body` and exits. In the parent
/// it returns how that ended. `configure` can set variables; one test may call this several times,
/// but the child runs only the first `body` that it reaches.
pub(crate) fn child(configure: impl FnOnce(&mut Command), body: impl FnOnce()) -> Ended {
    const MARK: &str = "GMP_TEST_CHILD";
    const RAN: &str = "the child has started";
    if env::var_os(MARK).is_some() {
        println!("{RAN}");
        body();
        std::process::exit(0);
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([
        thread::current().name().unwrap(),
        "--exact",
        "--nocapture",
        "--include-ignored",
    ]);
    command
        .env(MARK, "1")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    configure(&mut command);
    let mut process = command.spawn().unwrap();
    let (stdout, stderr) = (
        drain(process.stdout.take().unwrap()),
        drain(process.stderr.take().unwrap()),
    );
    let status = process.wait_timeout(HANG).unwrap();
    if status.is_none() {
        process.kill().unwrap();
    }
    let ended = Ended {
        status: process.wait().unwrap(),
        stdout: stdout.join().unwrap(),
        stderr: stderr.join().unwrap(),
    };
    assert!(status.is_some(), "the child hung: {ended:#?}");
    assert!(
        ended.stdout.contains(RAN),
        "the child did not reach its body: {ended:#?}"
    );
    ended
}

/// As [`child`], for a body that must succeed.
#[track_caller]
pub(crate) fn isolated(body: impl FnOnce()) -> Ended {
    isolated_with(|_| (), body)
}

/// As [`isolated`], with a say in how the process starts.
#[track_caller]
pub(crate) fn isolated_with(configure: impl FnOnce(&mut Command), body: impl FnOnce()) -> Ended {
    let ended = child(configure, body);
    assert!(
        ended.status.success(),
        "{}\n{}\n{}",
        ended.status,
        ended.stdout,
        ended.stderr
    );
    ended
}

fn drain(mut pipe: impl Read + Send + 'static) -> thread::JoinHandle<String> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        pipe.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    })
}

/// Runs `body` with standard error in a pipe, and gives it a function that reads on to some text.
pub(crate) fn listening(body: impl FnOnce(&mut dyn FnMut(&str))) {
    use std::io::Write;
    use std::os::fd::{AsFd, AsRawFd};
    let (mut reader, writer) = std::io::pipe().unwrap();
    let stderr = std::io::stderr().as_fd().try_clone_to_owned().unwrap();
    // SAFETY: both descriptors are open.
    let redirect = |to: i32| assert_eq!(unsafe { libc::dup2(to, 2) }, 2);
    redirect(writer.as_raw_fd());
    let mut heard = Vec::new();
    body(&mut |text| {
        let from = heard.len();
        while !heard[from..].ends_with(text.as_bytes()) {
            let mut byte = [0];
            reader.read_exact(&mut byte).unwrap();
            heard.push(byte[0]);
        }
    });
    redirect(stderr.as_raw_fd());
    drop(writer);
    reader.read_to_end(&mut heard).unwrap();
    std::io::stderr().write_all(&heard).unwrap();
}
