//! `pthread_getattr_np` for contexts, which is how `stacker` and garbage collectors find the stack.
//!
//! glibc's fails for a context, because it also asks the kernel about the made-up thread id. A
//! definition in the program comes before libc's.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use libc::{pthread_attr_t, pthread_t};

use super::glibc::Glibc;

/// # Safety
/// As for glibc's: the thread is alive, and `attributes` may be written.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_getattr_np(
    thread: pthread_t,
    attributes: *mut pthread_attr_t,
) -> c_int {
    // Relaxed: every thread would store the same address, of code that is already loaded.
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: by the contract, and the next definition has this signature.
    unsafe {
        if let Some(frames) = Glibc::try_get().and_then(|glibc| glibc.frames_of(thread)) {
            return describe(frames, attributes);
        }
        if NEXT.load(Relaxed).is_null() {
            NEXT.store(
                libc::dlsym(libc::RTLD_NEXT, c"pthread_getattr_np".as_ptr()),
                Relaxed,
            );
        }
        type Getattr = unsafe extern "C" fn(pthread_t, *mut pthread_attr_t) -> c_int;
        std::mem::transmute::<*mut c_void, Option<Getattr>>(NEXT.load(Relaxed))
            .map_or(libc::ENOSYS, |next| next(thread, attributes))
    }
}

/// # Safety
/// `attributes` may be written.
unsafe fn describe(frames: Range<usize>, attributes: *mut pthread_attr_t) -> c_int {
    /// glibc refuses a size that is too small for a thread. It keeps the stack's top and its size, so
    /// it is given the right top with this size, which is then corrected in place.
    const PLACEHOLDER: usize = 0x10_5ee0;
    const WORDS: usize = size_of::<pthread_attr_t>() / size_of::<usize>();
    let bottom = ptr::with_exposed_provenance_mut(frames.end.wrapping_sub(PLACEHOLDER));
    // SAFETY: by the contract, and initialisation writes every word.
    unsafe {
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setguardsize(attributes, gmp_stack::GUARD_SIZE);
        libc::pthread_attr_setstack(attributes, bottom, PLACEHOLDER);
        let words = &mut *attributes.cast::<[usize; WORDS]>();
        let Some(size) = words.iter_mut().find(|word| **word == PLACEHOLDER) else {
            return libc::EINVAL;
        };
        *size = frames.len();
    }
    0
}
