//! Timers against a sorted map, and their use of memory.
#![cfg(not(loom))]

use gmp_timer::{Clock, Monotonic, Tick, Timers};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

thread_local! {
    static BYTES: Cell<isize> = const { Cell::new(0) };
    static CALLS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it forwards to `System`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BYTES.set(BYTES.get() + layout.size() as isize);
        CALLS.set(CALLS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES.set(BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn random_programs_agree_with_a_sorted_map() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (timers, mut model, mut keys) = (Timers::new(), BTreeMap::new(), Vec::new());
        let earliest =
            |model: &BTreeMap<(Tick, u32), ()>| model.keys().next().map_or(Tick::NEVER, |k| k.0);
        for id in 0..12_000u32 {
            // Phases of growth and decay fill and free whole pages.
            let inserts = if id / 3000 % 2 == 0 { 90 } else { 20 };
            let at = Tick(rng.u64(..2 << seed));
            if keys.is_empty() || rng.u8(..100) < inserts {
                let (key, first) = timers.insert(at, id);
                assert_eq!(first, at < earliest(&model), "seed {seed}");
                model.insert((at, id), ());
                keys.push((key, at, id));
            } else if rng.bool() {
                let (key, at, id) = keys[rng.usize(..keys.len())];
                assert_eq!(
                    timers.cancel(key),
                    model.remove(&(at, id)).map(|()| id),
                    "seed {seed}"
                );
            } else {
                let limit = rng.usize(..6);
                let due = model
                    .keys()
                    .take_while(|key| key.0 <= at)
                    .take(limit)
                    .count();
                let fired = timers.fire(at, limit, |id| {
                    assert_eq!(id, model.pop_first().unwrap().0.1, "seed {seed}");
                });
                assert_eq!(fired, due, "seed {seed}");
            }
            assert_eq!(
                (timers.next(), timers.len()),
                (earliest(&model), model.len())
            );
        }
        assert_eq!(timers.drain(), Vec::from_iter(model.into_keys()));
        assert!(timers.is_empty());
        assert!(keys.iter().all(|&(key, ..)| timers.cancel(key).is_none()));
    }
}

#[test]
fn a_steady_load_allocates_nothing() {
    let timers = Timers::new();
    let mut keys = Vec::from_iter((0..5000).map(|at| timers.insert(Tick(at), at).0));
    let before = CALLS.get();
    for at in 5000..100_000 {
        let key = &mut keys[at as usize % 5000];
        assert_eq!(timers.cancel(*key), Some(at - 5000));
        *key = timers.insert(Tick(at), at).0;
    }
    assert_eq!(CALLS.get(), before);
}

#[test]
fn memory_goes_back_after_a_burst_that_one_timer_survives() {
    let (timers, before) = (Timers::new(), BYTES.get());
    for at in 0..100_000 {
        timers.insert(Tick(at), at);
    }
    let peak = BYTES.get() - before;
    assert_eq!(timers.fire(Tick(99_998), usize::MAX, drop), 99_999);
    let left = BYTES.get() - before;
    assert!(left < peak / 50, "{left} of {peak} bytes are left");
}

#[test]
fn a_timer_at_never_is_pending_and_does_not_fire() {
    let timers = Timers::new();
    let (key, earliest) = timers.insert(Tick::NEVER, ());
    assert!(!earliest && !timers.is_empty());
    assert_eq!(timers.fire(Tick::NEVER, 1, drop), 0);
    assert_eq!(timers.cancel(key), Some(()));
}

#[test]
fn a_panicking_callback_leaves_the_rest_pending() {
    let timers = Timers::new();
    timers.insert(Tick(1), 1);
    timers.insert(Tick(2), 2);
    std::panic::catch_unwind(|| timers.fire(Tick(2), 2, |_| panic!("in the callback")))
        .unwrap_err();
    assert_eq!(timers.next(), Tick(2));
    assert_eq!(timers.drain(), [(Tick(2), 2)]);
}

#[test]
fn instants_convert_exactly_and_saturate() {
    let start = Monotonic.now();
    let soon = Instant::now() + Duration::from_nanos(1_234_567);
    assert!(Monotonic::tick(soon) > start);
    assert_eq!(Monotonic::instant(Monotonic::tick(soon)), Some(soon));
    assert_eq!(
        Monotonic::tick(soon + Duration::from_secs(1 << 40)),
        Tick::NEVER
    );
    assert_eq!(start.saturating_add(Duration::MAX), Tick::NEVER);
    assert_eq!(Monotonic::instant(Tick::NEVER), None);
}
