//! What a wait costs and decides, seen through a `Park` and an allocator that count.
#![cfg(not(loom))]

use gmp_park::{Claim, Park, Reason, ThreadWaker, Threads};
use gmp_sync::{chan, select};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

thread_local! {
    static PARKS: Cell<usize> = const { Cell::new(0) };
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it forwards to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Threads that count their parks, and oversleep every deadline.
struct Sleepy;

// SAFETY: it forwards to `Threads`, with a later deadline.
unsafe impl Park for Sleepy {
    type Waker = ThreadWaker;

    fn waker() -> ThreadWaker {
        Threads::waker()
    }

    unsafe fn park(reason: Reason) {
        // SAFETY: the caller's promise; with no deadline the claim is not used.
        unsafe { Self::park_until(reason, None, &Claim::new()) }
    }

    unsafe fn park_until(reason: Reason, deadline: Option<Instant>, claim: &Claim) {
        PARKS.set(PARKS.get() + 1);
        let late = deadline.map(|deadline| deadline + Duration::from_millis(1));
        // SAFETY: the caller's promise.
        unsafe { Threads::park_until(reason, late, claim) }
    }

    unsafe fn wake(waker: ThreadWaker) {
        // SAFETY: the caller's promise.
        unsafe { Threads::wake(waker) }
    }
}

#[test]
fn a_select_that_wakes_late_takes_the_timer_that_was_due_first() {
    while PARKS.get() < 20 {
        let (due, parks) = (Instant::now() + Duration::from_millis(1), PARKS.get());
        let first_won = select! {
            recv(chan::at::<Sleepy>(due + Duration::from_micros(1))) -> _ => false,
            recv(chan::at(due)) -> _ => true,
        };
        // If it got there too late to wait, both were ready.
        assert!(first_won || PARKS.get() == parks);
    }
}

#[test]
fn sending_receiving_and_selecting_allocate_nothing_to_wait() {
    let (ping, pinged) = chan::bounded::<u32, Sleepy>(0);
    let (pong, ponged) = chan::bounded::<u32, Sleepy>(0);
    thread::spawn(move || pinged.iter().try_for_each(|ball| pong.send(ball)));
    // A thread's first waker is allocated.
    Sleepy::waker();
    let before = ALLOCATIONS.get();
    while PARKS.get() < 200 {
        ping.send(1).unwrap();
        assert_eq!(ponged.recv_timeout(Duration::from_secs(120)), Ok(1));
        for _ in 0..2 {
            select! {
                send(ping, 2) -> sent => sent.unwrap(),
                recv(ponged) -> ball => assert_eq!(ball, Ok(2)),
            }
        }
    }
    assert_eq!(ALLOCATIONS.get(), before);
}

#[test]
fn a_buffer_grows_and_shrinks_with_use_and_is_freed() {
    let before = LIVE_BYTES.get();
    let (sender, receiver) = chan::bounded::<u64, Threads>(1 << 30);
    assert!(LIVE_BYTES.get() - before < 256);
    (0..100_000).for_each(|value| sender.send(value).unwrap());
    assert!(receiver.try_iter().eq(0..100_000));
    assert!(LIVE_BYTES.get() - before < 40_000);
    drop((sender, receiver));
    assert_eq!(LIVE_BYTES.get(), before);
}
