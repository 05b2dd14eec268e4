//! Values that belong to one goroutine.

use super::fail;
use crate::support::{Count, OnDrop, limited, limited_on};
use std::cell::{Cell, RefCell};
use std::thread;

gmp::goroutine_local! {
    static NUMBER: Cell<usize> = const { Cell::new(0) };
    /// It may have attributes and a visibility.
    pub(crate) static HELD: RefCell<Vec<OnDrop>> = RefCell::new(Vec::new());
    static OTHER: RefCell<Vec<OnDrop>> = RefCell::default()
}

fn hold(value: OnDrop) {
    HELD.with_borrow_mut(|held| held.push(value));
}

#[test]
fn each_goroutine_starts_fresh_and_keeps_its_own_value_across_waits() {
    limited_on(2, || {
        let keep = |id| {
            assert_eq!(NUMBER.replace(id), 0);
            if id % 2 == 0 {
                gmp::yield_now();
            }
            assert_eq!(NUMBER.get(), id);
        };
        gmp::scope(|scope| (1..200).for_each(|id| _ = scope.go(move || keep(id))));
    });
}

#[test]
fn values_are_dropped_before_the_join_returns_even_after_a_panic() {
    limited_on(2, || {
        let drops = Count::default();
        for round in 0..4 {
            let value = drops.on_drop();
            let goroutine = gmp::go(move || {
                hold(value);
                if round % 2 == 1 {
                    fail("with a value");
                }
            });
            assert_eq!(
                (goroutine.join().is_err(), drops.get()),
                (round % 2 == 1, round + 1)
            );
        }
    });
}

#[test]
fn a_destructor_may_wait_panic_and_make_other_values() {
    limited_on(1, || {
        let drops = Count::default();
        let value = drops.on_drop();
        let first = OnDrop::new(|| {
            gmp::go(|| ()).join().unwrap();
            OTHER.with_borrow_mut(|other| other.push(value));
            fail("in a destructor");
        });
        gmp::go(|| hold(first)).join().unwrap();
        assert_eq!(drops.get(), 1);
    });
}

#[test]
fn a_destructor_finds_its_own_value_gone() {
    static REFUSALS: std::sync::LazyLock<Count> = std::sync::LazyLock::new(Count::default);
    gmp::goroutine_local!(static CURIOUS: OnDrop = OnDrop::new(|| {
        if CURIOUS.try_with(|_| ()).is_err() {
            REFUSALS.bump();
        }
    }));
    limited_on(1, || {
        for round in 1..=2 {
            gmp::go(|| CURIOUS.with(|_| ())).join().unwrap();
            assert_eq!(REFUSALS.get(), round);
        }
    });
}

#[test]
fn on_a_plain_thread_it_is_a_thread_local() {
    limited(|| {
        let drops = Count::default();
        let value = drops.on_drop();
        NUMBER.set(1);
        let other = thread::spawn(|| {
            hold(value);
            NUMBER.get()
        });
        assert_eq!(
            (other.join().unwrap(), NUMBER.get(), drops.get()),
            (0, 1, 1)
        );
    });
}
