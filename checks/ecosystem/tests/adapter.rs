//! `gmp::Allocator` round an allocator that checks how it is called.

#[path = "../../../crates/gmp/tests/it"]
mod facade {
    pub(crate) mod support;
}

use facade::support;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use support::{child, eventually, is_fast, isolated, run_on, runtime, scaled};

/// Size classes whose blocks are counted, and refused on request.
const COUNTED: usize = 7 << 10;
const REFUSED: usize = 28 << 10;
/// Sizes beyond the classes, for which the inner allocator computes, or recurses without end.
const SLOW: usize = 333_333;
const BOTTOMLESS: usize = 444_444;

#[global_allocator]
static ALLOC: gmp::Allocator<Strict> = gmp::Allocator::new(Strict::new());
static REFUSING: AtomicBool = AtomicBool::new(false);
static SLOW_CALL_BEGAN: AtomicBool = AtomicBool::new(false);
static SLOW_CALL_MAY_END: AtomicBool = AtomicBool::new(false);

/// Keeps each block's layout and owner in front of it, and aborts if a free does not match them.
struct Strict {
    /// The distinct TLS blocks on which it has been called.
    threads: AtomicUsize,
    calls: AtomicUsize,
    /// Live blocks of the size [`COUNTED`].
    counted: AtomicUsize,
}

type Label = (Layout, *const Strict);

impl Strict {
    const fn new() -> Self {
        Self {
            threads: AtomicUsize::new(0),
            calls: AtomicUsize::new(0),
            counted: AtomicUsize::new(0),
        }
    }

    /// Counts a call, and returns the layout with room for a label, and the block's offset in it.
    fn enter(&self, layout: Layout) -> (Layout, usize) {
        thread_local!(static SEEN: Cell<bool> = const { Cell::new(false) });
        self.threads
            .fetch_add((!SEEN.replace(true)).into(), Relaxed);
        self.calls.fetch_add(1, Relaxed);
        Layout::new::<Label>().extend(layout).unwrap()
    }
}

fn recurse(depth: usize) -> usize {
    match black_box(depth) {
        usize::MAX => 0,
        _ => black_box(recurse(depth + 1)),
    }
}

// SAFETY: a block is the part of one from `System` that follows the label.
unsafe impl GlobalAlloc for Strict {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match layout.size() {
            COUNTED => _ = self.counted.fetch_add(1, Relaxed),
            REFUSED if REFUSING.load(Relaxed) => return std::ptr::null_mut(),
            BOTTOMLESS => _ = recurse(0),
            SLOW => {
                SLOW_CALL_BEGAN.store(true, Relaxed);
                while !SLOW_CALL_MAY_END.load(Relaxed) {
                    std::hint::spin_loop();
                }
            }
            _ => {}
        }
        let (whole, offset) = self.enter(layout);
        // SAFETY: `whole` has room for both, and a test does not run out of memory.
        unsafe {
            let start = System.alloc(whole);
            start.cast::<Label>().write((layout, self));
            start.add(offset)
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.counted
            .fetch_sub((layout.size() == COUNTED).into(), Relaxed);
        let (whole, offset) = self.enter(layout);
        // SAFETY: it undoes `alloc`.
        unsafe {
            if block.sub(offset).cast::<Label>().read() != (layout, &raw const *self) {
                std::process::abort();
            }
            System.dealloc(block.sub(offset), whole);
        }
    }
}

fn block(size: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(size))
}

#[test]
fn blocks_keep_their_contents_and_are_freed_with_the_layout_that_they_were_made_with() {
    isolated(gmp_ecosystem_tests::churn);
}

#[test]
fn the_inner_allocator_sees_the_workers_and_not_the_goroutines() {
    isolated(|| {
        let (runtime, count) = (runtime(2), scaled(2000, 100));
        let (before, arrived) = (ALLOC.inner().threads.load(Relaxed), AtomicUsize::new(0));
        let goroutine = || {
            let mut grown = black_box(vec![0u8; 20 << 10]);
            grown.reserve(1 << 20);
            let held = (block(24), block(500 << 10), grown);
            arrived.fetch_add(1, Relaxed);
            eventually(|| arrived.load(Relaxed) == count);
            drop(held);
        };
        runtime.run(|| gmp::scope(|scope| (0..count).for_each(|_| _ = scope.go(goroutine))));
        let seen = ALLOC.inner().threads.load(Relaxed) - before;
        // The runtime has a few helper threads. On the portable backend each goroutine is a thread.
        let threads = runtime.stats().threads_started as usize + 8;
        assert!(
            if is_fast() {
                seen <= threads
            } else {
                seen >= count
            },
            "{seen}"
        );
    });
}

#[test]
fn most_calls_never_reach_the_inner_allocator() {
    isolated(|| {
        let calls = run_on(1, || {
            let before = ALLOC.inner().calls.load(Relaxed);
            (0..10_000).for_each(|n| drop(block(1 + n % 1000)));
            ALLOC.inner().calls.load(Relaxed) - before
        });
        assert_eq!(calls < 1000, is_fast(), "{calls}");
    });
}

#[test]
fn a_cache_is_bounded_and_is_returned_when_its_worker_exits() {
    isolated(|| {
        let live = || ALLOC.inner().counted.load(Relaxed);
        let runtime = gmp::Runtime::builder().procs(1).max_threads(1);
        let runtime = runtime.build().unwrap();
        runtime.run(|| drop((0..1000).map(|_| block(COUNTED)).collect::<Vec<_>>()));
        assert!(live() <= 4 && (live() > 0) == is_fast(), "{}", live());
        drop(runtime);
        eventually(|| live() == 0);
    });
}

#[test]
fn an_adapter_that_is_not_the_global_one_shares_no_blocks_with_it() {
    run_on(1, || {
        let other = gmp::Allocator::new(Strict::new());
        let layout = Layout::from_size_align(COUNTED, 8).unwrap();
        drop(block(COUNTED));
        // SAFETY: the layout is not empty, and the block is freed once.
        unsafe {
            let block = other.alloc(layout);
            assert_eq!(other.inner().counted.load(Relaxed), 1);
            other.dealloc(block, layout);
        }
        assert_eq!(other.inner().counted.load(Relaxed), 0);
    });
}

#[test]
fn a_refusal_reaches_the_caller_and_leaves_a_resized_block_intact() {
    let grow = |size: usize| {
        let mut bytes = vec![7u8; size];
        REFUSING.store(true, Relaxed);
        let grown = black_box(&mut bytes).try_reserve_exact(REFUSED - size);
        REFUSING.store(false, Relaxed);
        assert!(grown.is_err() && bytes == vec![7; size]);
    };
    isolated(|| run_on(1, || [100, 20 << 10].into_iter().for_each(grow)));
}

#[test]
fn a_goroutine_that_computes_in_the_inner_allocator_is_paused() {
    isolated(|| {
        let runtime = runtime(1);
        let hog = runtime.go(|| drop(block(SLOW)));
        eventually(|| SLOW_CALL_BEGAN.load(Relaxed));
        runtime.run(|| {
            // Only a thread that the signal has paused counts as a preemption here.
            while gmp::stats().preemptions == 0 {
                gmp::sleep(Duration::from_millis(1));
            }
            SLOW_CALL_MAY_END.store(true, Relaxed);
        });
        hog.join().unwrap();
    });
}

#[test]
fn an_overflow_in_the_inner_allocator_is_reported() {
    let ended = child(|_| (), || run_on(1, || drop(block(BOTTOMLESS))));
    assert!(
        ended.stderr.contains("has overflowed its stack"),
        "{ended:#?}"
    );
}
