//! What a queue can hold.

use std::ptr::NonNull;
use std::sync::Arc;

/// An owned value that is one pointer, so that a slot can hold it atomically.
///
/// # Safety
///
/// `from_raw(into_raw(task))` is `task`, on any thread.
pub unsafe trait Task: Send {
    /// Gives up the task for a pointer.
    fn into_raw(self) -> NonNull<()>;

    /// Takes the task back.
    ///
    /// # Safety
    ///
    /// `raw` came from `into_raw` and is taken back once.
    unsafe fn from_raw(raw: NonNull<()>) -> Self;
}

// SAFETY: these are `Box`'s own inverse conversions.
unsafe impl<T: Send> Task for Box<T> {
    fn into_raw(self) -> NonNull<()> {
        NonNull::from(Box::leak(self)).cast()
    }

    unsafe fn from_raw(raw: NonNull<()>) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Box::from_raw(raw.cast().as_ptr()) }
    }
}

// SAFETY: these are `Arc`'s own inverse conversions.
unsafe impl<T: Send + Sync> Task for Arc<T> {
    fn into_raw(self) -> NonNull<()> {
        // SAFETY: an `Arc` is never null.
        unsafe { NonNull::new_unchecked(Arc::into_raw(self).cast_mut()).cast() }
    }

    unsafe fn from_raw(raw: NonNull<()>) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Arc::from_raw(raw.cast().as_ptr()) }
    }
}
