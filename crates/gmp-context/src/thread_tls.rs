//! Running a call from a context on the TLS of the thread beneath it.

use std::ffi::c_void;
use std::ptr::NonNull;

use crate::fast::thread_tls as backend;
use crate::header::CURRENT;
use crate::{BackendKind, backend as choice};

/// A thread's own TLS, which lies unused while that thread runs a context.
///
/// Code that keeps a large cache for each thread, such as an allocator, would keep one for each
/// context. Called through [`run`](Self::run), it keeps one for each real thread.
#[derive(Clone, Copy, Debug)]
pub struct ThreadTls(NonNull<u8>);

impl ThreadTls {
    /// The caller's TLS. It is `None` on the portable backend, where contexts are real threads.
    pub fn current() -> Option<Self> {
        let is_fast = choice().is_ok_and(|choice| choice.kind == BackendKind::Fast);
        is_fast.then(backend::thread_pointer)?.map(Self)
    }

    /// Calls `f` on the caller's stack and on this TLS. A panic in `f` aborts the process.
    ///
    /// # Safety
    /// This is the TLS of the [`Claimed::enter`](crate::Claimed::enter) call that is running the
    /// caller's context now. `f` does not suspend the context.
    #[inline]
    pub unsafe fn run<R>(self, f: impl FnOnce() -> R) -> R {
        /// It is never inlined, so it computes every TLS address after the change.
        #[inline(never)]
        unsafe extern "C" fn call<F: FnMut()>(closure: *mut c_void) {
            // SAFETY: `erase` pairs this function with a closure of its type.
            unsafe { (*closure.cast::<F>())() };
        }
        fn erase<F: FnMut()>(closure: &mut F) -> (unsafe extern "C" fn(*mut c_void), *mut c_void) {
            (call::<F>, (&raw mut *closure).cast())
        }
        let (context, mut f, mut result) = (CURRENT.get(), Some(f), None);
        let mut once = || {
            // The overflow handler looks here for the stack that is in use.
            let own = CURRENT.replace(context);
            result = f.take().map(|f| f());
            CURRENT.set(own);
        };
        let (function, closure) = erase(&mut once);
        // SAFETY: the TLS's owner is waiting in `enter`, on this very thread.
        unsafe { backend::call_on(self.0, function, closure) };
        result.expect("it was called")
    }
}
