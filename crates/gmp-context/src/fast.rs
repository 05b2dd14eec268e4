//! The fast backend: a stack, and a glibc thread control block (TCB) that goes wherever it does.
//!
//! The compiler may keep TLS addresses across any call. That is harmless here because each frame
//! sees only one thread pointer (TP): [`arch::jump`] changes stack and TP in one piece of assembly,
//! and returns only when both have been changed back.
//!
//! A context jumps straight to the next. Going by way of the thread's own stack, as a resume and a
//! suspend would, leaves the CPU's return predictor out of step twice in each switch.

mod getattr;
mod glibc;
mod self_test;
mod setxid;
pub(crate) mod thread_tls;
mod tids;

#[cfg_attr(target_arch = "x86_64", path = "fast/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "fast/aarch64.rs")]
mod arch;

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use gmp_stack::{Latch, Request, Stack, page_size};

use self::glibc::{Glibc, Tp};
pub(crate) use self::self_test::self_test;
use crate::OsTid;
use crate::backend::{Backend, Visit};
use crate::header::{Blueprint, CACHE_LINE, Life, Raw};
use crate::pthread::{self, Pthread, StackSpec};
use crate::threads::os_tid;

pub(crate) const UNAVAILABLE: Option<&str> = None;

/// The least room for frames in the pages that a new context has in memory.
const FIRST_FRAMES: usize = 2560;
/// A smaller limit would leave an unoptimised scheduler no room, and saves no memory.
const LEAST_STACK: usize = 32 << 10;
/// How much a prefetch loads of the innermost frames.
const FRAME_LINES: usize = 5;
/// What both ABIs ask of a stack pointer.
const STACK_ALIGNMENT: usize = 16;
/// How many contexts run their destructors at once. It overlaps the threads' start-up.
const UNDERTAKERS: usize = 16;
/// The least stack for thread-local destructors: what a `std` thread has.
const DESTRUCTOR_STACK: usize = 2 << 20;

type Start = unsafe extern "C" fn(*const Latch, Raw) -> !;

/// The caller of `enter` or `visit`, to which a context goes back. A running context's `link` points
/// to it.
struct Host {
    sp: Cell<usize>,
    tp: Tp,
    visit: *mut Visit<'static>,
}

/// Where a context keeps its made-up thread id, just above its frames.
fn made_up_tid(context: Raw) -> *mut OsTid {
    context.cold_ptr().cast::<OsTid>().wrapping_sub(1)
}

#[inline(always)]
fn tp(context: Raw) -> Tp {
    Tp(context
        .0
        .as_ptr()
        .cast::<u8>()
        .wrapping_add(context.core().tp_offset.get() as usize))
}

/// The sizes at the top of a stack.
struct Plan {
    /// The bytes that are in memory from the start.
    resident: usize,
    /// At how many offsets, a cache line apart, a context may sit. Contexts at one offset would
    /// compete for the same few cache sets.
    offsets: usize,
}

impl Plan {
    fn new(blueprint: &Blueprint) -> Self {
        let fixed = Glibc::get().footprint() + blueprint.footprint() + STACK_ALIGNMENT;
        let resident = (fixed + FIRST_FRAMES).next_multiple_of(page_size());
        Self {
            resident,
            offsets: (resident - fixed - FIRST_FRAMES).min(4096) / CACHE_LINE + 1,
        }
    }

    /// The address below which the TCB and the TLS of the context on `stack` go.
    fn ceiling(&self, stack: &Stack) -> usize {
        let top = stack.range().end;
        // Fibonacci hashing spreads any stride evenly.
        let hash = (top >> 12).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        top - ((hash * self.offsets) >> 32) * CACHE_LINE
    }
}

/// Suspends the caller as a host and resumes `context`. Returns the latch that the host is to
/// release, if any.
///
/// # Safety
/// The caller holds the latch of the context, whose guard is armed.
#[inline(always)]
unsafe fn host(context: Raw, visit: *mut Visit<'static>) -> *const Latch {
    let host = Host {
        sp: Cell::new(0),
        tp: arch::thread_pointer(),
        visit,
    };
    context.core().link.set(ptr::from_ref(&host).cast());
    // SAFETY: by the contract, and this frame stays until a context jumps back to it.
    unsafe {
        arch::jump(
            host.sp.as_ptr(),
            context.core().sp.load(Relaxed),
            tp(context),
            ptr::null(),
        )
    }
}

#[inline(always)]
fn host_of<'a>(context: Raw) -> &'a Host {
    // SAFETY: whoever resumes a context sets this, and the host is suspended while the context runs.
    unsafe { &*context.core().link.get().cast() }
}

/// From inside `context`: goes back to the host, which releases `latch` unless it is null.
#[inline(always)]
unsafe fn back_to_host(context: Raw, latch: *const Latch) -> *const Latch {
    let host = host_of(context);
    // SAFETY: the host is suspended, on this thread.
    unsafe { arch::jump(context.core().sp.as_ptr(), host.sp.get(), host.tp, latch) }
}

/// The first step after a jump. The thread is now off the previous context's stack and TLS, so that
/// one may be claimed. Says whether there was one.
#[inline(always)]
unsafe fn land(previous: *const Latch) -> bool {
    if !previous.is_null() {
        // SAFETY: the latch was handed over with the jump.
        unsafe { Latch::release(previous) };
    }
    !previous.is_null()
}

/// Serves visits until the context is resumed in earnest.
#[cold]
#[inline(never)]
unsafe fn serve_visits(context: Raw) {
    // SAFETY: the visitor lends its visit, and keeps the latch.
    unsafe {
        while let Some(visit) = host_of(context).visit.as_mut() {
            visit.run();
            land(back_to_host(context, ptr::null()));
        }
    }
}

/// A context's first Rust code, reached by the first jump to it.
unsafe extern "C" fn start(previous: *const Latch, context: Raw) -> ! {
    // SAFETY: this is the context's own stack and TLS, and those are its methods.
    unsafe {
        land(previous);
        glibc::enter_first_time();
        (context.cold().methods.run)(context);
        back_to_host(context, ptr::null());
    }
    unreachable!("a finished context keeps its latch");
}

/// See [`Context::prefetch`](crate::Context::prefetch). It reads only from `model`.
#[inline]
pub(crate) fn prefetch(context: Raw, model: Raw, locals: &[*const u8]) {
    let shift = context.0.addr().get().wrapping_sub(model.0.addr().get());
    let lines = |first: usize, count: usize| {
        let first = ptr::without_provenance::<u8>(first.wrapping_add(shift));
        (0..count).for_each(|line| arch::prefetch(first.wrapping_add(line * CACHE_LINE)));
    };
    lines(model.0.addr().get(), 2);
    lines(model.core().sp.load(Relaxed), FRAME_LINES);
    locals.iter().for_each(|local| lines(local.addr(), 1));
}

/// The whole life of a thread that lends itself to a finished context. As it exits, glibc runs the
/// thread-local and key destructors, and frees malloc's cache, of whichever TCB the TP names.
extern "C" fn undertaker(tp: *mut c_void) -> *mut c_void {
    // SAFETY: no other thread uses that TCB, and it outlives this thread.
    unsafe { Glibc::get().exit_as(Tp(tp.cast())) };
    ptr::null_mut()
}

/// Runs the destructors of as many of the contexts as can get a thread, and says how many that was.
unsafe fn run_destructors(contexts: &[Raw]) -> usize {
    let start = |&context: &Raw| {
        let (cold, tp) = (context.cold(), tp(context).0.cast());
        let size = cold
            .stack_size
            .clamp(DESTRUCTOR_STACK, 4 * DESTRUCTOR_STACK);
        let roomy = StackSpec {
            bottom: ptr::null_mut(),
            size: size + pthread::overhead(),
        };
        // If address space has run out, this is the only way to get some back.
        let own = StackSpec {
            bottom: cold.stack.bottom().as_ptr().cast(),
            size: cold.stack_size.max(LEAST_STACK),
        };
        // SAFETY: the context has finished, so its frames are free and still guarded, and it is freed
        // only after the join.
        let spawn = |stack| unsafe { Pthread::spawn(stack, undertaker, tp) }.ok();
        spawn(roomy).or_else(|| spawn(own))
    };
    let threads: Vec<_> = contexts.iter().take(UNDERTAKERS).map_while(start).collect();
    threads.into_iter().map(Pthread::join).count()
}

pub(crate) struct Fast;

impl Backend for Fast {
    fn request(blueprint: &Blueprint, count: usize) -> Request {
        let resident = Plan::new(blueprint).resident;
        Request {
            size: blueprint.stack_size.max(LEAST_STACK) + resident,
            count,
            prefault: resident,
        }
    }

    fn place(blueprint: &Blueprint, stack: &Stack) -> Raw {
        let (_, floor) = Glibc::get().place_below(Plan::new(blueprint).ceiling(stack));
        blueprint.place_below(stack, floor)
    }

    unsafe fn build(blueprint: &Blueprint, contexts: &[Raw]) -> (usize, io::Result<()>) {
        let (glibc, plan) = (Glibc::get(), Plan::new(blueprint));
        let tids = tids::take(contexts.len());
        for (&context, &tid) in contexts.iter().zip(&tids) {
            let stack = &context.cold().stack;
            let (address, _) = glibc.place_below(plan.ceiling(stack));
            let offset = u32::try_from(address - context.0.addr().get())
                .expect("a body and TLS of under 4 GiB");
            context.core().tp_offset.set(offset);
            let base = made_up_tid(context).map_addr(|address| address & !(STACK_ALIGNMENT - 1));
            // SAFETY: `place` left room for all this, and nobody else knows of the context.
            unsafe {
                made_up_tid(context).write(tid);
                context
                    .core()
                    .sp
                    .store(arch::first_frame(base.cast(), context, start), Relaxed);
                glibc.write_tcb(tp(context), tid, stack.range().start..base.addr());
            }
        }
        let tps: Vec<Tp> = contexts.iter().map(|&context| tp(context)).collect();
        // SAFETY: the TCBs are written, and stay until `demolish`.
        let built = unsafe { glibc.register(&tps) };
        if built == contexts.len() {
            return (built, Ok(()));
        }
        tids::give_back(tids[built..].iter().copied());
        (
            built,
            Err(io::Error::new(
                io::ErrorKind::OutOfMemory,
                "cannot allocate thread-local storage: out of memory",
            )),
        )
    }

    #[inline(always)]
    unsafe fn enter(context: Raw) {
        // SAFETY: by the contract.
        unsafe { land(host(context, ptr::null_mut())) };
    }

    #[inline(always)]
    unsafe fn suspend(from: Raw, to: Option<Raw>) {
        let latch = ptr::from_ref(&from.core().latch);
        // SAFETY: we hold both latches. Ours goes with the jump, to be released on the other side.
        unsafe {
            let previous = match to {
                Some(to) => {
                    to.core().link.set(from.core().link.get());
                    arch::jump(
                        from.core().sp.as_ptr(),
                        to.core().sp.load(Relaxed),
                        tp(to),
                        latch,
                    )
                }
                None => back_to_host(from, latch),
            };
            if !land(previous) {
                serve_visits(from);
            }
        }
    }

    unsafe fn visit(context: Raw, visit: &mut Visit<'_>) {
        // SAFETY: by the contract.
        unsafe { host(context, ptr::from_mut(visit).cast()) };
    }

    unsafe fn trim(context: Raw) {
        // SAFETY: the latch keeps the context suspended, and nothing is live below its stack pointer.
        unsafe { context.cold().stack.trim(context.core().sp.load(Relaxed)) };
    }

    #[inline(always)]
    unsafe fn thread_id(_: Raw) -> Option<OsTid> {
        None
    }

    unsafe fn adopt_thread(context: Raw, adopt: bool) {
        // SAFETY: the context is built, and is the one running.
        unsafe {
            Glibc::get().set_tid(
                tp(context),
                if adopt {
                    os_tid()
                } else {
                    *made_up_tid(context)
                },
            )
        };
    }

    unsafe fn demolish(contexts: &[Raw]) {
        let used: Vec<Raw> = contexts
            .iter()
            .copied()
            .filter(|context| context.core().life.get() != Life::Unstarted)
            .collect();
        let mut rest = &used[..];
        // SAFETY: by the contract, and a TCB is unregistered only after its last thread is joined.
        unsafe {
            used.iter()
                .for_each(|&context| Self::adopt_thread(context, false));
            while !rest.is_empty() {
                match run_destructors(rest) {
                    // The OS refuses threads for now.
                    0 => thread::sleep(Duration::from_millis(10)),
                    done => rest = &rest[done..],
                }
            }
            Glibc::get().unregister(
                &contexts
                    .iter()
                    .map(|&context| tp(context))
                    .collect::<Vec<_>>(),
            );
            tids::give_back(contexts.iter().map(|&context| *made_up_tid(context)));
        }
    }
}
