//! A worker's free blocks.
//!
//! Only the goroutine that the worker is running touches them, and nothing here waits. A signal may
//! pause that goroutine at any point, but pauses the worker with it. The inner allocator runs on the
//! worker's own TLS, where no goroutine is current, so it cannot get back in here either.
//!
//! A cache keeps no pointer to the allocator, which need not outlive it. To reach the global one, a
//! worker that starts or ends leaves an [`Errand`] in its own TLS and allocates.

use super::class::{self, Class};
use crate::sched::Worker;
use gmp_context::ThreadTls;
use std::alloc::GlobalAlloc;
use std::cell::Cell;
use std::hint::black_box;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, Ordering};

/// A free block, whose first word leads to the next.
type Link = Option<NonNull<u8>>;

/// The free blocks of one class.
#[derive(Default)]
struct Bin {
    first: Cell<Link>,
    /// How many more it may take.
    room: Cell<u16>,
    /// The size of the last refill. It doubles, so a worker that allocates little keeps little.
    appetite: Cell<u16>,
}

impl Bin {
    #[inline(always)]
    fn pop(&self) -> Link {
        let block = self.first.get()?;
        // SAFETY: `push` wrote the link, and the block has been ours since.
        self.first.set(unsafe { block.cast().read() });
        self.room.set(self.room.get() + 1);
        Some(block)
    }

    /// # Safety
    ///
    /// There is room, and `block` is a free block of this class.
    #[inline(always)]
    unsafe fn push(&self, block: NonNull<u8>) {
        // SAFETY: every class has the size and alignment for a link.
        unsafe { block.cast().write(self.first.replace(Some(block))) };
        self.room.set(self.room.get() - 1);
    }

    /// Frees up to `count` blocks.
    ///
    /// # Safety
    ///
    /// The blocks are of `class`, and came from `inner`.
    unsafe fn release(&self, inner: &impl GlobalAlloc, class: Class, count: u16) {
        for block in (0..count).map_while(|_| self.pop()) {
            // SAFETY: the caller's promise.
            unsafe { inner.dealloc(block.as_ptr(), class.layout()) };
        }
    }
}

/// Something for the global allocator to do with the calling worker's cache.
#[derive(Clone, Copy)]
enum Errand {
    Adopt(NonNull<Cache>),
    Empty(NonNull<Cache>),
}

thread_local! {
    static ERRAND: Cell<Option<Errand>> = const { Cell::new(None) };
    /// In a worker's own TLS: that worker.
    static WORKER: Cell<*const Worker> = const { Cell::new(ptr::null()) };
}

impl Errand {
    /// Nothing comes of it if the global allocator is not ours.
    fn send(self) {
        ERRAND.set(Some(self));
        drop(black_box(Box::new(0u8)));
        ERRAND.set(None);
    }
}

/// One worker's part of an [`Allocator`](super::Allocator).
pub(crate) struct Cache {
    /// The id of the allocator whose blocks these are.
    owner: Cell<u64>,
    thread_tls: Cell<Option<ThreadTls>>,
    /// A goroutine is running on the worker's own TLS. Only this thread's signal handler reads it.
    lending: AtomicBool,
    bins: [Bin; class::COUNT],
}

/// No allocator has this id, not even one that has yet to get its own.
const NOBODY: u64 = u64::MAX;

impl Default for Cache {
    fn default() -> Self {
        Self {
            owner: Cell::new(NOBODY),
            thread_tls: Cell::new(None),
            lending: AtomicBool::new(false),
            bins: std::array::from_fn(|_| Bin::default()),
        }
    }
}

impl Cache {
    /// Offers `worker`'s cache to the global allocator.
    ///
    /// # Safety
    ///
    /// This is the worker's thread, and the worker stays in place until it is dropped here.
    pub(crate) unsafe fn open(worker: &Worker) {
        let cache = &worker.local().allocator;
        if let Some(tls) = ThreadTls::current() {
            cache.thread_tls.set(Some(tls));
            WORKER.set(worker);
            Errand::Adopt(cache.into()).send();
        }
    }

    /// For the signal handler: the worker whose goroutine is in the inner allocator on this TLS.
    pub(crate) fn lender<'a>() -> Option<&'a Worker> {
        // SAFETY: the pointer is cleared as the worker is dropped, which a handler on the same
        // thread cannot outlast.
        unsafe { WORKER.get().as_ref() }
            .filter(|worker| worker.local().allocator.lending.load(Ordering::Relaxed))
    }

    /// Does what the calling thread has asked for, if anything, as the allocator with this id.
    #[inline(always)]
    pub(super) fn run_errand(inner: &impl GlobalAlloc, id: impl FnOnce() -> u64) {
        if ERRAND.get().is_some() {
            Self::take_errand(inner, id());
        }
    }

    #[cold]
    fn take_errand(inner: &impl GlobalAlloc, id: u64) {
        // SAFETY: the sender is waiting for this call. A cache holds only its owner's blocks.
        unsafe {
            match ERRAND.take() {
                Some(Errand::Adopt(cache)) => {
                    let cache = cache.as_ref();
                    Class::all().for_each(|class| cache.bin(class).room.set(class.capacity()));
                    cache.owner.set(id);
                }
                Some(Errand::Empty(cache)) if cache.as_ref().is_owned_by(id) => Class::all()
                    .for_each(|class| cache.as_ref().bin(class).release(inner, class, u16::MAX)),
                other => ERRAND.set(other),
            }
        }
    }

    #[inline(always)]
    pub(super) fn is_owned_by(&self, id: u64) -> bool {
        self.owner.get() == id
    }

    #[inline(always)]
    fn bin(&self, class: Class) -> &Bin {
        &self.bins[class.index()]
    }

    /// Runs `f` on the worker's own TLS.
    ///
    /// # Safety
    ///
    /// The cache has an owner, and the caller is the goroutine that its worker is running.
    #[inline(never)]
    pub(super) unsafe fn on_thread_tls<R>(&self, f: impl FnOnce() -> R) -> R {
        let tls = self.thread_tls.get().expect("it is set before the owner");
        self.lending.store(true, Ordering::Relaxed);
        // SAFETY: a worker enters contexts from its own TLS. There `f` finds no goroutine to suspend.
        let result = unsafe { tls.run(f) };
        self.lending.store(false, Ordering::Relaxed);
        result
    }

    /// # Safety
    ///
    /// As for [`on_thread_tls`](Self::on_thread_tls), and `inner` is the owner's.
    #[inline(always)]
    pub(super) unsafe fn take(&self, inner: &impl GlobalAlloc, class: Class) -> *mut u8 {
        match self.bin(class).pop() {
            Some(block) => block.as_ptr(),
            // SAFETY: the caller's promise.
            None => unsafe { self.refill(inner, class) },
        }
    }

    #[cold]
    unsafe fn refill(&self, inner: &impl GlobalAlloc, class: Class) -> *mut u8 {
        let bin = self.bin(class);
        let count = (bin.appetite.get() * 2).clamp(1, class.capacity().div_ceil(2));
        bin.appetite.set(count);
        // SAFETY: the caller's promise. No class is empty, and the empty bin has room for `count`.
        unsafe {
            self.on_thread_tls(|| {
                (0..count)
                    .map_while(|_| NonNull::new(inner.alloc(class.layout())))
                    .for_each(|block| bin.push(block));
            });
        }
        bin.pop().map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    /// # Safety
    ///
    /// As for [`take`](Self::take), and `block` is a block of `class` from `inner` that is free.
    #[inline(always)]
    pub(super) unsafe fn put(&self, inner: &impl GlobalAlloc, class: Class, block: NonNull<u8>) {
        let bin = self.bin(class);
        // SAFETY: the caller's promise, and a spill makes room.
        unsafe {
            if bin.room.get() == 0 {
                return self.spill(inner, class, block);
            }
            bin.push(block);
        }
    }

    #[cold]
    unsafe fn spill(&self, inner: &impl GlobalAlloc, class: Class, block: NonNull<u8>) {
        let bin = self.bin(class);
        // SAFETY: the caller's promise. At least one block goes.
        unsafe {
            self.on_thread_tls(|| bin.release(inner, class, class.capacity().div_ceil(2)));
            bin.push(block);
        }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        if self.thread_tls.get().is_some() {
            WORKER.set(ptr::null());
            Errand::Empty((&*self).into()).send();
        }
    }
}
