//! The trait that both backends implement, and the choice between them.

use std::any::Any;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::{env, fmt};

use gmp_stack::{Request, Stack};

use crate::header::{Blueprint, Raw};
use crate::{OsTid, fast, overflow};

/// How a body is resumed and suspended.
///
/// # Safety
/// Every method takes contexts that this backend built, and whose latch the caller holds.
pub(crate) trait Backend {
    /// The stacks that `count` contexts need.
    fn request(blueprint: &Blueprint, count: usize) -> Request;

    /// Chooses where in `stack` the header goes.
    fn place(blueprint: &Blueprint, stack: &Stack) -> Raw;

    /// Makes contexts whose headers are written ready to run. Returns how many of them, from the
    /// first, succeeded, and the error that stopped the rest.
    unsafe fn build(blueprint: &Blueprint, contexts: &[Raw]) -> (usize, io::Result<()>);

    /// Runs `context` and its successors until one leaves. Releases the latch of each that stops,
    /// unless its body returned.
    unsafe fn enter(context: Raw);

    /// From inside `from`: passes on to `to`, or else to the caller of `enter`.
    unsafe fn suspend(from: Raw, to: Option<Raw>);

    /// Runs the visit on top of a started context's frames. Keeps the latch.
    unsafe fn visit(context: Raw, visit: &mut Visit<'_>);

    unsafe fn trim(context: Raw);

    unsafe fn thread_id(context: Raw) -> Option<OsTid>;

    unsafe fn adopt_thread(context: Raw, adopt: bool);

    /// Runs the TLS destructors of contexts that finished or never started, and undoes `build`.
    unsafe fn demolish(contexts: &[Raw]);
}

/// Evaluates `$call` with `$B` as the backend of that kind.
macro_rules! dispatch {
    ($kind:expr, $B:ident => $call:expr) => {
        match $kind {
            $crate::BackendKind::Fast => {
                type $B = $crate::fast::Fast;
                $call
            }
            $crate::BackendKind::Threads => {
                type $B = $crate::threads::Threads;
                $call
            }
        }
    };
}
pub(crate) use dispatch;

/// A closure on its way to another context's stack, and its panic on the way back.
pub(crate) struct Visit<'a> {
    closure: &'a mut (dyn FnMut() + Send),
    panic: Option<Box<dyn Any + Send>>,
}

impl<'a> Visit<'a> {
    pub(crate) fn new(closure: &'a mut (dyn FnMut() + Send)) -> Self {
        Self {
            closure,
            panic: None,
        }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn run(&mut self) {
        self.panic =
            gmp_stack::keeping_errno(|| panic::catch_unwind(AssertUnwindSafe(&mut self.closure)))
                .err();
    }

    pub(crate) fn finish(self) {
        if let Some(payload) = self.panic {
            panic::resume_unwind(payload);
        }
    }
}

/// The two implementations of a context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BackendKind {
    /// A stack and a glibc thread control block, switched in user space.
    Fast,
    /// One OS thread for each context: slow, and right everywhere.
    Threads,
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fast => "fast",
            Self::Threads => "threads",
        })
    }
}

/// Which backend this process uses, and why.
#[derive(Clone, Debug)]
pub struct Choice {
    /// The backend.
    pub kind: BackendKind,
    /// The reason, for people to read.
    pub why: String,
}

/// Chooses the backend on the first call: the fast one if its self-test passes, unless
/// `GMP_BACKEND=threads`. A failed self-test prints one line on stderr.
///
/// # Errors
/// If `GMP_BACKEND` is anything but `threads` or empty.
pub fn backend() -> io::Result<&'static Choice> {
    static CHOICE: OnceLock<Result<Choice, String>> = OnceLock::new();
    CHOICE
        .get_or_init(|| choose(&env::var_os("GMP_BACKEND").unwrap_or_default()))
        .as_ref()
        .map_err(|message| io::Error::new(io::ErrorKind::InvalidInput, message.clone()))
}

fn choose(setting: &OsStr) -> Result<Choice, String> {
    let threads = |why| Choice {
        kind: BackendKind::Threads,
        why,
    };
    let choice = match setting.to_str().map(str::trim) {
        Some("threads") => threads("GMP_BACKEND=threads".into()),
        Some("") => match fast::UNAVAILABLE.map_or_else(fast::self_test, |why| Err(why.into())) {
            Ok(()) => Choice {
                kind: BackendKind::Fast,
                why: "the self-test passed".into(),
            },
            Err(why) if fast::UNAVAILABLE.is_some() => threads(why),
            Err(why) => {
                let why = format!("the self-test failed: {why}");
                let _ = writeln!(
                    io::stderr(),
                    "gmp: using one thread per goroutine, which is slow, because {why}"
                );
                threads(why)
            }
        },
        _ => {
            return Err(format!(
                "GMP_BACKEND={setting:?} is not valid: set it to \"threads\" or leave it unset"
            ));
        }
    };
    overflow::install_handler();
    Ok(choice)
}
