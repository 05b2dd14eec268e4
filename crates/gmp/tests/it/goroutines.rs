//! Starting goroutines, waiting for them, and what they own.

mod life_cycle;
mod locals;
mod waiting;

use crate::support::{
    Count, Flag, OnDrop, eventually, failure, isolated, limited, limited_on, millis, runtime,
};
use std::collections::HashSet;
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Instant;
use std::{io, thread};

/// Panics without the hook's output.
fn fail(message: &'static str) {
    resume_unwind(Box::new(message));
}

#[test]
fn run_borrows_returns_its_value_and_resumes_its_panic() {
    limited(|| {
        let mut list = vec![1];
        assert_eq!(gmp::run(|| list.pop()), Some(1));
        assert_eq!(failure(catch_unwind(|| gmp::run(|| fail("main")))), "main");
    });
}

#[test]
fn run_inside_a_goroutine_runs_in_place() {
    limited(|| {
        let runtime = runtime(1);
        runtime.run(|| {
            assert_eq!(gmp::run(gmp::current), gmp::current());
            assert_eq!(runtime.run(gmp::current), gmp::current());
        });
    });
}

#[test]
fn a_panic_ends_only_its_goroutine_and_the_message_names_it_and_its_spawn_site() {
    let ended = isolated(|| {
        gmp::run(|| {
            let builder = gmp::Builder::new().name("doomed");
            let (line, doomed) = (line!(), builder.go(|| panic!("the cause")).unwrap());
            println!("id {} line {line}", doomed.goroutine().id());
            assert_eq!(failure::<()>(doomed.join()), "the cause");
            assert!(!gmp::go(thread::panicking).join().unwrap());
        });
    });
    let words: Vec<_> = ended.stdout.split_whitespace().collect();
    let [.., "id", id, "line", line] = words[..] else {
        panic!("{ended:#?}");
    };
    let origin = format!("goroutine {id} \"doomed\", spawned at {}:{line}:", file!());
    assert!(
        ended.stderr.contains("the cause") && ended.stderr.contains(&origin),
        "{ended:#?}"
    );
}

#[test]
fn a_scope_waits_for_every_goroutine_even_those_that_its_goroutines_start() {
    let test = || {
        let (mut slots, late) = ([0; 8], Count::default());
        let value = gmp::scope(|scope| {
            for (n, slot) in slots.iter_mut().enumerate() {
                let late = &late;
                scope.go(move || {
                    *slot = n;
                    scope.go(|| {
                        gmp::sleep(millis(5));
                        late.bump();
                    });
                });
            }
            "value"
        });
        assert_eq!(
            (value, slots, late.get()),
            ("value", [0, 1, 2, 3, 4, 5, 6, 7], 8)
        );
    };
    limited(test);
    limited_on(2, test);
}

#[test]
fn a_scope_panics_for_a_goroutine_that_did_and_was_not_joined() {
    limited_on(2, || {
        gmp::scope(|scope| assert_eq!(failure(scope.go(|| fail("joined")).join()), "joined"));
        for outlives_the_goroutine in [false, true] {
            let outcome = catch_unwind(|| {
                gmp::scope(|scope| {
                    let handle = scope.go(|| fail("unjoined"));
                    eventually(|| !outlives_the_goroutine || handle.is_finished());
                });
            });
            assert_eq!(failure(outcome), "a scoped goroutine panicked");
        }
    });
}

#[test]
fn a_scope_whose_body_panics_waits_first_and_resumes_that_panic() {
    limited_on(2, || {
        let done = Flag::default();
        let outcome = catch_unwind(|| {
            gmp::scope(|scope| {
                scope.go(|| {
                    gmp::sleep(millis(10));
                    done.set();
                    fail("child");
                });
                fail("body");
            });
        });
        assert_eq!((failure(outcome).as_str(), done.is_set()), ("body", true));
    });
}

#[test]
fn a_scope_ends_only_after_unjoined_results_are_dropped() {
    limited_on(2, || {
        let drops = Count::default();
        let slow = || (OnDrop::new(|| gmp::sleep(millis(2))), drops.on_drop());
        gmp::scope(|scope| (0..10).for_each(|_| _ = scope.go(slow)));
        assert_eq!(drops.get(), 10);
    });
}

#[test]
fn a_scope_starts_goroutines_on_its_own_runtime_whoever_calls() {
    limited_on(3, || {
        let other = runtime(5);
        gmp::scope(|scope| {
            let procs = || scope.go(gmp::max_procs).join().unwrap();
            assert_eq!(other.run(procs), 3);
            assert_eq!(
                thread::scope(|threads| threads.spawn(procs).join().unwrap()),
                3
            );
        });
    });
}

#[test]
fn a_scope_can_wait_twice_in_the_last_destructor_of_a_thread() {
    thread_local!(static LAST: std::cell::Cell<Option<OnDrop>> = const { std::cell::Cell::new(None) });
    isolated(|| {
        let done = Flag::default();
        let own = done.clone();
        let nap = || gmp::sleep(millis(5));
        let last = OnDrop::new(move || {
            gmp::scope(|scope| {
                scope.go(nap).join().unwrap();
                // Takes the memory of the waker that the join has used up.
                std::mem::forget([16, 24, 32, 40].map(|size| vec![1u8; size]));
                scope.go(nap);
            });
            own.set();
        });
        let thread = thread::spawn(move || {
            LAST.set(Some(last));
            nap();
        });
        thread.join().unwrap();
        assert!(done.is_set());
    });
}

/// Uses about `bytes` of stack.
fn descend(bytes: usize) {
    let frame = black_box([0u8; 8 << 10]);
    if bytes > 2 * frame.len() {
        descend(bytes - 2 * frame.len());
    }
    black_box(&frame);
}

#[test]
fn builders_set_the_name_and_the_stack_size() {
    isolated(|| {
        let name = || gmp::current().name().map(String::from);
        assert_eq!(gmp::go(name).join().unwrap(), None);
        let named = gmp::Builder::new().name("worker").go(name).unwrap();
        assert_eq!(named.goroutine().name(), Some("worker"));
        assert_eq!(named.join().unwrap().as_deref(), Some("worker"));

        gmp::run(|| {
            descend(6 << 20);
            // It follows one that leaves a context of the default size behind.
            gmp::go(|| ());
            let deep = gmp::Builder::new()
                .stack_size(32 << 20)
                .go(|| descend(24 << 20));
            gmp::yield_now();
            deep.unwrap().join().unwrap();
        });
        let roomy = gmp::Runtime::builder()
            .stack_size(32 << 20)
            .build()
            .unwrap();
        roomy.go(|| descend(24 << 20)).join().unwrap();
    });
}

#[test]
fn the_smallest_stack_has_room_for_the_scheduler() {
    isolated(|| {
        let runtime = gmp::Runtime::builder()
            .procs(4)
            .stack_size(gmp_stack::MIN_SIZE)
            .build()
            .unwrap();
        let parent = runtime.go(|| {
            let child = gmp::go(gmp::yield_now);
            gmp::sleep(millis(1));
            child.join().unwrap();
        });
        parent.join().unwrap();
    });
}

#[test]
fn a_stack_size_out_of_range_is_an_error_that_names_it() {
    for bytes in [0, usize::MAX] {
        let error = gmp::Builder::new().stack_size(bytes).go(|| ()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
        let other = gmp::Runtime::builder()
            .stack_size(bytes)
            .build()
            .unwrap_err();
        for message in [error.to_string(), other.to_string()] {
            assert!(
                message.starts_with(&format!("stack_size is {bytes}")),
                "{message}"
            );
        }
    }
}

#[test]
fn every_goroutine_and_thread_has_an_id_of_its_own_which_its_handle_knows() {
    limited_on(3, || {
        let of_child = || {
            let child = gmp::go(gmp::current);
            let known = child.goroutine();
            assert_eq!(child.join().unwrap(), known);
            known.id()
        };
        let mut ids = HashSet::from([gmp::current().id()]);
        gmp::scope(|scope| {
            let parents = [(); 3].map(|()| scope.go(|| [(); 1_100].map(|()| of_child())));
            ids.extend(
                parents
                    .into_iter()
                    .flat_map(|parent| parent.join().unwrap()),
            );
        });
        ids.insert(thread::spawn(|| gmp::current().id()).join().unwrap());
        assert_eq!(ids.len(), 3_302);
    });
}

#[test]
fn every_call_works_from_a_plain_thread() {
    limited(|| {
        let (main, start) = (gmp::current(), Instant::now());
        gmp::sleep(millis(2));
        gmp::park_timeout(millis(2));
        assert!(start.elapsed() >= millis(4));
        gmp::yield_now();
        let _lock = gmp::lock_os_thread();
        assert_eq!(gmp::blocking(gmp::current), main);
        let child = gmp::go(move || {
            main.ready();
            gmp::max_procs()
        });
        gmp::park();
        assert_eq!(child.join().unwrap(), gmp::stats().procs);
        assert!(catch_unwind(AssertUnwindSafe(|| gmp::blocking(|| fail("plain")))).is_err());
    });
}
