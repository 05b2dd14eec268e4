//! Recycles the memory of goroutine records.
//!
//! Records are often made on one M and freed on another, which is malloc's worst case, and malloc's
//! own caches belong to contexts here. So each M keeps blocks by size, and trades them in batches
//! with a depot.

use super::Worker;
use crate::lock;
use std::alloc::{self, Layout};
use std::cell::RefCell;
use std::ptr::NonNull;
use std::sync::Mutex;

const STEP: usize = 16;
const CLASSES: usize = 17;
const BATCH: usize = 256;
/// The most bytes that the depot keeps in one class: about what one time slice can spawn.
const DEPOT_BYTES: usize = 8 << 20;

struct Block(NonNull<u8>);

// SAFETY: a free block is only memory.
unsafe impl Send for Block {}

#[derive(Default)]
struct Stock(Vec<Block>);

impl Stock {
    fn free_beyond(&mut self, kept: usize, class: usize) {
        for block in self.0.drain(kept.min(self.0.len())..) {
            // SAFETY: blocks of a class are allocated with its layout.
            unsafe { alloc::dealloc(block.0.as_ptr(), layout_of(class)) };
        }
    }
}

/// One M's blocks.
#[derive(Default)]
pub(super) struct Cache(RefCell<[Stock; CLASSES]>);

impl Drop for Cache {
    fn drop(&mut self) {
        for (class, stock) in self.0.get_mut().iter_mut().enumerate() {
            stock.free_beyond(0, class);
        }
    }
}

/// The blocks that a runtime's Ms share.
#[derive(Default)]
pub(super) struct Depot([Mutex<Stock>; CLASSES]);

impl Depot {
    /// Gives everything back to the allocator.
    pub(super) fn clear(&self) {
        for (class, stock) in self.0.iter().enumerate() {
            let mut stock = std::mem::take(&mut *lock(stock));
            stock.free_beyond(0, class);
        }
    }

    #[cold]
    fn lend(&self, class: usize, own: &mut Stock) -> Option<Block> {
        let mut shared = lock(&self.0[class]);
        let start = shared.0.len().saturating_sub(BATCH);
        own.0.extend(shared.0.drain(start..));
        drop(shared);
        // With none to be had, allocate a few at once, to stay away from the lock.
        if own.0.is_empty() {
            gmp_stack::expect_malloc(BATCH / 8 * class * STEP);
            own.0
                .extend((0..BATCH / 8).map(|_| Block(allocate_new(layout_of(class)))));
            own.0.reverse();
        }
        own.0.pop()
    }

    #[cold]
    fn take(&self, class: usize, own: &mut Stock) {
        let mut shared = lock(&self.0[class]);
        if shared.0.len() * class * STEP < DEPOT_BYTES {
            shared.0.extend(own.0.drain(BATCH..));
        }
        drop(shared);
        own.free_beyond(BATCH, class);
    }
}

impl Drop for Depot {
    fn drop(&mut self) {
        self.clear();
    }
}

#[inline]
fn class_of(layout: Layout) -> Option<usize> {
    Some(layout.size().div_ceil(STEP)).filter(|&class| class < CLASSES && layout.align() <= STEP)
}

#[inline]
fn layout_of(class: usize) -> Layout {
    Layout::from_size_align(class * STEP, STEP).expect("a class is small")
}

fn allocate_new(layout: Layout) -> NonNull<u8> {
    // SAFETY: a record has a header, so its size is not zero.
    NonNull::new(unsafe { alloc::alloc(layout) })
        .unwrap_or_else(|| alloc::handle_alloc_error(layout))
}

#[inline]
pub(super) fn allocate(worker: Option<&Worker>, layout: Layout) -> NonNull<u8> {
    let class = class_of(layout);
    let cached = worker.zip(class).and_then(|(worker, class)| {
        let own = &mut worker.local().blocks.0.borrow_mut()[class];
        own.0
            .pop()
            .or_else(|| worker.sched().host().depot.lend(class, own))
    });
    cached.map_or_else(
        || allocate_new(class.map_or(layout, layout_of)),
        |block| block.0,
    )
}

/// # Safety
///
/// `block` came from `allocate` with this layout, and is not used again.
#[inline]
pub(super) unsafe fn free(worker: Option<&Worker>, block: NonNull<u8>, layout: Layout) {
    let class = class_of(layout);
    let Some((worker, class)) = worker.zip(class) else {
        // SAFETY: this is the layout that `allocate` used.
        return unsafe { alloc::dealloc(block.as_ptr(), class.map_or(layout, layout_of)) };
    };
    let own = &mut worker.local().blocks.0.borrow_mut()[class];
    own.0.push(Block(block));
    if own.0.len() >= 2 * BATCH {
        worker.sched().host().depot.take(class, own);
    }
}
