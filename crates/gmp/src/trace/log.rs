//! The events of a trace, as they are collected.

use crate::identity::Identity;
use crate::lock;
use crate::sched::{G, Machine, Site};
use gmp_park::Reason;
use gmp_proc::Event;
use gmp_timer::{Clock, Monotonic, Tick};
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

/// The most events that one trace keeps.
const CAPACITY: u64 = 500_000;
const SHARDS: usize = 16;

/// A goroutine, in a form that outlives it.
#[derive(Clone)]
pub(crate) struct Who {
    pub(crate) id: u64,
    pub(crate) site: Site,
    identity: Option<Arc<Identity>>,
}

impl Who {
    pub(crate) fn of(g: G) -> Self {
        let is_named = g.known_identity().is_some_and(|it| it.name.is_some());
        Self {
            id: g.id(),
            site: g.site(),
            identity: is_named.then(|| g.identity()),
        }
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.identity.as_ref()?.name.as_deref()
    }
}

/// The id, and the name with anything unprintable escaped.
impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)?;
        self.name().map_or(Ok(()), |name| write!(f, " {name:?}"))
    }
}

/// Why a goroutine left its M.
#[derive(Clone, Copy)]
pub(crate) enum End {
    Wait(Reason),
    Yield,
    Finish,
}

pub(crate) enum What {
    /// The M runs this goroutine, on this P.
    Run(Who, Option<u16>),
    Stop(End),
    /// The M, or another thread, made a goroutine runnable.
    Ready {
        id: u64,
        is_new: bool,
    },
    Sched(Event),
}

pub(super) struct Record {
    pub(super) at: Tick,
    pub(super) machine: Option<u32>,
    pub(super) what: What,
}

#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<Vec<Record>>);

/// A runtime's events. The atomics order nothing: the shards' locks and a freeze do.
#[derive(Default)]
pub(crate) struct Log {
    /// When the present trace began. Its lock is held while one starts or ends.
    pub(super) started: Mutex<Option<Tick>>,
    is_open: AtomicBool,
    offered: AtomicU64,
    /// An M always uses the same one, so its events stay in order even if their times are equal.
    shards: [Shard; SHARDS],
}

impl Log {
    /// Adds an event, if a trace is being recorded and has room.
    pub(crate) fn add(&self, machine: Option<&Machine>, what: impl FnOnce() -> What) {
        if !self.is_open.load(Relaxed) {
            return;
        }
        let machine = machine.map(|machine| machine.id() as u32);
        let mut shard = lock(&self.shards[machine.unwrap_or(0) as usize % SHARDS].0);
        // `close` may have emptied this shard since the first look.
        if self.is_open.load(Relaxed) && self.offered.fetch_add(1, Relaxed) < CAPACITY {
            let (at, what) = (Monotonic.now(), what());
            shard.push(Record { at, machine, what });
        }
    }

    pub(super) fn open(&self) {
        self.is_open.store(true, Relaxed);
    }

    /// The events in order of time, the number that found no room, and a time after them all.
    pub(super) fn close(&self) -> (Vec<Record>, u64, Tick) {
        self.is_open.store(false, Relaxed);
        let take = |shard: &Shard| std::mem::take(&mut *lock(&shard.0));
        let mut records: Vec<_> = self.shards.iter().flat_map(take).collect();
        records.sort_by_key(|record| record.at);
        let dropped = self.offered.swap(0, Relaxed).saturating_sub(CAPACITY);
        (records, dropped, Monotonic.now())
    }
}
