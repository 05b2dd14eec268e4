//! `pthread_getattr_np` for contexts, which is how `stacker` and garbage collectors find the stack.
//!
//! glibc's fails for a context, because it also asks the kernel about the made-up thread id. A
//! definition in the program comes before libc's.

use std::ffi::{c_int, c_void};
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
            // glibc refuses to describe a stack that is too small for a thread.
            libc::pthread_attr_init(attributes);
            libc::pthread_attr_setguardsize(attributes, gmp_stack::GUARD_SIZE);
            return libc::pthread_attr_setstack(
                attributes,
                ptr::with_exposed_provenance_mut(frames.start),
                frames.len(),
            );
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
