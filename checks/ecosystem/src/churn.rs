//! Random allocations that change hands, with their contents checked.

use std::alloc::{self, Layout};
use std::cell::RefCell;
use std::sync::Mutex;
use std::{slice, thread};

/// An allocation whose every byte is `mark`.
struct Block {
    start: *mut u8,
    layout: Layout,
    mark: u8,
}

// SAFETY: it owns its bytes.
unsafe impl Send for Block {}

/// Mostly small, and often just beside a power of two, where size classes meet.
fn random_size(rng: &mut fastrand::Rng) -> usize {
    let most_bits = if rng.u8(..16) == 0 { 19 } else { 10 };
    let power: usize = 1 << rng.u32(1..=most_bits);
    match rng.bool() {
        true => rng.usize(power - 1..=power + 1),
        false => rng.usize(1..=power),
    }
}

impl Block {
    fn new(rng: &mut fastrand::Rng) -> Self {
        let most_bits = if rng.u8(..8) == 0 { 13 } else { 4 };
        let layout = Layout::from_size_align(random_size(rng), 1 << rng.u32(..=most_bits)).unwrap();
        let zeroed = rng.bool();
        let allocate = [alloc::alloc, alloc::alloc_zeroed][usize::from(zeroed)];
        let mut block = Self {
            // SAFETY: the size is not zero.
            start: unsafe { allocate(layout) },
            layout,
            mark: 0,
        };
        block.check(if zeroed { layout.size() } else { 0 });
        block.fill(rng);
        block
    }

    fn resize(&mut self, rng: &mut fastrand::Rng) {
        let (old, size) = (self.layout, random_size(rng));
        // SAFETY: the block is ours, and the size is small and not zero.
        self.start = unsafe { alloc::realloc(self.start, old, size) };
        self.layout = Layout::from_size_align(size, old.align()).unwrap();
        self.check(size.min(old.size()));
        self.fill(rng);
    }

    fn fill(&mut self, rng: &mut fastrand::Rng) {
        self.mark = rng.u8(1..);
        // SAFETY: the block is ours.
        unsafe { self.start.write_bytes(self.mark, self.layout.size()) };
    }

    fn check(&self, len: usize) {
        assert!(!self.start.is_null() && self.start.addr().is_multiple_of(self.layout.align()));
        // SAFETY: callers name only bytes that have been written.
        let bytes = unsafe { slice::from_raw_parts(self.start, len) };
        let intact = len == 0 || bytes[0] == self.mark && bytes[1..] == bytes[..len - 1];
        assert!(intact, "a block of {:?} has changed", self.layout);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.check(self.layout.size());
        // SAFETY: the block is ours.
        unsafe { alloc::dealloc(self.start, self.layout) };
    }
}

/// Blocks that are freed, and others allocated, as a thread or a context ends.
struct Legacy(Vec<Block>);

impl Drop for Legacy {
    fn drop(&mut self) {
        let mut rng = fastrand::Rng::with_seed(self.0.len() as u64);
        self.0.iter_mut().for_each(|block| block.resize(&mut rng));
    }
}

thread_local! {
    static LEGACY: RefCell<Legacy> = const { RefCell::new(Legacy(Vec::new())) };
}

fn work(seed: u64, exchange: &[Mutex<Option<Block>>]) {
    let (mut rng, mut own) = (fastrand::Rng::with_seed(seed), Vec::new());
    for _ in 0..400 {
        own.push(Block::new(&mut rng));
        let index = rng.usize(..own.len());
        match rng.u8(..20) {
            0 => gmp::yield_now(),
            1..6 => own[index].resize(&mut rng),
            6..12 => drop(own.swap_remove(index)),
            _ => {
                let place = &exchange[rng.usize(..exchange.len())];
                let theirs = place.lock().unwrap().replace(own.swap_remove(index));
                own.extend(theirs);
            }
        }
    }
    LEGACY.with_borrow_mut(|legacy| legacy.0.extend(own.pop()));
    // This ends the worker and retires the context.
    if seed.is_multiple_of(16) {
        std::mem::forget(gmp::lock_os_thread());
    }
}

/// Allocates, resizes and frees from goroutines and plain threads, on runtimes that come and go.
///
/// # Panics
///
/// If a block is misaligned, is not zeroed, or loses its contents.
pub fn churn() {
    let exchange = &[const { Mutex::new(None) }; 64];
    for procs in [1, 4] {
        let runtime = gmp::Runtime::builder().procs(procs).build().unwrap();
        thread::scope(|threads| {
            threads.spawn(|| work(1000, exchange));
            runtime.run(|| {
                gmp::scope(|scope| (0..100).for_each(|n| _ = scope.go(move || work(n, exchange))));
            });
        });
    }
}
