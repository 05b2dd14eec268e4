//! Locks with the interface of `parking_lot`, and Go's counters.

mod condvar;
mod mutex;
mod once;
mod rwlock;
mod semaphore;
mod wait_group;

pub use condvar::{Condvar, WaitTimeoutResult};
pub use mutex::RawMutex;
pub use once::{Once, OnceState};
pub use rwlock::RawRwLock;
pub use semaphore::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
pub use wait_group::{WaitGroup, WaitGroupMember};

use gmp_park::Threads;

/// A lock with no poisoning, on which no waiter starves. See [`RawMutex`].
pub type Mutex<T, P = Threads> = lock_api::Mutex<RawMutex<P>, T>;
/// Holds a [`Mutex`].
pub type MutexGuard<'a, T, P = Threads> = lock_api::MutexGuard<'a, RawMutex<P>, T>;
/// A lock for many readers or one writer, on which neither side starves. See [`RawRwLock`].
pub type RwLock<T, P = Threads> = lock_api::RwLock<RawRwLock<P>, T>;
/// Holds a [`RwLock`] for reading.
pub type RwLockReadGuard<'a, T, P = Threads> = lock_api::RwLockReadGuard<'a, RawRwLock<P>, T>;
/// Holds a [`RwLock`] for writing.
pub type RwLockWriteGuard<'a, T, P = Threads> = lock_api::RwLockWriteGuard<'a, RawRwLock<P>, T>;
