//! A goroutine or a plain thread that plays a part, and does something else at random between steps.

use crate::caps;
use crate::ledger::Ticket;
use crate::watchdog::Intended;
use fastrand::Rng;
use gmp::Runtime;
use std::any::Any;
use std::cell::Cell;
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::time::{Duration, Instant};
use std::{mem, thread};

pub(crate) type Part<'a> = Box<dyn FnOnce(&mut Actor) + Send + 'a>;

pub(crate) struct Actor {
    pub(crate) rng: Rng,
    /// Spawning from a plain thread would start the default runtime, which never goes away.
    is_goroutine: bool,
    /// One step in so many is followed by a distraction.
    calm: u32,
}

/// The value of a goroutine that has ended, or `None` if a cap kept it from starting.
pub(crate) fn started<T>(outcome: Result<T, Box<dyn Any + Send>>) -> Option<T> {
    let error = match outcome {
        Ok(value) => return Some(value),
        Err(error) => error,
    };
    let cause = error.downcast_ref::<String>();
    let refused = cause.is_some_and(|cause| cause.contains("could not start"));
    assert!(refused && caps::apply(), "a goroutine failed: {cause:?}");
    None
}

pub(crate) fn compute(span: Duration) {
    let start = Instant::now();
    while start.elapsed() < span {
        (0..1000).for_each(|n| _ = black_box(n));
    }
}

fn descend(depth: usize, bottom: &mut dyn FnMut()) {
    let frame = black_box([depth as u8; 1024]);
    match depth {
        0 => bottom(),
        _ => descend(depth - 1, bottom),
    }
    assert!(black_box(&frame).iter().all(|&byte| byte == depth as u8));
}

impl Actor {
    pub(crate) fn new(mut rng: Rng) -> Self {
        Self {
            calm: 1 << rng.u32(1..8),
            is_goroutine: true,
            rng,
        }
    }

    /// Wraps `part` as the closure for a goroutine that must run once.
    pub(crate) fn cast<T, F>(&mut self, part: F) -> impl FnOnce() -> T + Send + use<T, F>
    where
        F: FnOnce(&mut Self) -> T + Send,
    {
        let (ticket, mut actor) = (Ticket::new(), self.fork());
        move || {
            ticket.punch();
            part(&mut actor)
        }
    }

    fn fork(&mut self) -> Self {
        Self {
            rng: self.rng.fork(),
            is_goroutine: true,
            calm: self.calm,
        }
    }

    /// A span that is likely to race with whatever else goes on.
    pub(crate) fn moment(&mut self) -> Duration {
        let most = 1 << self.rng.u32(..21);
        Duration::from_nanos(self.rng.u64(..most))
    }

    /// Runs the parts at once, and waits for them all. Most are goroutines of this runtime; some are
    /// plain threads, or goroutines of `other`.
    pub(crate) fn ensemble(&mut self, other: &Runtime, parts: Vec<Part<'_>>) {
        thread::scope(|threads| {
            gmp::scope(|scope| {
                let mut handles = Vec::new();
                for part in parts {
                    let place = self.rng.u8(..16);
                    let part = self.cast(move |actor| {
                        actor.is_goroutine = place != 0;
                        part(actor);
                    });
                    match place {
                        0 => match thread::Builder::new().spawn_scoped(threads, part) {
                            Ok(_) => {}
                            Err(error) => assert!(caps::apply(), "{error}"),
                        },
                        1 | 2 => handles.push(scope.go(|| {
                            started(catch_unwind(AssertUnwindSafe(|| other.run(part))));
                        })),
                        _ => handles.push(scope.go(part)),
                    }
                }
                handles.into_iter().for_each(|it| _ = started(it.join()));
            });
        });
    }

    /// Perhaps does something that moves, blocks or disturbs the caller, whose TLS must survive it.
    pub(crate) fn fidget(&mut self) {
        thread_local!(static MARK: Cell<u64> = const { Cell::new(0) });
        if self.rng.u32(..self.calm) == 0 {
            let mark = self.rng.u64(..);
            let outer = MARK.replace(mark);
            self.distraction();
            assert_eq!(MARK.replace(outer), mark);
        }
    }

    fn distraction(&mut self) {
        let moment = self.moment();
        match self.rng.u32(..1000) {
            0..400 => gmp::yield_now(),
            400..550 => gmp::sleep(moment),
            550..600 => gmp::park_timeout(moment),
            600..650 => gmp::blocking(|| thread::sleep(moment)),
            650..700 => thread::sleep(moment),
            700..780 => compute(moment / 8),
            780 => compute(Duration::from_millis(self.rng.u64(5..30))),
            781..800 => descend(self.rng.usize(..100), &mut gmp::yield_now),
            800..840 => {
                let _locked = gmp::lock_os_thread();
                gmp::sleep(moment);
            }
            840..860 => {
                let unwind = || {
                    let _waits = Waits;
                    panic_any(Intended);
                };
                assert!(catch_unwind(unwind).is_err());
            }
            _ if !self.is_goroutine => {}
            860..880 => _ = gmp::set_max_procs(self.procs()).unwrap(),
            880..900 => assert!(gmp::stats().goroutines > 0),
            900..903 => {
                let (dump, me) = (gmp::dump(), gmp::current().id());
                let mine = dump.goroutines().iter().filter(|it| it.id() == me).count();
                assert!(mine == 1 && !dump.to_string().is_empty(), "{me}: {dump}");
            }
            903..910 => drop(gmp::go(self.cast(|_| mem::forget(gmp::lock_os_thread())))),
            _ => drop(gmp::go(self.cast(Self::fidget))),
        }
    }

    /// From 1 to 64, and mostly few.
    pub(crate) fn procs(&mut self) -> usize {
        let most = 1 << self.rng.u32(..=6);
        self.rng.usize(1..=most)
    }
}

/// Yields when it is dropped, and must be unwinding afterwards exactly if it was before.
struct Waits;

impl Drop for Waits {
    fn drop(&mut self) {
        let was_panicking = thread::panicking();
        gmp::yield_now();
        assert_eq!(thread::panicking(), was_panicking);
    }
}
