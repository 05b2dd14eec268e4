//! Closures as contexts, and child processes.

use std::cell::Cell;
use std::io::Read;
use std::panic::{self, AssertUnwindSafe};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{env, fmt, hint, thread};

use gmp_context::{BackendKind, Body, Claimed, Context, backend, create, leave, retire};

pub(crate) const STACK: usize = 1 << 20;

type Work = Box<dyn FnOnce() + Send>;

/// Runs a closure, then waits to be retired.
pub(crate) struct Job {
    work: Mutex<Option<Work>>,
    outcome: Mutex<Option<thread::Result<()>>>,
}

thread_local!(static THIS: Cell<Option<Context<Job>>> = const { Cell::new(None) });

impl Body for Job {
    const STACK_SETTING: &'static str = "THE_SETTING";

    fn run(this: Context<Self>) {
        THIS.set(Some(this));
        // SAFETY: it is running.
        let job = unsafe { this.body() };
        let work = job.work.lock().unwrap().take().unwrap();
        let outcome = panic::catch_unwind(AssertUnwindSafe(work));
        *job.outcome.lock().unwrap() = Some(outcome);
        pause();
    }

    fn describe(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        out.write_str("the job")
    }
}

/// The context that calls this.
pub(crate) fn this() -> Context<Job> {
    THIS.get().unwrap()
}

/// Returns from [`Task::step`].
pub(crate) fn pause() {
    // SAFETY: we run in it.
    unsafe { leave(this()) };
}

/// A context that stays valid until it is given to [`finish`].
#[derive(Clone, Copy)]
pub(crate) struct Task(pub(crate) Context<Job>);

impl Task {
    pub(crate) fn new(work: impl FnOnce() + Send + 'static) -> Self {
        Self::with_stack(STACK, work)
    }

    pub(crate) fn with_stack(size: usize, work: impl FnOnce() + Send + 'static) -> Self {
        let mut work = Some(Box::new(work) as Work);
        let mut made = Vec::new();
        create(
            size,
            1,
            || Job {
                work: work.take().into(),
                outcome: None.into(),
            },
            &mut made,
        )
        .unwrap();
        Self(made[0])
    }

    /// Makes `count` tasks in batches; each gets its number.
    pub(crate) fn many(count: usize, work: impl Fn(usize) + Clone + Send + 'static) -> Vec<Self> {
        let (mut made, mut numbers) = (Vec::new(), 0..);
        let mut job = || {
            let (work, number) = (work.clone(), numbers.next().unwrap());
            Job {
                work: Some(Box::new(move || work(number)) as Work).into(),
                outcome: None.into(),
            }
        };
        while made.len() < count {
            create(STACK, (count - made.len()).min(64), &mut job, &mut made).unwrap();
        }
        made.into_iter().map(Self).collect()
    }

    pub(crate) fn claim(self) -> Claimed<Job> {
        // SAFETY: tests use no task after finishing it.
        unsafe { self.0.claim() }
    }

    pub(crate) fn try_claim(self) -> Option<Claimed<Job>> {
        // SAFETY: as above.
        unsafe { self.0.try_claim() }
    }

    fn job(&self) -> &Job {
        // SAFETY: as above.
        unsafe { self.0.body() }
    }

    pub(crate) fn is_done(self) -> bool {
        self.job().outcome.lock().unwrap().is_some()
    }

    /// Runs it until it pauses or its closure ends.
    pub(crate) fn step(self) {
        self.claim().enter();
    }
}

/// Runs the tasks to their ends, passes on any panic, and retires them.
pub(crate) fn finish(tasks: &[Task]) {
    for &task in tasks {
        while !task.is_done() {
            task.step();
        }
        if let Some(Err(payload)) = task.job().outcome.lock().unwrap().take() {
            panic::resume_unwind(payload);
        }
    }
    // SAFETY: each has only to return.
    unsafe { retire(tasks.iter().map(|task| task.claim()).collect()) };
}

pub(crate) fn in_context(work: impl FnOnce() + Send + 'static) {
    finish(&[Task::new(work)]);
}

pub(crate) fn is_fast() -> bool {
    backend().unwrap().kind == BackendKind::Fast
}

/// A count for the fast backend, or a smaller one where each context is a thread.
pub(crate) fn scaled(fast: usize, threads: usize) -> usize {
    if is_fast() { fast } else { threads }
}

/// Calls `background` over and over on another thread for as long as `foreground` runs.
pub(crate) fn racing(mut background: impl FnMut() + Send, foreground: impl FnOnce()) {
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Relaxed) {
                background();
            }
        });
        let outcome = panic::catch_unwind(AssertUnwindSafe(foreground));
        stop.store(true, Relaxed);
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload));
    });
}

/// Writes to about `bytes` of stack, and calls `bottom` down there.
#[inline(never)]
pub(crate) fn dive(bytes: usize, bottom: &mut dyn FnMut()) {
    let mut frame = [1u8; 4096];
    hint::black_box(&mut frame);
    match bytes.checked_sub(frame.len()) {
        Some(rest) => dive(rest, bottom),
        None => bottom(),
    }
    hint::black_box(&frame);
}

/// Runs the calling test again in a process of its own, where it calls `body`. Returns how that
/// process ended, and its stderr. `GMP_TEST_RUNNER` names an emulator to start it with.
pub(crate) fn in_child(variables: &[(&str, &str)], body: impl FnOnce()) -> (ExitStatus, String) {
    if env::var_os("GMP_TEST_CHILD").is_some() {
        let no_core = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the limit is valid.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &no_core) };
        body();
        std::process::exit(0);
    }
    let runner = env::var("GMP_TEST_RUNNER").unwrap_or_default();
    let mut words = runner
        .split_whitespace()
        .map(Into::into)
        .chain([env::current_exe().unwrap()]);
    let mut child = Command::new(words.next().unwrap())
        .args(words)
        .args([
            "--exact",
            thread::current().name().unwrap(),
            "--nocapture",
            "--test-threads=2",
        ])
        .env("GMP_TEST_CHILD", "1")
        .envs(variables.iter().copied())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut pipe, (sender, receiver)) = (child.stderr.take().unwrap(), mpsc::channel());
    thread::spawn(move || {
        let mut text = String::new();
        pipe.read_to_string(&mut text).unwrap();
        sender.send(text)
    });
    let stderr = receiver
        .recv_timeout(Duration::from_secs(180))
        .unwrap_or_else(|_| {
            child.kill().unwrap();
            panic!("the child hung");
        });
    (child.wait().unwrap(), stderr)
}

/// Runs `body` in a process of its own, which must succeed.
pub(crate) fn isolated(body: impl FnOnce()) {
    const REACHED: &str = "the body ran to its end";
    let (status, stderr) = in_child(&[], || {
        body();
        eprintln!("{REACHED}");
    });
    assert!(
        status.success() && stderr.contains(REACHED),
        "{status}: {stderr}"
    );
    eprint!("{}", stderr.replace(REACHED, ""));
}
