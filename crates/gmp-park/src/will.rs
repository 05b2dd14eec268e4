//! Passing on what was given to a waiter that never runs again.
//!
//! A will is filed only if its waiter is not abandoned, under the lock that [`execute_wills`] takes
//! after the abandonment, so none is missed. Whoever takes it out again decides: the waiter goes on
//! as usual, or the will is executed and the waiter never goes on.

use crate::{Claim, Park, Reason};
use std::cell::Cell;
use std::fmt;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// There are many, so that unrelated waits rarely share a lock.
static DRAWERS: [Drawer; 64] = [const { Drawer(Mutex::new(None)) }; 64];

type Link = Option<NonNull<Entry<'static>>>;

/// A list of wills. Its lock is an innermost one.
#[repr(align(128))]
struct Drawer(Mutex<Link>);

// SAFETY: entries are touched only under the lock, and `Will::new` lets any thread execute them.
unsafe impl Sync for Drawer {}

impl Drawer {
    fn lock(&self) -> MutexGuard<'_, Link> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The part of a will that does not depend on how its waiter parks.
struct Entry<'a> {
    previous: Cell<Link>,
    next: Cell<Link>,
    executed: Cell<bool>,
    is_abandoned: unsafe fn(NonNull<Entry<'static>>) -> bool,
    pass_on: &'a dyn Fn(),
}

/// Makes two entries neighbours. `None` is an end of the list.
///
/// # Safety
///
/// Both are alive, and belong to the locked drawer whose list starts at `first`.
unsafe fn join(first: &mut Link, previous: Link, next: Link) {
    // SAFETY: the caller's promise.
    unsafe {
        match previous {
            Some(entry) => entry.as_ref().next.set(next),
            None => *first = next,
        }
        if let Some(entry) = next {
            entry.as_ref().previous.set(previous);
        }
    }
}

/// What to do in a waiter's place if it is [abandoned](Park::is_abandoned) before it resumes. A
/// wake-up that carries a lock, a permit or the duty to wake others would otherwise be lost with it.
#[repr(C)]
pub struct Will<'a, P: Park> {
    /// First, so that a pointer to it is one to the will.
    entry: Entry<'a>,
    waker: P::Waker,
}

impl<'a, P: Park> Will<'a, P> {
    /// A will for the one wait of `waker`, which is the caller's.
    ///
    /// # Safety
    ///
    /// Any thread may call `pass_on` once while that wait lasts.
    #[inline]
    pub unsafe fn new(waker: P::Waker, pass_on: &'a dyn Fn()) -> Self {
        let entry = Entry {
            previous: Cell::new(None),
            next: Cell::new(None),
            executed: Cell::new(false),
            is_abandoned: Self::is_abandoned,
            pass_on,
        };
        Self { entry, waker }
    }

    /// # Safety
    ///
    /// `entry` points to a will of this type, whose waiter cannot get past `revoke` meanwhile.
    unsafe fn is_abandoned(entry: NonNull<Entry<'static>>) -> bool {
        // SAFETY: the caller's promise.
        unsafe { P::is_abandoned(entry.cast::<Self>().as_ref().waker) }
    }

    fn drawer(&self) -> &'static Drawer {
        // Stacks are aligned alike, so it takes the high bits of a multiplicative hash.
        let hash = (NonNull::from(self).addr().get() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        &DRAWERS[(hash >> (u64::BITS - DRAWERS.len().ilog2())) as usize]
    }

    /// Puts the will in force. It returns `false` instead if the waiter is abandoned already.
    ///
    /// # Safety
    ///
    /// It is called once, while the wait cannot end. If it returns `true`, the will stays in place
    /// until the waiter has resumed and called [`revoke`](Self::revoke).
    #[must_use]
    pub unsafe fn file(&self) -> bool {
        let (mut first, new) = (self.drawer().lock(), Some(NonNull::from(self).cast()));
        // SAFETY: the caller's promise, and we hold the drawer.
        unsafe {
            if P::is_abandoned(self.waker) {
                return false;
            }
            let second = *first;
            join(&mut first, new, second);
            join(&mut first, None, new);
        }
        true
    }

    /// Takes the will back. It never returns if that has been executed, as it may have been for a
    /// waiter that was abandoned just as it resumed.
    ///
    /// # Safety
    ///
    /// The caller is the waiter, the will was filed, and the wait has ended.
    pub unsafe fn revoke(&self, reason: Reason) {
        let mut first = self.drawer().lock();
        if self.entry.executed.get() {
            drop(first);
            never_resume::<P>(reason);
        }
        // SAFETY: it is in this drawer, and so are its neighbours.
        unsafe { join(&mut first, self.entry.previous.get(), self.entry.next.get()) };
    }

    /// [`Park::park_until`], with the will in force for the whole wait.
    ///
    /// # Safety
    ///
    /// As for [`Park::park_until`], and the caller is the will's waiter.
    pub unsafe fn park_until(self, reason: Reason, deadline: Option<Instant>, claim: &Claim) {
        // SAFETY: the caller's promise. A park does not unwind, so `revoke` follows `file`.
        unsafe {
            if !self.file() {
                (self.entry.pass_on)();
                never_resume::<P>(reason);
            }
            P::park_until(reason, deadline, claim);
            self.revoke(reason);
        }
    }
}

impl<P: Park> fmt::Debug for Will<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Will { .. }")
    }
}

#[cold]
fn never_resume<P: Park>(reason: Reason) -> ! {
    loop {
        // SAFETY: whatever the caller has lent stays valid, since it never goes on.
        unsafe { P::park(reason) }
    }
}

/// Executes the [`Will`] of every abandoned waiter. A scheduler calls it after it has abandoned any.
pub fn execute_wills() {
    let mut due = Vec::new();
    for drawer in &DRAWERS {
        let mut first = drawer.lock();
        let mut next = *first;
        while let Some(pointer) = next {
            // SAFETY: a filed will stays until `revoke`, which needs the drawer that we hold. One
            // that is marked as executed stays for ever, with all that it borrows.
            unsafe {
                let entry = pointer.as_ref();
                next = entry.next.get();
                if (entry.is_abandoned)(pointer) {
                    join(&mut first, entry.previous.get(), next);
                    entry.executed.set(true);
                    due.push(entry.pass_on);
                }
            }
        }
    }
    due.into_iter().for_each(|pass_on| pass_on());
}
