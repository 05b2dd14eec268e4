//! Waiting for the first of several channel operations.
//!
//! A select first tries its arms one lock at a time, in random order. If none is ready it links a
//! waiter into every channel, all sharing one claim, so that exactly one party can end the wait. If
//! it finds a channel ready on the way, it wins that claim itself and starts again.

mod arm;
pub(crate) mod macros;
mod set;

pub use arm::Arm;
pub use set::{Select, SelectedOperation};

use crate::chan::{Readiness, Side};
use crate::patience::{Patience, earlier};
use crate::waiter::{BID, Outcome, Role, Waiter, Wake};
use arm::Attempt;
use gmp_park::{Claim, Park, Reason, Will};
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::{ptr, slice};

/// Which of several ready arms wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Each is as likely as any other.
    Fair,
    /// The first.
    Biased,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    /// To carry out an operation.
    Perform,
    /// To learn that one is ready.
    Observe,
}

/// The arm that won.
struct Choice {
    /// Its place in the slice of arms, which a select reorders.
    position: usize,
    /// Whether its slot holds a value or a permit. If not, the channel is disconnected.
    filled: bool,
}

enum Waited {
    Served(usize),
    /// This arm's time came first. However late the wake-up, it goes before those due after it.
    Due(usize),
    Retry,
    TimedOut,
}

struct Selection<'s, 'a, P: Park> {
    arms: &'s mut [Arm<'a, P>],
    /// Room for one waiter per arm.
    waiters: &'s mut [MaybeUninit<Waiter<P>>],
    /// The slot of arms that have none of their own. It has room for any of them.
    shared_slot: *mut (),
    order: Order,
    goal: Goal,
}

impl<P: Park> Selection<'_, '_, P> {
    #[inline]
    fn run(mut self, mut patience: Patience) -> Option<Choice> {
        P::checkpoint();
        loop {
            if let Some(choice) = self.poll() {
                return Some(choice);
            }
            match self.wait(&mut patience) {
                Waited::Served(position) => {
                    return Some(Choice {
                        position,
                        filled: true,
                    });
                }
                Waited::Due(position) => {
                    if let Some(choice) = self.try_arm(position) {
                        return Some(choice);
                    }
                }
                Waited::Retry => {}
                Waited::TimedOut => return None,
            }
        }
    }

    /// Tries each arm once. It shuffles only as far as it gets.
    #[inline]
    fn poll(&mut self) -> Option<Choice> {
        let count = self.arms.len();
        for tried in 0..count {
            let next = match self.order {
                Order::Fair if tried + 1 < count => tried + random_below(count - tried),
                _ => tried,
            };
            if let Some(choice) = self.try_arm(next) {
                return Some(choice);
            }
            self.arms.swap(tried, next);
        }
        None
    }

    #[inline]
    fn try_arm(&self, position: usize) -> Option<Choice> {
        let arm = &self.arms[position];
        let attempt = match self.goal {
            // SAFETY: the slot is this arm's own or has room for it, and is still empty.
            Goal::Perform => unsafe { arm.end.attempt(arm.slot_or(self.shared_slot)) },
            Goal::Observe if arm.end.is_ready() => Attempt::Unfilled,
            Goal::Observe => Attempt::Blocked,
        };
        let filled = attempt == Attempt::Filled;
        (attempt != Attempt::Blocked).then_some(Choice { position, filled })
    }

    /// Waits on every arm. With no time left it only watches them all for a moment: `poll` saw each
    /// at a different time, and giving up needs one instant at which none was ready.
    #[inline(never)]
    fn wait(&mut self, patience: &mut Patience) -> Waited {
        let patient = patience.remains();
        if !patient && self.arms.len() < 2 {
            return Waited::TimedOut;
        }
        let (claim, waker) = (Claim::new(), P::waker());
        let (mut linked, mut due, mut soonest, mut reserves) = (0, None, 0, false);
        for (arm, room) in self.arms.iter().zip(&mut *self.waiters) {
            let role = match arm.end.side() {
                _ if !patient || self.goal == Goal::Observe => Role::Watch,
                Side::Send => Role::Reserve,
                Side::Recv => Role::Transfer,
            };
            reserves |= role == Role::Reserve;
            let slot = arm.slot_or(self.shared_slot);
            let waiter = &*room.write(Waiter::new(Wake::Parked(waker), role, slot));
            waiter.contested(&claim);
            // SAFETY: the slot suits the arm, and the waiter is woken or withdrawn below.
            match unsafe { arm.end.enlist(waiter) } {
                Readiness::Ready => break,
                Readiness::Blocked(until) if earlier(due, until) != due => {
                    (due, soonest) = (until, linked)
                }
                Readiness::Blocked(_) => {}
            }
            linked += 1;
        }

        // SAFETY: the first `linked` were written above. The pointer keeps clear of a unique borrow
        // of linked waiters.
        let waiters: &[Waiter<P>] =
            unsafe { slice::from_raw_parts(self.waiters.as_ptr().cast(), linked) };
        let enlisted = || self.arms.iter().zip(waiters);
        let return_permit = || {
            for (arm, waiter) in enlisted().filter(|(_, waiter)| waiter.role == Role::Reserve) {
                // SAFETY: this arm linked it. After the channel's lock the outcome is final, and a
                // slot that was filled is never read by the abandoned waiter.
                unsafe {
                    arm.end.withdraw(waiter);
                    if waiter.outcome() == Outcome::Served {
                        arm.end.undo(waiter.slot);
                    }
                }
            }
        };
        // SAFETY: only the winner of the claim wakes us, and each use below is the one park for
        // that. The will moves no value, and works under the channels' locks.
        let park = |until| unsafe {
            if reserves {
                Will::<P>::new(waker, &return_permit).park_until(Reason::Select, until, &claim)
            } else {
                P::park_until(Reason::Select, until, &claim)
            }
        };

        let all_blocked = linked == self.arms.len();
        let mut waited = Waited::Retry;
        if all_blocked && patient {
            let until = earlier(due, patience.deadline());
            park(until);
            if claim.winner() == Some(Claim::TIMED_OUT) {
                waited = if until == due {
                    Waited::Due(soonest)
                } else {
                    Waited::TimedOut
                };
            }
        } else if !claim.bid(BID) {
            // Somebody else has won the claim, and wakes us.
            park(None);
        } else if all_blocked {
            waited = Waited::TimedOut;
        }

        for (position, (arm, waiter)) in enlisted().enumerate() {
            match waiter.outcome() {
                // SAFETY: this arm linked it.
                Outcome::Unserved => unsafe { arm.end.withdraw(waiter) },
                Outcome::Served => waited = Waited::Served(position),
                Outcome::Retry => {}
            }
        }
        waited
    }
}

#[inline]
fn random_below(bound: usize) -> usize {
    // `fastrand`'s own thread-local is seeded on first use, which is dear for a short-lived task.
    thread_local!(static SEED: Cell<u64> = const { Cell::new(0) });
    if cfg!(loom) {
        return 0;
    }
    SEED.with(|seed| {
        let salt = ptr::from_ref(seed).addr() as u64;
        let mut random = fastrand::Rng::with_seed(seed.get() ^ salt);
        let number = random.usize(..bound);
        seed.set(random.get_seed() ^ salt);
        number
    })
}
