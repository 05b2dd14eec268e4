//! Making and retiring contexts.

use std::cell::Cell;
use std::{io, ptr};

use gmp_stack::{Latch, Pool, StackSource};

use crate::backend::{Backend, backend, dispatch};
use crate::header::{Blueprint, Cold, Core, Header, Life, Methods, Raw};
use crate::{BackendKind, Body, Claimed, Context};

/// Appends up to `count` new contexts to `out`, suspended and unclaimed, each with `stack_size`
/// bytes for frames and a body from `make`. A batch costs less per context than one alone.
///
/// # Errors
/// If the size or `GMP_BACKEND` is bad, or if contexts were wanted and not even one could be made.
pub fn create<B: Body>(
    stack_size: usize,
    count: usize,
    make: impl FnMut() -> B,
    out: &mut Vec<Context<B>>,
) -> io::Result<()> {
    create_in(Pool::global(), stack_size, count, make, out)
}

/// As [`create`], with stacks from `source`.
///
/// # Errors
/// As for [`create`].
pub fn create_in<B: Body>(
    source: &'static dyn StackSource,
    stack_size: usize,
    count: usize,
    make: impl FnMut() -> B,
    out: &mut Vec<Context<B>>,
) -> io::Result<()> {
    create_on(backend()?.kind, source, stack_size, count, make, out)
}

pub(crate) fn create_on<B: Body>(
    kind: BackendKind,
    source: &'static dyn StackSource,
    stack_size: usize,
    count: usize,
    mut make: impl FnMut() -> B,
    out: &mut Vec<Context<B>>,
) -> io::Result<()> {
    gmp_stack::check_size(stack_size)?;
    let blueprint = Blueprint::new::<B>(stack_size);
    let mut stacks = Vec::new();
    source.allocate(
        dispatch!(kind, K => K::request(&blueprint, count)),
        &mut stacks,
    )?;

    let furnish = |stack| {
        let raw = dispatch!(kind, K => K::place(&blueprint, &stack));
        let core = Core {
            latch: Latch::new(&stack),
            kind,
            life: Cell::new(Life::Unstarted),
            untrimmed: false.into(),
            tp_offset: Cell::new(0),
            link: Cell::new(ptr::null()),
            sp: 0.into(),
        };
        // SAFETY: the backend chose an aligned place with room for both, in a stack that is ours.
        unsafe {
            raw.0.cast().write(Header { core, body: make() });
            raw.cold_ptr().write(Cold {
                stack,
                source,
                stack_size,
                methods: Methods::of::<B>(),
            });
        }
        raw
    };
    let contexts: Vec<Raw> = stacks.into_iter().map(furnish).collect();

    // SAFETY: the headers are written, and nobody else knows of them.
    let (built, result) = dispatch!(kind, K => unsafe { K::build(&blueprint, &contexts) });
    out.extend(contexts[..built].iter().copied().map(Context::new));
    // SAFETY: the backend has nothing in the rest.
    unsafe { free::<B>(&contexts[built..]) };
    if built == 0 { result } else { Ok(()) }
}

/// Drops the bodies and releases the stacks.
///
/// # Safety
/// The contexts are the caller's alone, have a body of type `B`, and are unbuilt or demolished.
unsafe fn free<B>(contexts: &[Raw]) {
    let same_source = |a: &Raw, b: &Raw| ptr::eq(a.cold().source, b.cold().source);
    for run in contexts.chunk_by(same_source) {
        let source = run[0].cold().source;
        // SAFETY: by the contract. Each part is moved out once, before its memory goes.
        unsafe {
            let take_stack = |&raw: &Raw| {
                raw.core().latch.disarm();
                Context::<B>::new(raw).body_ptr().drop_in_place();
                raw.cold_ptr().read().stack
            };
            source.release(run.iter().map(take_stack).collect());
        }
    }
}

/// Ends contexts. Each that has started is resumed one last time, and its [`Body::run`] must then
/// return. Then its thread-local destructors run, on a thread of their own, its body is dropped and
/// its memory freed. The call blocks meanwhile.
///
/// # Safety
/// No handle to these contexts is used afterwards, each body returns without switching, and `B` may
/// be dropped on this thread.
pub unsafe fn retire<B>(contexts: Vec<Claimed<B>>) {
    let finish = |claimed: Claimed<B>| {
        let raw = claimed.context().raw;
        if claimed.has_started() {
            claimed.enter();
            if raw.core().life.get() != Life::Finished {
                crate::fatal("a context did not return when it was retired");
            }
        } else {
            std::mem::forget(claimed);
        }
        raw
    };
    let contexts: Vec<Raw> = contexts.into_iter().map(finish).collect();
    let Some(first) = contexts.first() else {
        return;
    };
    // SAFETY: every latch is still ours, and no body has frames left.
    unsafe {
        dispatch!(first.core().kind, K => K::demolish(&contexts));
        free::<B>(&contexts);
    }
}
