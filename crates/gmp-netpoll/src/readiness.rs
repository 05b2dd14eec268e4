//! What is known of one descriptor, and who waits for it. The README argues why no event is lost.

use crate::queue::{Queue, RELAY, Waiter};
use crate::sys;
use gmp_park::shim::atomic::{AtomicU64, Ordering};
use gmp_park::shim::{Mutex, MutexGuard};
use gmp_park::{Claim, Park, Reason};
use gmp_timer::{Monotonic, Tick};
use mio::event::Event;
use std::sync::PoisonError;

/// What an operation may have to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// Data, the end of the stream, or a connection to accept.
    Read,
    /// Room to write, or the end of a connect.
    Write,
}

const BOTH: [Direction; 2] = [Direction::Read, Direction::Write];

/// One direction's count of events, above two flags that never clear.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Status(u64);

impl Status {
    const CLOSED: u64 = 1;
    /// A transfer may stop short although the next would not block.
    const BOUNDARY: u64 = 2;
    const EVENT: u64 = 4;

    pub(crate) fn is_closed(self) -> bool {
        self.0 & Self::CLOSED != 0
    }

    pub(crate) fn trusts_short_transfers(self) -> bool {
        sys::REPORTS_BOUNDARIES && self.0 & Self::BOUNDARY == 0
    }
}

/// The part of one direction that an operation reads without the lock.
pub(crate) struct Side {
    /// Written under the lock.
    status: AtomicU64,
    /// A status after which the descriptor was found to block. An old one only costs a system
    /// call, and it guards no memory, so it is relaxed.
    exhausted: AtomicU64,
    /// A `Tick`. Written under the lock, where a waiter checks it again, so it is relaxed.
    deadline: AtomicU64,
}

impl Side {
    fn new() -> Self {
        Self {
            status: AtomicU64::new(Status::EVENT),
            exhausted: AtomicU64::new(0),
            deadline: AtomicU64::new(Tick::NEVER.0),
        }
    }

    #[inline]
    pub(crate) fn status(&self) -> Status {
        // Pairs with the store in `raise`: the system call that follows comes after the event.
        Status(self.status.load(Ordering::Acquire))
    }

    /// Counts an event. The caller holds the lock.
    #[inline]
    fn raise(&self, flags: u64) {
        let raised = (self.status.load(Ordering::Relaxed) + Status::EVENT) | flags;
        // Pairs with the load in `status`.
        self.status.store(raised, Ordering::Release);
    }

    #[inline]
    pub(crate) fn is_exhausted(&self, seen: Status) -> bool {
        self.exhausted.load(Ordering::Relaxed) == seen.0
    }

    #[inline]
    pub(crate) fn exhaust(&self, seen: Status) {
        self.exhausted.store(seen.0, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Tick {
        Tick(self.deadline.load(Ordering::Relaxed))
    }
}

/// How a wait ended.
pub(crate) enum Waited {
    /// Something changed, so look again.
    Changed,
    /// The same, and the caller must `relay` when it leaves.
    FirstOfMany,
    TimedOut,
    /// No poller watches the descriptor, so nothing would end the wait.
    Unwatched,
}

struct Waiting<P: Park> {
    queues: [Queue<P>; 2],
    watched: bool,
}

pub(crate) struct Readiness<P: Park> {
    sides: [Side; 2],
    /// Nothing is woken while it is held, and nothing is locked except to file a will.
    waiting: Mutex<Waiting<P>>,
}

impl<P: Park> Readiness<P> {
    pub(crate) fn new() -> Self {
        Self {
            sides: [Side::new(), Side::new()],
            waiting: Mutex::new(Waiting {
                queues: [Queue::new(), Queue::new()],
                watched: false,
            }),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Waiting<P>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(crate) fn side(&self, direction: Direction) -> &Side {
        &self.sides[direction as usize]
    }

    pub(crate) fn is_closed(&self) -> bool {
        // `close` marks this side first, so whoever has seen either mark sees this one.
        self.side(Direction::Read).status().is_closed()
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.lock().watched
    }

    pub(crate) fn waiters(&self) -> usize {
        self.lock().queues.iter().map(Queue::len).sum()
    }

    /// Parks until the status is no longer `seen`, the deadline is no longer `deadline`, or the
    /// earlier of `deadline` and `limit` has come.
    pub(crate) fn wait(
        &self,
        direction: Direction,
        seen: Status,
        deadline: Tick,
        limit: Tick,
    ) -> Waited {
        let until = Monotonic::instant(deadline.min(limit));
        let (side, mut waiting) = (self.side(direction), self.lock());
        if side.status() != seen || side.deadline() != deadline {
            return Waited::Changed;
        }
        if !waiting.watched {
            return Waited::Unwatched;
        }
        let relay = || self.relay(direction);
        let waiter = Waiter::new(&relay);
        // SAFETY: a park does not unwind, and ends by a wake-up or by the timeout handled below.
        unsafe { waiting.queues[direction as usize].push(&waiter) };
        drop(waiting);
        let reason = match direction {
            Direction::Read => Reason::IoRead,
            Direction::Write => Reason::IoWrite,
        };
        // SAFETY: the waker is published once, and `release` gives it only to the claim's winner.
        unsafe { P::park_until(reason, until, &waiter.claim) };
        match waiter.claim.winner() {
            Some(Claim::TIMED_OUT) => {
                // SAFETY: it was pushed on this queue.
                unsafe { self.lock().queues[direction as usize].remove(&waiter) };
                Waited::TimedOut
            }
            Some(RELAY) => {
                // SAFETY: `release` filed it before it gave out our wake-up.
                unsafe { waiter.will.revoke(reason) };
                Waited::FirstOfMany
            }
            _ => Waited::Changed,
        }
    }

    /// Counts `event`, and adds the first waiter of each direction that it concerns to `released`.
    pub(crate) fn notify(&self, event: &Event, released: &mut Vec<P::Waker>) {
        let read_stops = event.is_error() || event.is_read_closed() || event.is_priority();
        let write_stops = event.is_error() || event.is_write_closed();
        let news = [
            (event.is_readable(), read_stops),
            (event.is_writable(), write_stops),
        ];
        let mut waiting = self.lock();
        for (direction, (ready, stops)) in BOTH.into_iter().zip(news) {
            if ready || stops {
                self.side(direction)
                    .raise(if stops { Status::BOUNDARY } else { 0 });
                released.extend(waiting.queues[direction as usize].release());
            }
        }
    }

    /// Wakes the next waiter, unless the descriptor is known to block.
    #[cold]
    pub(crate) fn relay(&self, direction: Direction) {
        let side = self.side(direction);
        if side.is_exhausted(side.status()) {
            return;
        }
        let next = self.lock().queues[direction as usize].release();
        if let Some(waker) = next {
            // SAFETY: `release` gave us its one wake-up.
            unsafe { P::wake(waker) };
        }
    }

    /// Makes `change` under the lock, and has every waiter in `directions` look again.
    fn announce(&self, directions: &[Direction], change: impl FnOnce(&mut Waiting<P>)) {
        let mut waiting = self.lock();
        change(&mut waiting);
        let mut released = Vec::new();
        for &direction in directions {
            while let Some(waker) = waiting.queues[direction as usize].release() {
                released.push(waker);
            }
        }
        drop(waiting);
        for waker in released {
            // SAFETY: `release` gave us its one wake-up.
            unsafe { P::wake(waker) };
        }
    }

    pub(crate) fn set_deadline(&self, direction: Direction, deadline: Tick) {
        let side = self.side(direction);
        self.announce(&[direction], |_| {
            side.deadline.store(deadline.0, Ordering::Relaxed)
        });
    }

    pub(crate) fn close(&self) {
        self.announce(&BOTH, |_| {
            self.sides
                .iter()
                .for_each(|side| side.raise(Status::CLOSED))
        });
    }

    pub(crate) fn watch(&self) {
        self.lock().watched = true;
    }

    pub(crate) fn unwatch(&self) {
        self.announce(&BOTH, |waiting| waiting.watched = false);
    }
}
