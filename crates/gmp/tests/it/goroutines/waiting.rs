//! The park token, futures, sleeps and calls that are put off.

use super::fail;
use crate::support::{
    Count, Flag, HANG, OnDrop, eventually, failure, isolated, limited, limited_on, millis, scaled,
    single_thread,
};
use gmp::time::{after_func, sleep_until};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

#[test]
fn the_token_does_not_count_and_is_not_the_one_of_std() {
    let test = || {
        gmp::current().ready();
        gmp::current().ready();
        gmp::park_timeout(Duration::MAX);
        thread::current().unpark();
        let start = Instant::now();
        gmp::park_timeout(millis(10));
        assert!(start.elapsed() >= millis(10));
    };
    limited(test);
    limited_on(1, test);
}

#[test]
fn a_ready_that_races_with_a_timeout_ends_one_park_and_no_later_wait() {
    limited_on(2, || {
        let (main, stop) = (gmp::current(), Flag::default());
        let span = |random: &mut fastrand::Rng| Duration::from_micros(random.u64(..100));
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut random = fastrand::Rng::with_seed(4);
                while !stop.is_set() {
                    thread::sleep(span(&mut random));
                    main.ready();
                }
            });
            let (mut random, mut early) = (fastrand::Rng::with_seed(5), 0);
            for _ in 0..scaled(2_000, 500) {
                gmp::park_timeout(span(&mut random));
                let deadline = Instant::now() + span(&mut random);
                sleep_until(deadline);
                early += usize::from(Instant::now() < deadline);
            }
            stop.set();
            assert_eq!(early, 0);
        });
    });
}

#[test]
fn block_on_parks_only_its_goroutine_and_leaves_the_token_alone() {
    limited(|| {
        single_thread().run(|| {
            gmp::current().ready();
            let mut polls = 0;
            gmp::block_on(poll_fn(|cx| {
                polls += 1;
                let waker = cx.waker().clone();
                match polls {
                    1 => waker.wake(),
                    2 => drop(gmp::go(|| waker.wake())),
                    3 => drop(thread::spawn(|| waker.wake())),
                    _ => return Poll::Ready(()),
                }
                Poll::Pending
            }));
            gmp::park();
        });
    });
}

#[test]
fn a_handle_is_a_future_of_the_outcome() {
    let test = || {
        let slow = gmp::go(|| {
            gmp::sleep(millis(5));
            7
        });
        let outcomes = gmp::block_on(async { (slow.await, gmp::go(|| fail("awaited")).await) });
        assert_eq!(
            (outcomes.0.unwrap(), failure(outcomes.1).as_str()),
            (7, "awaited")
        );
    };
    limited(test);
    limited_on(1, test);
}

/// A waker that counts, and does something when it is dropped.
struct Probe(
    Count,
    #[expect(dead_code, reason = "it is only dropped")] Mutex<OnDrop>,
);

impl Wake for Probe {
    fn wake(self: Arc<Self>) {
        self.0.bump();
    }
}

fn poll_once<T>(handle: &mut gmp::JoinHandle<T>, wakes: &Count, on_drop: OnDrop) {
    let waker = Waker::from(Arc::new(Probe(wakes.clone(), on_drop.into())));
    assert!(
        Pin::new(handle)
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
}

#[test]
fn only_the_latest_poll_is_woken_and_every_waker_is_dropped() {
    limited_on(1, || {
        let [earlier, latest, drops] = [(); 3].map(|()| Count::default());
        let [mut finished, mut detached] = [(); 2].map(|()| gmp::go(gmp::park));
        poll_once(&mut finished, &earlier, drops.on_drop());
        poll_once(&mut finished, &latest, drops.on_drop());
        poll_once(&mut detached, &earlier, drops.on_drop());
        finished.goroutine().ready();
        drop(detached);
        eventually(|| drops.get() == 3);
        assert_eq!((earlier.get(), latest.get()), (0, 1));
    });
}

#[test]
fn a_join_after_a_poll_lets_the_old_waker_wait_as_it_is_dropped() {
    isolated(|| {
        single_thread().run(|| {
            let (mut child, was_early) = (gmp::go(gmp::park), Flag::default());
            let (goroutine, own) = (child.goroutine(), was_early.clone());
            let wait = OnDrop::new(move || {
                let deadline = Instant::now() + millis(50);
                goroutine.ready();
                sleep_until(deadline);
                if Instant::now() < deadline {
                    own.set();
                }
            });
            poll_once(&mut child, &Count::default(), wait);
            child.join().unwrap();
            assert!(!was_early.is_set());
        });
    });
}

#[test]
fn sleeps_overlap_on_one_thread_and_never_end_early() {
    limited(|| {
        single_thread().run(|| {
            let endless = gmp::go(|| gmp::sleep(Duration::MAX));
            let distant = gmp::go(|| gmp::sleep(Duration::from_secs(1 << 40)));
            let sleep = |micros| {
                let (start, span) = (Instant::now(), Duration::from_micros(micros));
                gmp::sleep(span);
                assert!(start.elapsed() >= span);
            };
            gmp::scope(|scope| (0..200).for_each(|n| _ = scope.go(move || sleep(n * 100))));
            assert!(!endless.is_finished() && !distant.is_finished());
        });
    });
}

#[test]
fn after_func_runs_its_closure_once_in_a_new_goroutine_and_never_early() {
    let test = || {
        let ((tx, rx), start) = (gmp::chan::unbounded(), Instant::now());
        let call = after_func(millis(5), move || {
            tx.send((gmp::current(), gmp::max_procs())).unwrap()
        });
        let (goroutine, procs) = rx.recv().unwrap();
        assert!(start.elapsed() >= millis(5) && goroutine != gmp::current());
        assert_eq!(procs, gmp::max_procs());
        assert!(!call.stop() && !call.reset(millis(0)) && rx.recv().is_err());
    };
    limited(test);
    limited_on(7, test);
}

#[test]
fn after_func_can_be_stopped_or_brought_forward() {
    limited_on(1, || {
        let (runs, drops) = (Count::default(), Count::default());
        let [stopped, hastened] = [Duration::MAX, 2 * HANG].map(|delay| {
            let (runs, held) = (runs.clone(), drops.on_drop());
            after_func(delay, move || drop((runs.bump(), held)))
        });
        assert!(stopped.stop() && !stopped.stop() && !stopped.reset(millis(0)));
        assert_eq!((runs.get(), drops.get()), (0, 1));
        assert!(
            thread::spawn(move || hastened.reset(millis(1)))
                .join()
                .unwrap()
        );
        eventually(|| (runs.get(), drops.get()) == (1, 2));
    });
}
