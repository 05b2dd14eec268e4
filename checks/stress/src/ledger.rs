//! Counts what becomes of each value and each goroutine of a program.

use crate::{caps, watchdog};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::{fmt, ops};

/// How often each value has been dropped. The counts are read once the program is over.
static DROPS: [AtomicU8; 1 << 20] = [const { AtomicU8::new(0) }; 1 << 20];
static ISSUED: AtomicUsize = AtomicUsize::new(0);
static RAN: AtomicUsize = AtomicUsize::new(0);
static REFUSED: AtomicUsize = AtomicUsize::new(0);
static ABANDONED: AtomicUsize = AtomicUsize::new(0);

/// Something that must be dropped exactly once.
#[derive(Debug)]
pub(crate) struct Value(usize);

impl Value {
    pub(crate) fn new() -> Self {
        Self(ISSUED.fetch_add(1, Relaxed))
    }

    pub(crate) fn id(&self) -> usize {
        self.0
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        let before = DROPS[self.0].fetch_add(1, Relaxed);
        assert_eq!(before, 0, "{self:?} was dropped twice");
    }
}

/// A goroutine's right to run. It must be used exactly once, unless a cap keeps it from starting.
pub(crate) struct Ticket(Option<Value>);

impl Ticket {
    pub(crate) fn new() -> Self {
        Self(Some(Value::new()))
    }

    pub(crate) fn punch(mut self) {
        self.0 = None;
        RAN.fetch_add(1, Relaxed);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.0.is_some() {
            assert!(caps::apply(), "a goroutine was dropped without running");
            REFUSED.fetch_add(1, Relaxed);
        }
    }
}

pub(crate) fn count_abandoned(goroutines: usize) {
    ABANDONED.fetch_add(goroutines, Relaxed);
}

/// Whether every goroutine of this program has got its stack so far.
pub(crate) fn none_refused() -> bool {
    REFUSED.load(Relaxed) == 0
}

#[derive(Default)]
pub(crate) struct Totals {
    values: usize,
    ran: usize,
    refused: usize,
    pub(crate) abandoned: usize,
}

/// Waits until every value has been dropped, and starts afresh.
pub(crate) fn audit() -> Totals {
    let values = ISSUED.swap(0, Relaxed);
    let start = std::time::Instant::now();
    for (id, drops) in DROPS[..values].iter().enumerate() {
        // A dropped runtime's last worker may still be dropping closures that never started.
        watchdog::until(|| {
            assert!(start.elapsed() < watchdog::HANG / 2, "value {id} is lost");
            drops.swap(0, Relaxed) == 1
        });
    }
    Totals {
        values,
        ran: RAN.swap(0, Relaxed),
        refused: REFUSED.swap(0, Relaxed),
        abandoned: ABANDONED.swap(0, Relaxed),
    }
}

impl ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.values += other.values;
        self.ran += other.ran;
        self.refused += other.refused;
        self.abandoned += other.abandoned;
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} values, {} goroutines run, {} refused, {} abandoned",
            self.values, self.ran, self.refused, self.abandoned
        )
    }
}
