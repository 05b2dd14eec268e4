//! Gives memory back: shrinks stacks, and retires the contexts that a burst has left over.
//!
//! One thread serves the process. It makes a round a few seconds after goroutines have run, and
//! otherwise sleeps without a timeout. Retiring runs the user's thread-local destructors and may take
//! long, so a second thread, the reaper, does that and then exits.

use super::{Claimed, Context, Current, pool};
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

/// The pause before a round. A stack shrinks at the first round, and a context that has lain unused
/// from one round to the next retires.
const PERIOD: Duration = Duration::from_secs(3);
/// Contexts retired in one go.
const BATCH: usize = 256;
/// After retiring this many, what malloc had for them is worth handing back too.
const BURST: usize = 1000;

/// Set while the janitor owes a round.
static ROUND_DUE: AtomicBool = AtomicBool::new(false);
static JANITOR: OnceLock<Thread> = OnceLock::new();

pub(super) fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(work)
}

/// Says that goroutines have run. Each M calls it before it sleeps, and the monitor while any is busy.
pub(super) fn nudge() {
    // Pairs with the fence in `serve`: that round sees what we did, or we see that it is not due.
    fence(Ordering::SeqCst);
    // A thread that was started from a locked one would inherit its affinity and the like.
    if ROUND_DUE.load(Ordering::Relaxed)
        || (JANITOR.get().is_none() && Current::thread_is_locked())
        // Acquire pairs with the release in `serve`, which follows the janitor's registration.
        || ROUND_DUE.swap(true, Ordering::Acquire)
    {
        return;
    }
    match JANITOR.get() {
        Some(janitor) => janitor.unpark(),
        None if spawn("gmp-janitor", serve).is_ok() => {}
        None => ROUND_DUE.store(false, Ordering::Relaxed),
    }
}

fn serve() {
    let _own = crate::inspect::Own::helper();
    JANITOR.get_or_init(thread::current);
    let mut reaper: Option<JoinHandle<()>> = None;
    loop {
        while !ROUND_DUE.load(Ordering::Relaxed) {
            thread::park();
        }
        thread::sleep(PERIOD);
        ROUND_DUE.store(false, Ordering::Release);
        fence(Ordering::SeqCst);

        let review = pool::review();
        if review.has_surplus && reaper.as_ref().is_none_or(JoinHandle::is_finished) {
            // If no thread can be had, surplus contexts may be what holds the resources.
            reaper = spawn("gmp-reaper", reap).inspect_err(|_| reap()).ok();
        }
        // A reaper may have just seen the end of its work, or not have started: look again.
        if trim_stacks() | review.has_spare | review.has_surplus {
            ROUND_DUE.store(true, Ordering::Relaxed);
        }
    }
}

/// Trims every stack that has been used since it was last trimmed. A waiting goroutine thus costs one
/// system call in all, and one load in each later round. Says whether another round is needed.
fn trim_stacks() -> bool {
    let mut missed = false;
    // SAFETY: the context is not retired during this call, nor afterwards while it is claimed.
    let claim = |context: Context| unsafe {
        let wanted = &context.body().trim_wanted;
        // One in demand gets a round in which to trim itself.
        let try_claim = || {
            (!context.is_in_demand() || wanted.load(Ordering::Relaxed))
                .then(|| context.try_claim())?
        };
        let claimed = context.is_untrimmed().then(try_claim)?;
        // One that is still as we left it is stuck in a call, and its M will nudge us afterwards.
        missed |= !wanted.swap(claimed.is_none(), Ordering::Relaxed) && claimed.is_none();
        claimed
    };
    pool::sweep(claim, |mut claimed: Claimed| claimed.trim());
    missed
}

fn reap() {
    let batches = std::iter::repeat_with(|| pool::retire_surplus(BATCH));
    if batches.take_while(|&retired| retired > 0).sum::<usize>() >= BURST {
        trim_heap();
    }
}

/// glibc by itself returns only the free memory at the end of a heap.
fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

impl Current {
    /// A goroutine that hardly ever waits trims its own stack, when the janitor has asked.
    #[inline(always)]
    pub(super) fn trim_if_asked(self) {
        if self.slot().trim_wanted.load(Ordering::Relaxed) {
            self.trim();
        }
    }

    #[cold]
    fn trim(self) {
        self.slot().trim_wanted.store(false, Ordering::Relaxed);
        // SAFETY: we run in this context.
        unsafe { gmp_context::trim_running(self.context()) };
    }
}
