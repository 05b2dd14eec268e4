//! Carves stacks from large mappings, and reuses their places.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::os;
use crate::stack::{GUARD_SIZE, Guard, MAX_SIZE, Request, Stack, StackSource, check_size};

/// A mapping is unmapped, page tables and all, only when every stack in it is free. These bounds
/// keep that likely, while a million stacks of 1 MiB still take under 4,000 mappings.
const MAX_SLOTS: usize = 256;
const MAX_MAPPING: usize = 512 << 20;

/// A [`StackSource`] for stacks of any mix of sizes.
///
/// A released stack's memory goes back to the OS at once. Dropping the pool unmaps every mapping in
/// which no stack is in use, and leaks the others.
#[derive(Debug, Default)]
pub struct Pool {
    /// By the size of their stacks.
    classes: Mutex<BTreeMap<usize, Class>>,
}

#[derive(Debug, Default)]
struct Class {
    /// By start address.
    mappings: BTreeMap<usize, Mapping>,
    /// The starts of those with a free slot.
    open: BTreeSet<usize>,
    slots: usize,
}

/// Slots side by side, each a guard and then a stack.
#[derive(Debug)]
struct Mapping {
    start: NonNull<u8>,
    len: usize,
    slots: usize,
    free: Vec<u16>,
}

// SAFETY: it is plain memory that belongs to no thread.
unsafe impl Send for Mapping {}

impl Mapping {
    /// Maps room for `slots` stacks, or for fewer if address space is short.
    fn new(size: usize, mut slots: usize) -> io::Result<Self> {
        loop {
            let len = slots * (GUARD_SIZE + size);
            match os::map(len) {
                Ok(start) => {
                    // Linux joins the pieces that `mprotect` made only if the mapping was written
                    // to before it was first split.
                    // SAFETY: the last byte of the first stack, which nobody has yet.
                    unsafe { start.add(GUARD_SIZE + size - 1).write_volatile(0) };
                    return Ok(Self {
                        start,
                        len,
                        slots,
                        free: (0..slots as u16).rev().collect(),
                    });
                }
                Err(_) if slots > 1 => slots /= 2,
                Err(error) => {
                    let message = format!("cannot map a stack of {size} bytes: {error}");
                    return Err(io::Error::new(error.kind(), message));
                }
            }
        }
    }

    fn is_unused(&self) -> bool {
        self.free.len() == self.slots
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.is_unused() {
            let start = self.start.addr().get();
            // SAFETY: every stack in it has been released.
            unsafe { os::unmap(start..start + self.len) };
        }
    }
}

impl Class {
    /// Takes a free slot. `wanted` is how many the caller still needs.
    fn take(&mut self, size: usize, wanted: usize) -> io::Result<Stack> {
        let stride = GUARD_SIZE + size;
        if self.open.is_empty() {
            let most = (MAX_MAPPING / stride).clamp(1, MAX_SLOTS);
            let mapping = Mapping::new(size, self.slots.max(wanted).min(most))?;
            self.slots += mapping.slots;
            self.open.insert(mapping.start.addr().get());
            self.mappings.insert(mapping.start.addr().get(), mapping);
        }
        // Always filling from one end lets the mappings at the other end empty.
        let start = *self.open.last().expect("one is open");
        let mapping = self
            .mappings
            .get_mut(&start)
            .expect("an open mapping exists");
        let slot = mapping.free.pop().expect("an open mapping has a free slot");
        if mapping.free.is_empty() {
            self.open.remove(&start);
        }
        // SAFETY: the slot lies in the mapping, and was free.
        Ok(unsafe {
            Stack::from_raw_parts(
                mapping.start.add(usize::from(slot) * stride + GUARD_SIZE),
                size,
            )
        })
    }

    /// Frees a slot. Returns its mapping if that is no longer needed: one spare is kept.
    fn put(&mut self, stack: &Stack) -> Option<Mapping> {
        let address = stack.guard().start;
        let (&start, mapping) = self
            .mappings
            .range_mut(..=address)
            .next_back()
            .expect("the stack is this pool's");
        mapping
            .free
            .push(((address - start) / (GUARD_SIZE + stack.size())) as u16);
        self.open.insert(start);
        if !mapping.is_unused() || self.open.len() == 1 {
            return None;
        }
        self.slots -= mapping.slots;
        self.open.remove(&start);
        self.mappings.remove(&start)
    }
}

impl Pool {
    /// An empty pool.
    pub const fn new() -> Self {
        Self {
            classes: Mutex::new(BTreeMap::new()),
        }
    }

    /// The pool that the whole process shares.
    pub fn global() -> &'static Self {
        static GLOBAL: Pool = Pool::new();
        &GLOBAL
    }

    fn classes(&self) -> MutexGuard<'_, BTreeMap<usize, Class>> {
        self.classes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self, size: usize, count: usize, out: &mut Vec<Stack>) -> io::Result<()> {
        let mut classes = self.classes();
        let class = classes.entry(size).or_default();
        for taken in 0..count {
            match class.take(size, count - taken) {
                Ok(stack) => out.push(stack),
                Err(error) if taken == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(())
    }
}

/// Rounds up so that a slot is an odd number of pages, which spreads the stacks' tops over the TLB.
fn class_size(size: usize) -> usize {
    let page = os::page_size();
    ((GUARD_SIZE + size).div_ceil(page) | 1) * page - GUARD_SIZE
}

// SAFETY: a slot is on its mapping's free list or with one caller, never both.
unsafe impl StackSource for Pool {
    fn allocate(&self, request: Request, out: &mut Vec<Stack>) -> io::Result<()> {
        // A caller may add its own data to the largest size that its user can ask for.
        if request.size == 0 || request.size > 2 * MAX_SIZE {
            return check_size(request.size);
        }
        let size = class_size(request.size);
        let first = out.len();
        self.take(size, request.count, out)?;

        // The slow part runs without the lock.
        let stacks = &mut out[first..];
        let mut ranges: Vec<_> = stacks.iter().map(Stack::guard).collect();
        // SAFETY: they are the guards of stacks that nobody else has.
        if unsafe { os::install_markers(&ranges) } {
            stacks
                .iter_mut()
                .for_each(|stack| stack.guard = Guard::Markers);
        }
        if request.prefault > 0 {
            let len = request.prefault.min(size).next_multiple_of(os::page_size());
            ranges.clear();
            ranges.extend(
                stacks
                    .iter()
                    .map(|stack| stack.range().end - len..stack.range().end),
            );
            os::populate(&ranges);
        }
        Ok(())
    }

    unsafe fn release(&self, mut stacks: Vec<Stack>) {
        for stack in stacks.iter().filter(|stack| stack.guard == Guard::Pinned) {
            // SAFETY: nothing runs on it any more.
            unsafe { os::unprotect(stack.guard()) };
        }
        stacks.sort_unstable_by_key(Stack::bottom);
        for run in stacks.chunk_by(|low, high| low.range().end == high.guard().start) {
            let span: Range<usize> = run[0].range().start..run[run.len() - 1].range().end;
            // SAFETY: the span holds only these stacks and their guards.
            unsafe { os::discard(span) };
        }
        let mut classes = self.classes();
        let unused: Vec<_> = stacks
            .iter()
            .filter_map(|stack| {
                classes
                    .get_mut(&stack.size())
                    .expect("the stack is this pool's")
                    .put(stack)
            })
            .collect();
        // Unmapping is slow, so the lock goes first.
        drop(classes);
        drop(unused);
    }
}
