//! The change of thread pointer behind [`ThreadTls`](crate::ThreadTls).

use std::ffi::c_void;
use std::ptr::NonNull;

use super::arch;
use super::glibc::Tp;

pub(crate) fn thread_pointer() -> Option<NonNull<u8>> {
    NonNull::new(arch::thread_pointer().0)
}

/// It sees two thread pointers, so it is never inlined and uses no TLS.
///
/// # Safety
/// Nobody else uses the TCB at `tp` meanwhile, and `function` may be called with `argument`.
#[inline(never)]
pub(crate) unsafe fn call_on(
    tp: NonNull<u8>,
    function: unsafe extern "C" fn(*mut c_void),
    argument: *mut c_void,
) {
    let own = arch::thread_pointer();
    // SAFETY: by the contract.
    unsafe {
        arch::set_thread_pointer(Tp(tp.as_ptr()));
        function(argument);
        arch::set_thread_pointer(own);
    }
}
