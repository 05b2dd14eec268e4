//! The kernel's event queue, and the one thread at a time that waits in it.

use crate::readiness::Readiness;
use crate::sys::{self, Alarm};
use crate::table::{INTERNAL, Table};
use gmp_park::Park;
use gmp_park::shim::atomic::{AtomicU8, AtomicUsize, Ordering};
use gmp_park::shim::{Mutex, MutexGuard};
use mio::{Events, Poll, Registry, Token, Waker, unix::SourceFd};
use std::os::fd::RawFd;
use std::sync::{Arc, PoisonError, TryLockError};
use std::time::{Duration, Instant};
use std::{fmt, io};

/// The most events that one poll collects. The rest wait for the next.
const BATCH: usize = 256;

const BLOCKED: u8 = 1;
const INTERRUPTED: u8 = 2;

/// How long a poll may block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Not at all. It leaves a pending [`interrupt`](Poller::interrupt) in place.
    Now,
    /// Until this time at most.
    Until(Instant),
    /// Until an event or an interrupt.
    Forever,
}

/// Watches the descriptors of [`Source`](crate::Source)s, for as long as some thread polls it.
pub struct Poller<P: Park> {
    driver: Mutex<Driver<P>>,
    /// `None` after `shut_down`. Locked after `driver` and before a `Readiness`.
    table: Mutex<Sources<P>>,
    /// The table's length. Only a hint, so it is relaxed.
    sources: AtomicUsize,
    registry: Registry,
    /// `BLOCKED` and `INTERRUPTED`.
    state: AtomicU8,
    bell: Waker,
}

type Sources<P> = Option<Table<Arc<Readiness<P>>>>;

struct Driver<P: Park> {
    poll: Poll,
    alarm: Alarm,
    /// Collected and not yet dispatched.
    events: Events,
    released: Vec<P::Waker>,
}

impl<P: Park> Poller<P> {
    /// A poller with no sources.
    ///
    /// # Errors
    ///
    /// If the process is out of descriptors.
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        Ok(Self {
            table: Mutex::new(Some(Table::new())),
            sources: AtomicUsize::new(0),
            registry: poll.registry().try_clone()?,
            state: AtomicU8::new(0),
            bell: Waker::new(poll.registry(), INTERNAL)?,
            driver: Mutex::new(Driver {
                alarm: Alarm::new(poll.registry(), INTERNAL)?,
                poll,
                events: Events::with_capacity(BATCH),
                released: Vec::new(),
            }),
        })
    }

    /// The right to poll, once no other thread has it.
    pub fn lock(&self) -> PollGuard<'_, P> {
        let driver = self.driver.lock().unwrap_or_else(PoisonError::into_inner);
        PollGuard {
            poller: self,
            driver,
        }
    }

    /// The right to poll, unless another thread has it.
    pub fn try_lock(&self) -> Option<PollGuard<'_, P>> {
        let driver = match self.driver.try_lock() {
            Ok(driver) => driver,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(PollGuard {
            poller: self,
            driver,
        })
    }

    /// Ends the blocking wait that is under way, or else the next one. Interrupts that come
    /// together count as one. The waiter sees what the caller wrote before.
    pub fn interrupt(&self) {
        // Release pairs with the swap that ends `PollGuard::wait`.
        if self.state.fetch_or(INTERRUPTED, Ordering::Release) == BLOCKED {
            self.bell.wake().expect("cannot interrupt the poller");
        }
    }

    /// Whether any descriptor is registered. If none is, a poll that does not block is in vain.
    #[inline]
    pub fn has_sources(&self) -> bool {
        self.sources.load(Ordering::Relaxed) != 0
    }

    /// How many calls wait for this poller. It visits every source.
    pub fn waiters(&self) -> usize {
        self.table()
            .iter()
            .flat_map(Table::values)
            .map(|source| source.waiters())
            .sum()
    }

    /// Lets go of every source and refuses new ones. Calls that wait, now or later, register
    /// their source with the poller that they name then.
    pub fn shut_down(&self) {
        let table = self.edit(Option::take);
        table
            .iter()
            .flat_map(Table::values)
            .for_each(|source| source.unwatch());
    }

    /// Whether [`shut_down`](Self::shut_down) has been called.
    pub fn is_shut_down(&self) -> bool {
        self.table().is_none()
    }

    fn table(&self) -> MutexGuard<'_, Sources<P>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn edit<R>(&self, change: impl FnOnce(&mut Sources<P>) -> R) -> R {
        let mut table = self.table();
        let result = change(&mut table);
        self.sources
            .store(table.as_ref().map_or(0, Table::len), Ordering::Relaxed);
        result
    }

    /// Starts to watch `fd`. `None` means that the poller has been shut down.
    pub(crate) fn add(&self, fd: RawFd, source: &Arc<Readiness<P>>) -> io::Result<Option<Token>> {
        let entered = self.edit(|table| {
            let token = table.as_mut()?.insert(Arc::clone(source));
            // Under the table's lock, so that a `shut_down` undoes it afterwards.
            Some(token.inspect(|_| source.watch()))
        });
        let Some(token) = entered else {
            return Ok(None);
        };
        let token = token.ok_or_else(|| io::Error::other("the poller has too many descriptors"))?;
        if let Err(error) = self
            .registry
            .register(&mut SourceFd(&fd), token, sys::INTEREST)
        {
            self.forget(token);
            source.unwatch();
            return Err(error);
        }
        Ok(Some(token))
    }

    pub(crate) fn remove(&self, fd: RawFd, token: Token) {
        // Closing `fd` would not do, since a duplicate keeps the registration alive. This fails
        // only if the descriptor was closed behind our back, and the token is dead either way.
        let _ = self.registry.deregister(&mut SourceFd(&fd));
        self.forget(token);
    }

    fn forget(&self, token: Token) {
        self.edit(|table| table.as_mut().map(|table| table.remove(token)));
    }
}

impl<P: Park> fmt::Debug for Poller<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Poller")
            .field("sources", &self.sources)
            .finish_non_exhaustive()
    }
}

/// The right to poll.
pub struct PollGuard<'a, P: Park> {
    poller: &'a Poller<P>,
    driver: MutexGuard<'a, Driver<P>>,
}

impl<P: Park> PollGuard<'_, P> {
    /// Collects events, and says whether there are any to dispatch. It may return early. Events
    /// that nobody dispatched are kept, and end the next wait at once.
    pub fn wait(&mut self, until: Wait) -> bool {
        if self.has_events() {
            return true;
        }
        let timeout = match until {
            Wait::Now => return self.poll(Some(Duration::ZERO)),
            Wait::Forever => None,
            Wait::Until(deadline) => match Instant::now() {
                now if now < deadline => self.driver.alarm.set(now, deadline),
                _ => Some(Duration::ZERO),
            },
        };
        let state = &self.poller.state;
        // All changes of `state` are in one order: either we see the interrupt or it sees us.
        let interrupted = state.fetch_or(BLOCKED, Ordering::Relaxed) == INTERRUPTED;
        let any = self.poll(if interrupted {
            Some(Duration::ZERO)
        } else {
            timeout
        });
        // Acquire pairs with `interrupt`.
        state.swap(0, Ordering::Acquire);
        any
    }

    fn poll(&mut self, timeout: Option<Duration>) -> bool {
        let Driver { poll, events, .. } = &mut *self.driver;
        match poll.poll(events, timeout) {
            Ok(()) => self.has_events(),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => false,
            Err(error) => panic!("the poller's descriptor no longer works: {error}"),
        }
    }

    fn has_events(&self) -> bool {
        self.driver
            .events
            .iter()
            .any(|event| event.token() != INTERNAL)
    }

    /// Applies the collected events, and gives `wake` each waiter that they release. `wake` owes
    /// it its one wake-up, and runs under no lock but this guard.
    pub fn dispatch(&mut self, wake: impl FnMut(P::Waker)) {
        if !self.has_events() {
            return;
        }
        let Driver {
            events, released, ..
        } = &mut *self.driver;
        if let Some(table) = &*self.poller.table() {
            for event in &*events {
                if let Some(source) = table.get(event.token()) {
                    source.notify(event, released);
                }
            }
        }
        events.clear();
        released.drain(..).for_each(wake);
    }

    /// [`dispatch`](Self::dispatch) with [`Park::wake`].
    pub fn wake(&mut self) {
        // SAFETY: `dispatch` gives us each waiter's one wake-up.
        self.dispatch(|waker| unsafe { P::wake(waker) });
    }
}

impl<P: Park> fmt::Debug for PollGuard<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PollGuard").field(self.poller).finish()
    }
}
