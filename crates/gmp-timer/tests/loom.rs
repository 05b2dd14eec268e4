//! Models of timers that several threads share.
#![cfg(loom)]

use gmp_timer::{Tick, Timers};
use loom::sync::Arc;
use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Runs `check` against a thread that fires one timer, whose callback sets a flag.
fn against_fire(check: fn(&Timers<()>, gmp_timer::Key, &AtomicBool)) {
    loom::model(move || {
        let shared = Arc::new((Timers::new(), AtomicBool::new(false)));
        let (key, _) = shared.0.insert(Tick(1), ());
        let checking = loom::thread::spawn({
            let shared = shared.clone();
            move || check(&shared.0, key, &shared.1)
        });
        // On the first thread, or loom never tries a lone load in `check` after this call's store.
        shared
            .0
            .fire(Tick(1), 1, |()| shared.1.store(true, Relaxed));
        checking.join().unwrap();
        assert_eq!(shared.0.next(), Tick::NEVER);
    });
}

#[test]
fn cancel_gets_the_value_or_sees_its_callback_finished() {
    against_fire(|timers, key, fired| {
        assert_ne!(timers.cancel(key).is_some(), fired.load(Relaxed))
    });
}

#[test]
fn whoever_sees_a_timer_gone_sees_what_it_did() {
    against_fire(|timers, _, fired| assert!(timers.next() == Tick(1) || fired.load(Relaxed)));
}

#[test]
fn a_stale_key_does_not_cancel_its_slots_next_timer() {
    against_fire(|timers, key, _| {
        let (later, _) = timers.insert(Tick(2), ());
        timers.cancel(key);
        assert_eq!(timers.next(), Tick(2));
        assert_eq!(timers.cancel(later), Some(()));
    });
}
