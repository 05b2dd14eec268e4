//! An adapter that keeps an allocator's per-thread caches per worker, and not per goroutine.

mod cache;
mod class;

pub(crate) use cache::Cache;

use crate::sched::Current;
use class::{Class, inner_layout};
use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

/// Above this size, zeroing and resizing are left to the inner allocator, which may have fresh pages
/// or room behind the block.
const MOST_TOUCHED: usize = 16 << 10;

/// Wraps a global allocator so that its per-thread caches are kept for each worker thread.
///
/// To an allocator every goroutine is a thread, so mimalloc or jemalloc would keep tens or hundreds
/// of kilobytes for each. Through this adapter they see only the workers. Each worker also keeps
/// under 3 MiB of free blocks until it exits, so most calls never reach the inner allocator.
///
/// ```
/// use std::alloc::System; // or mimalloc::MiMalloc, or tikv_jemallocator::Jemalloc
///
/// #[global_allocator]
/// static ALLOC: gmp::Allocator<System> = gmp::Allocator::new(System);
///
/// assert_eq!(gmp::run(|| vec![1; 100].iter().sum::<i32>()), 100);
/// ```
///
/// On plain threads, on the portable backend, and if it is not the global allocator, it only rounds
/// sizes up and calls the inner allocator.
#[derive(Debug, Default)]
pub struct Allocator<A> {
    inner: A,
    /// Tells this value from any other, wherever it is moved. It is 0 until a worker needs it.
    /// Relaxed: it is set once, and a worker has read it before its goroutines do.
    id: AtomicU64,
}

impl<A> Allocator<A> {
    /// Wraps `inner`.
    pub const fn new(inner: A) -> Self {
        Self {
            inner,
            id: AtomicU64::new(0),
        }
    }

    /// The wrapped allocator, as for its statistics. It counts the workers' free blocks as in use.
    pub const fn inner(&self) -> &A {
        &self.inner
    }

    #[cold]
    fn assign_id(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let new = NEXT.fetch_add(1, Ordering::Relaxed);
        let assigned = self
            .id
            .compare_exchange(0, new, Ordering::Relaxed, Ordering::Relaxed);
        assigned.err().unwrap_or(new)
    }

    /// The cache of the calling goroutine's worker, if that holds our blocks.
    #[inline(always)]
    fn cache<'a>(&self) -> Option<&'a Cache> {
        Some(&Current::get()?.worker().local().allocator)
            .filter(|cache| cache.is_owned_by(self.id.load(Ordering::Relaxed)))
    }

    /// Calls the inner allocator, and never on a goroutine's TLS if that can be helped.
    #[inline(always)]
    fn forward<R>(&self, call: impl FnOnce(&A) -> R) -> R {
        match self.cache() {
            // SAFETY: the cache is ours and the caller's.
            Some(cache) => unsafe { cache.on_thread_tls(|| call(&self.inner)) },
            None => call(&self.inner),
        }
    }
}

impl<A: GlobalAlloc> Allocator<A> {
    #[inline(never)]
    unsafe fn alloc_uncached(&self, layout: Layout) -> *mut u8 {
        Cache::run_errand(&self.inner, || self.assign_id());
        // SAFETY: the caller's layout is not empty.
        self.forward(|inner| unsafe { inner.alloc(inner_layout(layout)) })
    }

    #[inline(never)]
    unsafe fn dealloc_uncached(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's block came from `inner` with this layout.
        self.forward(|inner| unsafe { inner.dealloc(block, inner_layout(layout)) });
    }
}

// SAFETY: a block for `layout` is always one from `inner` for `inner_layout(layout)`, which is at
// least as large and as aligned. A cache holds only blocks that are free, and gives each out once.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and the cache is ours and the caller's.
        unsafe {
            match (self.cache(), Class::of(layout)) {
                (Some(cache), Some(class)) => cache.take(&self.inner, class),
                _ => self.alloc_uncached(layout),
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`. An allocated block is not null.
        unsafe {
            match (self.cache(), Class::of(layout)) {
                (Some(cache), Some(class)) => {
                    cache.put(&self.inner, class, NonNull::new_unchecked(block));
                }
                _ => self.dealloc_uncached(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and a new block has room for its layout.
        unsafe {
            if layout.size() > MOST_TOUCHED {
                return self.forward(|inner| inner.alloc_zeroed(inner_layout(layout)));
            }
            let block = self.alloc(layout);
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise, which includes that the new layout is valid.
        unsafe {
            let wanted = Layout::from_size_align_unchecked(size, layout.align());
            let (old, new) = (inner_layout(layout), inner_layout(wanted));
            if old == new {
                return block;
            }
            let may_copy = self.cache().is_some() && old.size() <= MOST_TOUCHED;
            if !may_copy && old.align() == new.align() {
                return self.forward(|inner| inner.realloc(block, old, new.size()));
            }
            let moved = self.alloc(wanted);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
