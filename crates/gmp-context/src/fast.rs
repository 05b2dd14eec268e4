//! The fast backend: a coroutine, and a glibc thread control block (TCB) that goes wherever it does.
//!
//! corosensei has no symmetric switch, so the thread that entered runs [`relay`]: a context yields
//! its successor, and the relay writes the thread pointer (TP) once and resumes that one.
//!
//! The compiler may keep TLS addresses across any call. That is harmless here because each frame
//! sees only one TP: a context's frames see the context's, the caller of `relay` sees its own, and
//! `relay` itself, which sees several, is never inlined and uses no TLS.

mod getattr;
mod glibc;
mod self_test;
mod setxid;
pub(crate) mod thread_tls;
mod tids;

#[cfg_attr(target_arch = "x86_64", path = "fast/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "fast/aarch64.rs")]
mod arch;

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use corosensei::stack::{STACK_ALIGNMENT, StackPointer};
use corosensei::{CoroutineResult, Yielder};
use gmp_stack::{Request, Stack, page_size};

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
/// How far corosensei's `suspend` may go below the recorded stack pointer, in a debug build too.
const SUSPEND_MARGIN: usize = 1024;
/// How many contexts run their destructors at once. It overlaps the threads' start-up.
const UNDERTAKERS: usize = 16;
/// The least stack for thread-local destructors: what a `std` thread has.
const DESTRUCTOR_STACK: usize = 2 << 20;

/// In: a visit to serve, or else go on. Out: the context to run next, or else leave.
type Errand = Option<NonNull<Visit<'static>>>;
type Coroutine = corosensei::Coroutine<Errand, Option<Raw>, (), Frames>;

/// What a fast context keeps below its cold part.
#[repr(C)]
struct Own {
    coroutine: Coroutine,
    /// The made-up thread id.
    tid: OsTid,
}

/// The part of a stack that holds frames.
struct Frames {
    base: StackPointer,
    limit: StackPointer,
}

// SAFETY: the base is aligned, and the guard below the limit is armed before every resume.
unsafe impl corosensei::stack::Stack for Frames {
    #[inline(always)]
    fn base(&self) -> StackPointer {
        self.base
    }

    #[inline(always)]
    fn limit(&self) -> StackPointer {
        self.limit
    }
}

#[inline(always)]
fn own(context: Raw) -> *mut Own {
    context.cold_ptr().cast::<Own>().wrapping_sub(1)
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
        let fixed =
            Glibc::get().footprint() + blueprint.footprint() + size_of::<Own>() + STACK_ALIGNMENT;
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

/// Runs `context`, then each successor that it names, and comes back on the caller's TP.
///
/// # Safety
/// The caller holds the latch of the context, whose guard is armed.
#[inline(never)]
unsafe fn relay(mut context: Raw) {
    let home = arch::thread_pointer();
    // SAFETY: a context runs only here, on its own TP, and with its latch held. The latch goes only
    // after the TP has moved on, so no two threads ever share a TCB. This is also why the coroutine
    // may move between threads, though corosensei does not make it `Send`: its TLS moves with it.
    unsafe {
        arch::set_thread_pointer(tp(context));
        loop {
            match (*own(context)).coroutine.resume(None) {
                CoroutineResult::Yield(Some(next)) => {
                    arch::set_thread_pointer(tp(next));
                    context.release();
                    context = next;
                }
                CoroutineResult::Yield(None) => {
                    arch::set_thread_pointer(home);
                    return context.release();
                }
                CoroutineResult::Return(()) => return arch::set_thread_pointer(home),
            }
        }
    }
}

/// As [`relay`], for one visit, and keeping the latch.
#[inline(never)]
unsafe fn relay_visit(context: Raw, visit: NonNull<Visit<'static>>) {
    let home = arch::thread_pointer();
    // SAFETY: as in `relay`.
    unsafe {
        arch::set_thread_pointer(tp(context));
        (*own(context)).coroutine.resume(Some(visit));
        arch::set_thread_pointer(home);
    }
}

#[inline(always)]
fn yielder<'a>(context: Raw) -> &'a Yielder<Errand, Option<Raw>> {
    // SAFETY: it is set as the context starts, and lives at the base of its frames.
    unsafe { &*context.core().link.get().cast() }
}

/// Serves visits until the context is resumed in earnest.
#[cold]
#[inline(never)]
unsafe fn serve(context: Raw, mut errand: Errand) {
    while let Some(mut visit) = errand {
        // SAFETY: the visitor lends it until we yield.
        unsafe { visit.as_mut() }.run();
        context.core().sp.store(arch::stack_pointer(), Relaxed);
        errand = yielder(context).suspend(None);
    }
}

/// Starts to load the lines that resuming touches.
#[inline(always)]
pub(crate) unsafe fn prefetch(context: Raw) {
    let frames = ptr::without_provenance::<u8>(context.core().sp.load(Relaxed));
    (0..3).for_each(|line| arch::prefetch(frames.wrapping_add(line * CACHE_LINE)));
    arch::prefetch(tp(context).0);
    arch::prefetch(tp(context).0.wrapping_offset(arch::PROGRAM_TLS));
    arch::prefetch(own(context).cast());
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
        let size = context
            .cold()
            .stack_size
            .clamp(DESTRUCTOR_STACK, 4 * DESTRUCTOR_STACK)
            + pthread::overhead();
        // SAFETY: the context has finished, and is freed only after the join.
        unsafe {
            Pthread::spawn(
                StackSpec {
                    bottom: ptr::null_mut(),
                    size,
                },
                undertaker,
                tp(context).0.cast(),
            )
        }
        .ok()
    };
    let threads: Vec<_> = contexts.iter().take(UNDERTAKERS).map_while(start).collect();
    threads.into_iter().map(Pthread::join).count()
}

pub(crate) struct Fast;

impl Backend for Fast {
    fn request(blueprint: &Blueprint, count: usize) -> Request {
        let resident = Plan::new(blueprint).resident;
        Request {
            size: blueprint.stack_size + resident,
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
            let (bottom, base) = (
                stack.range().start,
                own(context).addr() & !(STACK_ALIGNMENT - 1),
            );
            let pointer = |address| StackPointer::new(address).expect("it is in the stack");
            let frames = Frames {
                base: pointer(base),
                limit: pointer(bottom),
            };
            let coroutine = Coroutine::with_stack(frames, move |yielder, _| {
                context.core().link.set(ptr::from_ref(yielder).cast());
                // SAFETY: this is the context's first code, on its own stack and TLS.
                unsafe {
                    glibc::enter_first_time();
                    arch::call_as_root(context, context.cold().methods.run);
                }
            });
            // SAFETY: `place` left room for both, and nobody else knows of the context.
            unsafe {
                own(context).write(Own { coroutine, tid });
                glibc.write_tcb(tp(context), tid, bottom..base);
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
        unsafe { relay(context) };
    }

    #[inline(always)]
    unsafe fn suspend(from: Raw, to: Option<Raw>) {
        from.core().sp.store(arch::stack_pointer(), Relaxed);
        let errand = yielder(from).suspend(to);
        if errand.is_some() {
            // SAFETY: it came from `relay_visit`.
            unsafe { serve(from, errand) };
        }
    }

    unsafe fn visit(context: Raw, visit: &mut Visit<'_>) {
        // SAFETY: by the contract.
        unsafe { relay_visit(context, NonNull::from(visit).cast()) };
    }

    unsafe fn trim(context: Raw) {
        // SAFETY: the latch keeps the context suspended, and its frames end within the margin.
        unsafe {
            context
                .cold()
                .stack
                .trim(context.core().sp.load(Relaxed) - SUSPEND_MARGIN)
        };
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
                if adopt { os_tid() } else { (*own(context)).tid },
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
        // The coroutines own nothing, so they need no drop.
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
            tids::give_back(contexts.iter().map(|&context| (*own(context)).tid));
        }
    }
}
