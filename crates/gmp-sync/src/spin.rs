//! The lock around wait lists and channel buffers.
//!
//! Its holder never parks and never runs user code, but the kernel may still stop it, so a contender
//! soon gives up its core.
//!
//! Taking `locked` costs one read-modify-write. A worker that does so many times in a row becomes the
//! lock's favourite, and from then on only shows the lock on its [`Seat`]:
//!
//! | the favourite | anybody else |
//! | --- | --- |
//! | shows the lock on its seat | takes `locked`, and clears `favourite` |
//! | light fence | heavy fence |
//! | reads `favourite` | reads the seat |
//!
//! At least one sees the other's write. The favourite then takes `locked` too, or the other waits.

use gmp_bias::fence;
use gmp_park::shim::UnsafeCell;
use gmp_park::shim::atomic::Ordering::{Acquire, Relaxed, Release};
use gmp_park::shim::atomic::{AtomicBool, AtomicPtr};
use gmp_park::shim::{hint, thread};
use gmp_park::{Park, Seat};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr;
use std::time::Duration;

const SPIN_ROUNDS: u32 = 8;
const YIELD_ROUNDS: u32 = SPIN_ROUNDS + 8;
const NAP: Duration = Duration::from_micros(50);
/// The turns in a row that make a favourite.
const STREAK: u16 = if cfg!(loom) { 1 } else { 64 };

/// The last worker to take `locked`, and how often in a row it has.
#[derive(Clone, Copy)]
struct Streak {
    /// Some bits of its seat's address. A mix-up only picks a worse favourite.
    worker: u16,
    turns: u16,
}

/// The lock without its data.
#[repr(C)]
struct Raw {
    /// It changes only under `locked`. Relaxed: that lock and the seat order the data.
    favourite: AtomicPtr<Seat>,
    locked: AtomicBool,
    /// Guarded by `locked`.
    streak: UnsafeCell<Streak>,
    /// Lets one contender spin at a time. Two would yield to each other for ever in a model.
    #[cfg(loom)]
    spinner: gmp_park::shim::Mutex<()>,
}

impl Raw {
    /// What a seat shows while its worker holds this lock as the favourite.
    #[inline]
    fn address(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    #[inline]
    fn favours(&self, seat: &Seat) -> bool {
        ptr::eq(self.favourite.load(Relaxed), seat)
    }

    /// `seat` is the caller's, and shows no lock.
    #[inline]
    fn lock(&self, seat: Option<&'static Seat>) {
        if let Some(seat) = seat.filter(|seat| self.favours(seat)) {
            seat.show(self.address());
            fence::light();
            if self.favours(seat) {
                return;
            }
        }
        self.lock_shared(seat);
    }

    #[inline(never)]
    fn lock_shared(&self, seat: Option<&'static Seat>) {
        seat.inspect(|seat| seat.show(self.address() + 1));
        if !self.try_lock() {
            self.contend();
        }
        if !self.favourite.load(Relaxed).is_null() {
            self.depose();
        }
        let worker = seat.map_or(0, |seat| ptr::from_ref(seat).addr() / align_of::<Seat>()) as u16;
        // SAFETY: we hold `locked`.
        let turns = self.streak.with_mut(|streak| unsafe {
            let before = if (*streak).worker == worker {
                (*streak).turns
            } else {
                0
            };
            let turns = before.wrapping_add(1);
            *streak = Streak { worker, turns };
            turns
        });
        if let Some(seat) = seat.filter(|_| turns.is_multiple_of(STREAK) && fence::is_cheap()) {
            self.favourite
                .store(ptr::from_ref(seat).cast_mut(), Relaxed);
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        // Acquire pairs with the release in `unlock`.
        self.locked
            .compare_exchange(false, true, Acquire, Relaxed)
            .is_ok()
    }

    #[cold]
    fn contend(&self) {
        #[cfg(loom)]
        let _turn = self.spinner.lock();
        wait_until(|| !self.locked.load(Relaxed) && self.try_lock());
    }

    /// With `locked` held, takes the lock from its favourite too.
    #[cold]
    fn depose(&self) {
        // SAFETY: a seat is `'static`, and the caller has seen one here.
        let seat = unsafe { &*self.favourite.swap(ptr::null_mut(), Relaxed) };
        fence::heavy();
        if seat.shows(self.address()) {
            wait_until(|| !seat.shows(self.address()));
        }
    }

    /// It takes a pointer, because the next holder may free the lock at once.
    ///
    /// # Safety
    ///
    /// The caller took the lock with this `seat`.
    #[inline]
    unsafe fn unlock(this: *const Self, seat: Option<&Seat>) {
        if seat.is_none_or(|seat| !seat.shows(this.addr())) {
            // SAFETY: it is alive while we hold it. Release pairs with the acquire in `try_lock`.
            unsafe { (*this).locked.store(false, Release) };
        }
        seat.inspect(|seat| seat.show(0));
    }
}

fn wait_until(is_over: impl Fn() -> bool) {
    let mut round = 0;
    loop {
        match round {
            ..SPIN_ROUNDS => pause(round),
            SPIN_ROUNDS..YIELD_ROUNDS => thread::yield_now(),
            _ if cfg!(loom) => thread::yield_now(),
            _ => std::thread::sleep(NAP),
        }
        round = round.saturating_add(1);
        if is_over() {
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

#[repr(C)]
pub(crate) struct Spin<T, P> {
    raw: Raw,
    value: UnsafeCell<T>,
    parker: PhantomData<fn() -> P>,
}

// SAFETY: the lock gives one thread at a time access to the value.
unsafe impl<T: Send, P> Sync for Spin<T, P> {}
// No user code runs under the lock, so no panic leaves the value half changed.
impl<T, P> UnwindSafe for Spin<T, P> {}
impl<T, P> RefUnwindSafe for Spin<T, P> {}

impl<T, P: Park> Spin<T, P> {
    const_fn! {
        pub(crate) fn new(value: T) -> Self {
            let raw = Raw {
                favourite: AtomicPtr::new(ptr::null_mut()),
                locked: AtomicBool::new(false),
                streak: UnsafeCell::new(Streak { worker: 0, turns: 0 }),
                #[cfg(loom)]
                spinner: gmp_park::shim::Mutex::new(()),
            };
            Self { raw, value: UnsafeCell::new(value), parker: PhantomData }
        }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> SpinGuard<'_, T, P> {
        // A seat shows one lock, so a second is taken as a plain thread would take it.
        let seat = P::seat().filter(|seat| !seat.is_taken());
        self.raw.lock(seat);
        SpinGuard {
            spin: self,
            seat,
            value: PhantomData,
        }
    }
}

pub(crate) struct SpinGuard<'a, T, P> {
    spin: &'a Spin<T, P>,
    seat: Option<&'static Seat>,
    value: PhantomData<*mut T>,
}

impl<'a, T, P> SpinGuard<'a, T, P> {
    /// The lock that `guard` holds.
    pub(crate) fn source(guard: &Self) -> &'a Spin<T, P> {
        guard.spin
    }
}

impl<T, P> Deref for SpinGuard<'_, T, P> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        self.spin.value.with(|value| unsafe { &*value })
    }
}

impl<T, P> DerefMut for SpinGuard<'_, T, P> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock, and is borrowed exclusively.
        self.spin.value.with_mut(|value| unsafe { &mut *value })
    }
}

impl<T, P> Drop for SpinGuard<'_, T, P> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the guard holds the lock.
        unsafe { Raw::unlock(&self.spin.raw, self.seat) };
    }
}
