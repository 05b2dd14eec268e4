//! Bare threads. Unlike `std`'s they can run on a given stack, and touch no TLS of their own.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::{io, ptr};

pub(crate) type Start = extern "C" fn(*mut c_void) -> *mut c_void;

/// The stack of a new thread.
pub(crate) struct StackSpec {
    /// Its lowest address, or null to have libc allocate it.
    pub(crate) bottom: *mut u8,
    pub(crate) size: usize,
}

/// A thread that has yet to be joined.
#[derive(Debug)]
pub(crate) struct Pthread(libc::pthread_t);

fn check(status: c_int) -> io::Result<()> {
    if status == 0 {
        Ok(())
    } else {
        Err(io::Error::from_raw_os_error(status))
    }
}

impl Pthread {
    /// # Safety
    /// `start` may be called with `argument` on another thread, and a given stack is that thread's
    /// until it is joined.
    pub(crate) unsafe fn spawn(
        stack: StackSpec,
        start: Start,
        argument: *mut c_void,
    ) -> io::Result<Self> {
        let mut attributes = MaybeUninit::uninit();
        let attributes = attributes.as_mut_ptr();
        let mut thread = MaybeUninit::uninit();
        // SAFETY: each object is initialised before it is used; the rest is the caller's promise.
        unsafe {
            check(libc::pthread_attr_init(attributes))?;
            let result = check(if stack.bottom.is_null() {
                libc::pthread_attr_setstacksize(attributes, stack.size)
            } else {
                pthread_attr_setstack(attributes, stack.bottom.cast(), stack.size)
            })
            .and_then(|()| {
                check(libc::pthread_create(
                    thread.as_mut_ptr(),
                    attributes,
                    start,
                    argument,
                ))
            });
            libc::pthread_attr_destroy(attributes);
            result
                .map(|()| Self(thread.assume_init()))
                .map_err(|error| {
                    io::Error::new(error.kind(), format!("cannot start a thread: {error}"))
                })
        }
    }

    /// Returns once the kernel is done with the thread and its stack.
    pub(crate) fn join(self) {
        // SAFETY: the thread is joinable, and this consumes the only handle.
        if let Err(error) = check(unsafe { libc::pthread_join(self.0, ptr::null_mut()) }) {
            crate::fatal(format_args!("cannot join a thread: {error}"));
        }
    }
}

/// Names the calling thread. The OS refuses a name that is too long.
pub(crate) fn set_name(name: &CStr) {
    // SAFETY: the name is terminated, and the thread is the caller.
    unsafe {
        #[cfg(target_os = "macos")]
        libc::pthread_setname_np(name.as_ptr());
        #[cfg(not(target_os = "macos"))]
        libc::pthread_setname_np(libc::pthread_self(), name.as_ptr());
    }
}

/// How much of a thread's stack libc may keep for itself, static TLS included.
pub(crate) fn overhead() -> usize {
    static OVERHEAD: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
    *OVERHEAD.get_or_init(|| {
        let mut attributes = MaybeUninit::<libc::pthread_attr_t>::zeroed();
        // SAFETY: glibc's function has this signature, and only reads the attributes.
        unsafe {
            let function = libc::dlsym(libc::RTLD_DEFAULT, c"__pthread_get_minstack".as_ptr());
            let function: Option<unsafe extern "C" fn(*mut libc::pthread_attr_t) -> usize> =
                std::mem::transmute(function);
            function.map_or(128 << 10, |minimum| minimum(attributes.as_mut_ptr()))
        }
    })
}

unsafe extern "C" {
    // In POSIX, but not bound by the libc crate on every target.
    fn pthread_attr_setstack(
        attributes: *mut libc::pthread_attr_t,
        bottom: *mut c_void,
        size: usize,
    ) -> c_int;
}
