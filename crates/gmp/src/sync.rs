//! Locks and counters that park a goroutine and not its thread.
//!
//! [`Mutex`], [`RwLock`], [`Condvar`] and [`Once`] have the signatures of `parking_lot`, so a lock
//! is never poisoned. Goroutines of any runtime and plain threads may share them.
//!
//! ```
//! static HITS: gmp::sync::Mutex<u32> = gmp::sync::Mutex::new(0);
//!
//! let group = gmp::sync::WaitGroup::new();
//! for _ in 0..10 {
//!     group.go(|| *HITS.lock() += 1);
//! }
//! group.wait();
//! assert_eq!(*HITS.lock(), 10);
//! ```

mod err_group;
mod wait_group;

pub use err_group::ErrGroup;
pub use gmp_sync::{OnceState, WaitTimeoutResult, lock_api};
pub use wait_group::WaitGroup;

use crate::Parker;

/// The lock of a [`Mutex`], without the data.
pub type RawMutex = gmp_sync::RawMutex<Parker>;
/// A lock on which no waiter starves: after about half a millisecond it is handed the lock.
pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;
/// Holds a [`Mutex`].
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;
/// Holds a [`Mutex`], and points to a part of its data.
pub type MappedMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, RawMutex, T>;

/// The lock of a [`RwLock`], without the data.
pub type RawRwLock = gmp_sync::RawRwLock<Parker>;
/// A lock for many readers or one writer. A waiting writer holds back new readers.
pub type RwLock<T> = lock_api::RwLock<RawRwLock, T>;
/// Holds a [`RwLock`] for reading.
pub type RwLockReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, RawRwLock, T>;
/// Holds a [`RwLock`] for writing.
pub type RwLockWriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, RawRwLock, T>;
/// Holds a [`RwLock`] for reading, with the sole right to go on to write.
pub type RwLockUpgradableReadGuard<'a, T> = lock_api::RwLockUpgradableReadGuard<'a, RawRwLock, T>;
/// Holds a [`RwLock`] for reading, and points to a part of its data.
pub type MappedRwLockReadGuard<'a, T> = lock_api::MappedRwLockReadGuard<'a, RawRwLock, T>;
/// Holds a [`RwLock`] for writing, and points to a part of its data.
pub type MappedRwLockWriteGuard<'a, T> = lock_api::MappedRwLockWriteGuard<'a, RawRwLock, T>;

/// Lets the holder of a [`Mutex`] wait for a change. It never wakes spuriously.
pub type Condvar = gmp_sync::Condvar<Parker>;
/// Runs one closure, and makes other callers wait until it has returned.
pub type Once = gmp_sync::Once<Parker>;

/// Bounds how many goroutines do something at once. Waiters get permits in order of arrival.
pub type Semaphore = gmp_sync::Semaphore<Parker>;
/// A permit of a [`Semaphore`], which dropping releases.
pub type SemaphorePermit<'a> = gmp_sync::SemaphorePermit<'a, Parker>;
/// A [`SemaphorePermit`] that can move into a goroutine.
pub type OwnedSemaphorePermit = gmp_sync::OwnedSemaphorePermit<Parker>;
