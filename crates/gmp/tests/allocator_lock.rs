//! A goroutine is paused while it holds a lock of the global allocator, which gmp itself then needs.
#![cfg(all(target_os = "linux", not(loom)))]

use gmp_sysmon::os::OsThread;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};
use std::time::Duration;
use std::{hint, thread};

static LOCK: Mutex<()> = Mutex::new(());
/// Waiters spin for the lock, and do not sleep.
static SPINS: AtomicBool = AtomicBool::new(false);
/// Only a thread's first call needs the lock, as when an allocator sets up a cache for it.
static FIRST_ONLY: AtomicBool = AtomicBool::new(false);
static CONTENDED: AtomicBool = AtomicBool::new(false);

thread_local!(static KNOWN: Cell<bool> = const { Cell::new(false) });

struct Locking;

// SAFETY: it is the system's, after a wait.
unsafe impl GlobalAlloc for Locking {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !(KNOWN.replace(true) && FIRST_ONLY.load(Relaxed)) {
            while LOCK.try_lock().is_err() {
                CONTENDED.store(true, Relaxed);
                match SPINS.load(Relaxed) {
                    true => hint::spin_loop(),
                    false => drop(LOCK.lock()),
                }
            }
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Locking = Locking;

/// Computes with the lock held, beside a queued goroutine, until well after somebody has wanted it.
fn hold_the_lock_past_a_slice() {
    let taken = Arc::new(AtomicBool::new(false));
    let was_taken = Arc::clone(&taken);
    // If gmp has no need of the lock, this has.
    let queued = gmp::go(move || {
        while !was_taken.load(Relaxed) {
            gmp::yield_now();
        }
        *thread::spawn(|| Box::new(7)).join().unwrap()
    });
    CONTENDED.store(false, Relaxed);
    // An allocator does not call gmp, so neither may this while it holds the lock.
    let held = LOCK.lock().unwrap();
    taken.store(true, Relaxed);
    while !CONTENDED.load(Relaxed) {
        hint::spin_loop();
    }
    let used = || OsThread::current().cpu_time().unwrap();
    let until = used() + Duration::from_millis(60);
    while used() < until {
        (0..100_000).for_each(|step| _ = hint::black_box(step));
    }
    drop(held);
    assert_eq!(queued.join().unwrap(), 7);
}

/// Runs `f` once the monitor is at work and every other M is tied up, so that its P needs a new one.
fn with_no_idle_thread(f: fn()) {
    let (tied_up, gate) = (AtomicUsize::new(0), RwLock::new(()));
    gmp::scope(|scope| {
        let _shut = gate.write().unwrap();
        let mut count = 0;
        while count == 0 || gmp::stats().threads > count + 1 {
            scope.go(|| {
                tied_up.fetch_add(1, Relaxed);
                drop(gate.read());
            });
            count += 1;
            while tied_up.load(Relaxed) < count {
                gmp::yield_now();
            }
        }
        let started = gmp::stats().threads_started;
        f();
        // Otherwise it is the monitor that waits, until the P is no longer wanted.
        assert!(gmp::stats().threads_started > started || !FIRST_ONLY.load(Relaxed));
    });
}

#[test]
fn it_is_released_whichever_of_gmps_threads_waits_and_however_it_waits() {
    // A hang leaves no allocator to report it with.
    // SAFETY: it takes no pointer.
    unsafe { libc::alarm(120) };
    for (first_only, spins) in [(true, false), (true, true), (false, false), (false, true)] {
        FIRST_ONLY.store(first_only, Relaxed);
        SPINS.store(spins, Relaxed);
        let runtime = gmp::Runtime::builder().procs(1).build().unwrap();
        runtime.run(|| with_no_idle_thread(hold_the_lock_past_a_slice));
        assert!(runtime.stats().preemptions > 0);
    }
}
