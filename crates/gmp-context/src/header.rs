//! What a context keeps at the top of its own stack.
//!
//! ```text
//! high   TCB and static TLS      fast backend only
//!        B                       the user's part; it starts in the core's cache line
//!        Core                 <- a `Context` points here
//!        Cold
//!        the backend's own
//!        frames                  growing down
//! low    guard
//! ```

use std::alloc::Layout;
use std::cell::Cell;
use std::fmt;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use gmp_stack::{Latch, Stack, StackSource};

use crate::{BackendKind, Body, Context};

pub(crate) const CACHE_LINE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Life {
    Unstarted,
    Started,
    Finished,
}

/// What every switch touches. The cells belong to whoever holds the latch.
#[repr(C)]
pub(crate) struct Core {
    pub(crate) latch: Latch,
    pub(crate) kind: BackendKind,
    pub(crate) life: Cell<Life>,
    /// Set when it is resumed, cleared when it is trimmed. Relaxed: others read it only as a hint.
    pub(crate) untrimmed: AtomicBool,
    /// Fast backend: how far above the core the thread pointer points.
    pub(crate) tp_offset: Cell<u32>,
    /// The backend's handle on the context.
    pub(crate) link: Cell<*const ()>,
    /// The stack pointer while suspended (if a thread stands in, roughly). Relaxed: the latch orders
    /// every use of it but a prefetch, to which any value will do.
    pub(crate) sp: AtomicUsize,
}

/// What is needed only to make, trim, report on and retire a context.
pub(crate) struct Cold {
    pub(crate) stack: Stack,
    pub(crate) source: &'static dyn StackSource,
    /// As the user asked for it.
    pub(crate) stack_size: usize,
    pub(crate) methods: &'static Methods,
}

#[repr(C)]
pub(crate) struct Header<B> {
    pub(crate) core: Core,
    pub(crate) body: B,
}

/// A [`Body`] with its type erased, so that the backends are compiled once.
pub(crate) struct Methods {
    pub(crate) run: unsafe extern "C" fn(Raw),
    pub(crate) describe: unsafe fn(Raw, &mut dyn fmt::Write) -> fmt::Result,
    pub(crate) stack_setting: &'static str,
}

impl Methods {
    pub(crate) fn of<B: Body>() -> &'static Self {
        /// The bottom Rust frame of every context. A panic that gets this far aborts.
        unsafe extern "C" fn run<B: Body>(context: Raw) {
            CURRENT.set(Some(context));
            context.core().life.set(Life::Started);
            B::run(Context::new(context));
            context.core().life.set(Life::Finished);
            CURRENT.set(None);
        }
        unsafe fn describe<B: Body>(context: Raw, out: &mut dyn fmt::Write) -> fmt::Result {
            // SAFETY: the caller passes a live context that has these methods.
            unsafe { Context::<B>::new(context).body() }.describe(out)
        }
        const {
            &Self {
                run: run::<B>,
                describe: describe::<B>,
                stack_setting: B::STACK_SETTING,
            }
        }
    }
}

/// What a backend needs to know to lay out a batch of contexts.
pub(crate) struct Blueprint {
    pub(crate) stack_size: usize,
    /// The layout of `Header<B>`, in whole cache lines.
    pub(crate) header: Layout,
}

impl Blueprint {
    pub(crate) fn new<B>(stack_size: usize) -> Self {
        let header = Layout::new::<Header<B>>()
            .align_to(CACHE_LINE)
            .expect("a header fits in memory");
        Self {
            stack_size,
            header: header.pad_to_align(),
        }
    }

    /// The most that [`Self::place_below`] and the cold part use below a cache-aligned ceiling.
    pub(crate) fn footprint(&self) -> usize {
        self.header.size() + (self.header.align() - CACHE_LINE) + size_of::<Cold>()
    }

    /// The highest place for a header that ends by the address `ceiling` of `stack`.
    pub(crate) fn place_below(&self, stack: &Stack, ceiling: usize) -> Raw {
        let address = (ceiling - self.header.size()) & !(self.header.align() - 1);
        Raw(stack
            .bottom()
            .with_addr(address.try_into().expect("it is in the stack"))
            .cast())
    }
}

thread_local! {
    /// The context to which this TLS belongs, while its body runs.
    pub(crate) static CURRENT: Cell<Option<Raw>> = const { Cell::new(None) };
}

/// A context of any body type. Inside this crate one is used only while its header is alive; the
/// public functions that could break that are `unsafe`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Raw(pub(crate) NonNull<Core>);

impl Raw {
    pub(crate) fn current() -> Option<Self> {
        CURRENT.get()
    }

    #[inline(always)]
    pub(crate) fn core<'a>(self) -> &'a Core {
        // SAFETY: the header is alive, as the type says.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn cold_ptr(self) -> *mut Cold {
        self.0.as_ptr().cast::<Cold>().wrapping_sub(1)
    }

    pub(crate) fn cold<'a>(self) -> &'a Cold {
        // SAFETY: it lives as long as the header, and does not change once the context is built.
        unsafe { &*self.cold_ptr() }
    }

    /// # Safety
    /// The caller holds the latch, and is off the context's stack and TLS or only waits there.
    #[inline(always)]
    pub(crate) unsafe fn release(self) {
        // SAFETY: by the contract.
        unsafe { Latch::release(&raw const (*self.0.as_ptr()).latch) };
    }

    /// Gives back the pages below the caller's frame.
    ///
    /// # Safety
    /// The caller is running in this context.
    #[inline(never)]
    pub(crate) unsafe fn trim_from_inside(self) {
        /// Room for the calls that do the trimming.
        const MARGIN: usize = 4 << 10;
        // SAFETY: nothing is live below the running code's own calls.
        gmp_stack::keeping_errno(|| unsafe { self.cold().stack.trim(frame_address() - MARGIN) });
    }

    /// Makes sure of the guard before the context runs.
    ///
    /// # Safety
    /// The caller holds the latch.
    #[inline(always)]
    pub(crate) unsafe fn arm(self) {
        #[cold]
        #[inline(never)]
        unsafe fn slow(context: Raw) {
            // SAFETY: the latch is held, and stays in the header until retirement disarms it.
            let armed = gmp_stack::keeping_errno(|| unsafe {
                context.core().latch.arm(&context.cold().stack)
            });
            armed.unwrap_or_else(|error| crate::fatal(error));
        }
        if !self.core().latch.is_armed() {
            // SAFETY: by the contract.
            unsafe { slow(self) };
        }
    }
}

/// An address in the caller's frame.
#[inline(always)]
pub(crate) fn frame_address() -> usize {
    let marker = 0u8;
    ptr::from_ref(std::hint::black_box(&marker)).addr()
}
