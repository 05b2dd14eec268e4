//! The process's threads, descriptors and memory, against their baseline.

use crate::watchdog::HANG;
use gmp::Backend;
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

/// What stays with the process: the pools' tables at their largest, and the default state of libc.
const HEAP_SLACK: usize = 256 << 10;
const RESIDENT_SLACK: usize = 48 << 20;
/// What a dropped runtime leaks by contract: its scheduler, and each goroutine's record and stack.
const LEAK_PER_RUNTIME: usize = 512 << 10;
const LEAK_PER_GOROUTINE: usize = 64 << 10;

#[global_allocator]
static ALLOC: gmp::Allocator<Counting> = gmp::Allocator::new(Counting(AtomicUsize::new(0)));

/// Counts the live bytes.
struct Counting(AtomicUsize);

// SAFETY: it forwards to `System`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) };
    }
}

/// The number after `name` in the kernel's account of this process.
pub(crate) fn status(name: &str) -> usize {
    let text = fs::read_to_string("/proc/self/status").unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name));
    line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    threads: usize,
    descriptors: usize,
    heap: usize,
    resident: usize,
}

impl Usage {
    fn now() -> Self {
        Self {
            threads: status("Threads:"),
            descriptors: fs::read_dir("/proc/self/fd").unwrap().count(),
            heap: ALLOC.inner().0.load(Relaxed),
            resident: status("RssAnon:") << 10,
        }
    }

    /// Waits until nothing is above this limit.
    fn reach(self) -> Self {
        let (start, mut pause) = (Instant::now(), Duration::from_micros(100));
        loop {
            let now = Self::now();
            if now.resident > self.resident {
                // SAFETY: no preconditions.
                unsafe { libc::malloc_trim(0) };
            }
            if now.threads <= self.threads
                && now.descriptors <= self.descriptors
                && now.heap <= self.heap
                && now.resident <= self.resident
            {
                return now;
            }
            assert!(
                start.elapsed() < HANG * 3 / 4,
                "{now} remain; allowed: {self}"
            );
            thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (heap, resident) = (self.heap >> 10, self.resident >> 10);
        write!(
            f,
            "{} threads, {} descriptors, {heap} KiB of heap, {resident} KiB resident",
            self.threads, self.descriptors
        )
    }
}

pub(crate) struct Baseline(Usage);

impl Baseline {
    /// Between programs, the process keeps three threads: main, the watchdog and gmp's janitor.
    const THREADS: usize = 3;

    /// Call it before gmp's first use.
    pub(crate) fn take() -> Self {
        let now = Usage::now();
        Self(Usage {
            threads: Self::THREADS,
            // `gmp::net` keeps one, to stand in for closed sockets.
            descriptors: now.descriptors + 1,
            ..now
        })
    }

    pub(crate) fn check_descriptors(&self) {
        let limit = Usage {
            descriptors: self.0.descriptors,
            threads: usize::MAX,
            heap: usize::MAX,
            resident: usize::MAX,
        };
        limit.reach();
    }

    /// Waits for gmp to retire its pooled contexts.
    pub(crate) fn check_all(&self, backend: Backend, programs: u64, abandoned: usize) -> Usage {
        // Printing a dump fills this bounded cache with the program's debug information.
        backtrace::clear_symbol_cache();
        let runtimes = abandoned.min(programs as usize);
        let leaked = runtimes * LEAK_PER_RUNTIME + abandoned * LEAK_PER_GOROUTINE;
        let limit = Usage {
            threads: self.0.threads + abandoned * usize::from(backend == Backend::Threads),
            descriptors: self.0.descriptors,
            heap: self.0.heap + HEAP_SLACK + leaked,
            resident: self.0.resident + RESIDENT_SLACK + leaked,
        };
        limit.reach()
    }
}
