//! Wakes futures that wait on a timed channel.
//!
//! A parked receiver keeps time by its own deadline, but a future has no way to. One thread serves
//! them all. It starts with the first such future and ends when none has come for a while.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

const LINGER: Duration = Duration::from_secs(1);

type Key = (Instant, u64);

struct Alarms {
    wakers: BTreeMap<Key, Waker>,
    serial: u64,
    running: bool,
}

static ALARMS: Mutex<Alarms> = Mutex::new(Alarms {
    wakers: BTreeMap::new(),
    serial: 0,
    running: false,
});
static EARLIER: Condvar = Condvar::new();

fn alarms() -> MutexGuard<'static, Alarms> {
    ALARMS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A wake-up at an instant, which dropping cancels.
pub(super) struct Alarm(Key);

impl Alarm {
    pub(super) fn set(due: Instant, waker: Waker) -> Self {
        let mut alarms = alarms();
        if !alarms.running {
            thread::Builder::new()
                .name("gmp-sync alarm".into())
                .spawn(ring)
                .expect("cannot start the thread that wakes futures on timer channels");
            alarms.running = true;
        }
        alarms.serial += 1;
        let key = (due, alarms.serial);
        if alarms
            .wakers
            .first_key_value()
            .is_none_or(|(first, _)| key < *first)
        {
            EARLIER.notify_one();
        }
        alarms.wakers.insert(key, waker);
        Self(key)
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // The waker is dropped after the unlock.
        let _waker = alarms().wakers.remove(&self.0);
    }
}

fn ring() {
    let mut guard = alarms();
    loop {
        let now = Instant::now();
        let pause = match guard.wakers.first_entry() {
            Some(first) if first.key().0 <= now => {
                let waker = first.remove();
                drop(guard);
                // The panic hook has reported it, and the other futures still need this thread.
                let _ = panic::catch_unwind(AssertUnwindSafe(|| waker.wake()));
                guard = alarms();
                continue;
            }
            Some(first) => first.key().0 - now,
            None => LINGER,
        };
        let (woken, wait) = EARLIER
            .wait_timeout(guard, pause)
            .unwrap_or_else(PoisonError::into_inner);
        guard = woken;
        if wait.timed_out() && guard.wakers.is_empty() {
            guard.running = false;
            return;
        }
    }
}
