//! Without the fast backend there is no [`ThreadTls`](crate::ThreadTls).

use std::ffi::c_void;
use std::ptr::NonNull;

pub(crate) fn thread_pointer() -> Option<NonNull<u8>> {
    None
}

pub(crate) unsafe fn call_on(_: NonNull<u8>, _: unsafe extern "C" fn(*mut c_void), _: *mut c_void) {
    unreachable!("no thread pointer was given out");
}
