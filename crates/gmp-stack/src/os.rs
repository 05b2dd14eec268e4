//! The system calls. Ranges are of whole pages.

use std::cell::Cell;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::{ffi::c_int, ffi::c_void, hint, io};

#[cfg_attr(target_os = "linux", path = "os/linux.rs")]
#[cfg_attr(target_os = "macos", path = "os/macos.rs")]
mod native;

pub use native::has_guard_markers;
pub(crate) use native::{discard, install_markers, max_mappings, populate};

/// The size of a page of memory.
pub fn page_size() -> usize {
    // SAFETY: no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Where the calling thread's `errno` is.
pub fn errno_location() -> *mut c_int {
    // SAFETY: no preconditions.
    unsafe { native::errno() }
}

/// Runs `f` and puts `errno` back, for work done between a program's call and its look at `errno`.
pub fn keeping_errno<T>(f: impl FnOnce() -> T) -> T {
    // SAFETY: the pointer is to the caller's own `errno`.
    let saved = unsafe { *native::errno() };
    let result = f();
    // SAFETY: as above.
    unsafe { *native::errno() = saved };
    result
}

/// Says that the caller is about to take `bytes` from malloc in small blocks, and keep them.
///
/// glibc grows a thread's heap by one page and one `mprotect` at a time, and each of those waits for
/// every thread that is faulting stacks in. A large block now and then makes it grow in one step.
pub fn expect_malloc(bytes: usize) {
    /// Just under the size that malloc would map by itself.
    const STEP: usize = 120 << 10;
    thread_local!(static EXPECTED: Cell<usize> = const { Cell::new(0) });
    EXPECTED.set(EXPECTED.get() + bytes);
    if EXPECTED.get() >= STEP / 2 {
        EXPECTED.set(0);
        // SAFETY: `free` gets what `malloc` gave, or null.
        unsafe { libc::free(hint::black_box(libc::malloc(STEP))) };
    }
}

fn start_of(range: &Range<usize>) -> *mut c_void {
    ptr::with_exposed_provenance_mut(range.start)
}

fn check(status: c_int) -> io::Result<()> {
    if status == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// Reserves address space, which takes memory only where it is touched.
pub(crate) fn map(len: usize) -> io::Result<NonNull<u8>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
    // SAFETY: a new mapping, wherever there is room.
    let start = unsafe {
        libc::mmap(
            ptr::null_mut(),
            len,
            libc::PROT_READ | libc::PROT_WRITE,
            flags,
            -1,
            0,
        )
    };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    let address = start.expose_provenance();
    native::forbid_huge_pages(address..address + len);
    NonNull::new(start.cast()).ok_or_else(|| io::ErrorKind::OutOfMemory.into())
}

/// # Safety
/// The range came from [`map`] and is no longer used.
pub(crate) unsafe fn unmap(range: Range<usize>) {
    // SAFETY: by the contract. A failure, for want of mappings, leaks only address space.
    unsafe { libc::munmap(start_of(&range), range.len()) };
}

/// # Safety
/// The range is a stack's guard.
pub(crate) unsafe fn protect(guard: Range<usize>) -> io::Result<()> {
    // SAFETY: by the contract.
    check(unsafe { libc::mprotect(start_of(&guard), guard.len(), libc::PROT_NONE) }).map_err(
        |error| {
            io::Error::new(
                error.kind(),
                format!("cannot guard a stack (see vm.max_map_count): {error}"),
            )
        },
    )
}

/// # Safety
/// The range is the guard of a stack on which nothing runs.
pub(crate) unsafe fn unprotect(guard: Range<usize>) {
    // SAFETY: by the contract. A failure leaves a guard where none is needed.
    unsafe {
        libc::mprotect(
            start_of(&guard),
            guard.len(),
            libc::PROT_READ | libc::PROT_WRITE,
        )
    };
}
