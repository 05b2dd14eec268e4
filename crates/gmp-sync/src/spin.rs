//! The lock around wait lists and channel buffers.
//!
//! It costs one read-modify-write to take and a plain store to release. Its holder never parks and
//! never runs user code, but the kernel or a scheduler's monitor may still stop it, so a contender
//! soon gives up its core.

use gmp_park::shim::UnsafeCell;
use gmp_park::shim::atomic::{AtomicBool, Ordering};
use gmp_park::shim::{hint, thread};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

const SPIN_ROUNDS: u32 = 8;
const YIELD_ROUNDS: u32 = SPIN_ROUNDS + 8;
const NAP: Duration = Duration::from_micros(50);

#[repr(C)]
pub(crate) struct Spin<T> {
    locked: AtomicBool,
    value: UnsafeCell<T>,
    /// Lets one contender spin at a time. Two would yield to each other for ever in a model.
    #[cfg(loom)]
    spinner: gmp_park::shim::Mutex<()>,
}

// SAFETY: the lock gives one thread at a time access to the value.
unsafe impl<T: Send> Sync for Spin<T> {}
// No user code runs under the lock, so no panic leaves the value half changed.
impl<T> UnwindSafe for Spin<T> {}
impl<T> RefUnwindSafe for Spin<T> {}

impl<T> Spin<T> {
    const_fn! {
        pub(crate) fn new(value: T) -> Self {
            Self {
                locked: AtomicBool::new(false),
                value: UnsafeCell::new(value),
                #[cfg(loom)]
                spinner: gmp_park::shim::Mutex::new(()),
            }
        }
    }

    #[inline]
    pub(crate) fn lock(&self) -> SpinGuard<'_, T> {
        if !try_lock(&self.locked) {
            #[cfg(loom)]
            let _turn = self.spinner.lock();
            contend(&self.locked);
        }
        SpinGuard(self, PhantomData)
    }
}

#[inline]
fn try_lock(locked: &AtomicBool) -> bool {
    // Acquire pairs with the release in the guard's drop.
    locked
        .compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed)
        .is_ok()
}

#[cold]
fn contend(locked: &AtomicBool) {
    let mut round = 0;
    loop {
        match round {
            ..SPIN_ROUNDS => pause(round),
            SPIN_ROUNDS..YIELD_ROUNDS => thread::yield_now(),
            _ if cfg!(loom) => thread::yield_now(),
            _ => std::thread::sleep(NAP),
        }
        round = round.saturating_add(1);
        if !locked.load(Ordering::Relaxed) && try_lock(locked) {
            return;
        }
    }
}

/// Spins twice as long each round, which leaves the cache line with the core that is using it.
pub(crate) fn pause(round: u32) {
    let spins = if cfg!(loom) { 1 } else { 4 << round };
    for _ in 0..spins {
        hint::spin_loop();
    }
}

pub(crate) struct SpinGuard<'a, T>(&'a Spin<T>, PhantomData<&'a mut T>);

impl<'a, T> SpinGuard<'a, T> {
    /// The lock that `guard` holds.
    pub(crate) fn source(guard: &Self) -> &'a Spin<T> {
        guard.0
    }
}

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        self.0.value.with(|value| unsafe { &*value })
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock, and is borrowed exclusively.
        self.0.value.with_mut(|value| unsafe { &mut *value })
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // Release pairs with the acquire in `try_lock`.
        self.0.locked.store(false, Ordering::Release);
    }
}
