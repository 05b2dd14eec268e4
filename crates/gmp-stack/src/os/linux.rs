//! Guard markers and batched advice.

use std::ffi::c_int;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::{fs, io};

pub(super) use libc::__errno_location as errno;

use super::{check, map, page_size, start_of, unmap};

/// Linux 5.14.
const MADV_POPULATE_WRITE: c_int = 23;
/// Linux 6.13.
const MADV_GUARD_INSTALL: c_int = 102;
/// Stands for a pidfd of the calling thread. Unlike a real one it cannot be closed or inherited.
const PIDFD_SELF: c_int = -10000;
/// The most ranges that one `process_madvise` takes.
const IOV_MAX: usize = 1024;

/// # Safety
/// The advice does no harm to whatever the range holds.
unsafe fn advise(range: Range<usize>, advice: c_int) -> io::Result<()> {
    // SAFETY: by the contract.
    check(unsafe { libc::madvise(start_of(&range), range.len(), advice) })
}

/// Advises all the ranges, with one system call where the kernel allows. The advice may be applied
/// twice.
///
/// # Safety
/// As for [`advise`].
unsafe fn advise_all(ranges: &[Range<usize>], advice: c_int) -> io::Result<()> {
    // Relaxed: a hint that guards no data.
    static BATCHES: AtomicBool = AtomicBool::new(true);
    for batch in ranges.chunks(IOV_MAX) {
        if batch.len() > 1 && BATCHES.load(Relaxed) {
            let iov: Vec<_> = batch
                .iter()
                .map(|range| libc::iovec {
                    iov_base: start_of(range),
                    iov_len: range.len(),
                })
                .collect();
            // SAFETY: `iov` is valid for its length, and the caller vouches for the advice.
            let done = unsafe {
                libc::syscall(
                    libc::SYS_process_madvise,
                    PIDFD_SELF,
                    iov.as_ptr(),
                    iov.len(),
                    advice,
                    0,
                )
            };
            if usize::try_from(done) == Ok(batch.iter().map(Range::len).sum()) {
                continue;
            }
            if done < 0 && io::Error::last_os_error().kind() != io::ErrorKind::OutOfMemory {
                BATCHES.store(false, Relaxed);
            }
        }
        for range in batch {
            // SAFETY: by the contract.
            unsafe { advise(range.clone(), advice)? };
        }
    }
    Ok(())
}

/// Whether this kernel has guard markers (`MADV_GUARD_INSTALL`) that really fault.
pub fn has_guard_markers() -> bool {
    const UNKNOWN: u8 = 2;
    // Relaxed: racing probes agree, and the answer guards no data.
    static KNOWN: AtomicU8 = AtomicU8::new(UNKNOWN);
    match KNOWN.load(Relaxed) {
        // A probe that lacked memory or descriptors proves nothing, and is tried again next time.
        UNKNOWN => probe_markers()
            .inspect(|&works| KNOWN.store(works.into(), Relaxed))
            .unwrap_or(false),
        known => known != 0,
    }
}

/// Success proves nothing, since an emulator may ignore the advice. So have the kernel read a guard.
fn probe_markers() -> io::Result<bool> {
    let (_reader, writer) = io::pipe()?;
    let start = map(page_size())?.addr().get();
    let page = start..start + page_size();
    // SAFETY: the page is ours and holds nothing, and `write` reports a bad address as an error.
    unsafe {
        let faults = advise(page.clone(), MADV_GUARD_INSTALL).is_ok()
            && libc::write(writer.as_raw_fd(), start_of(&page), 1) < 0
            && *errno() == libc::EFAULT;
        unmap(page);
        Ok(faults)
    }
}

/// Says whether all the ranges are now guards. It fails on locked memory, for one.
///
/// # Safety
/// The ranges are stacks' guards.
pub(crate) unsafe fn install_markers(guards: &[Range<usize>]) -> bool {
    // SAFETY: a guard holds no data.
    has_guard_markers() && unsafe { advise_all(guards, MADV_GUARD_INSTALL) }.is_ok()
}

/// Commits the ranges now. Where that fails, the first touch does it.
pub(crate) fn populate(ranges: &[Range<usize>]) {
    // SAFETY: it changes no contents.
    let _ = unsafe { advise_all(ranges, MADV_POPULATE_WRITE) };
}

/// Gives the pages back, unless they are locked. Guard markers stay.
///
/// # Safety
/// The contents are dead.
pub(crate) unsafe fn discard(range: Range<usize>) {
    // SAFETY: by the contract.
    let _ = unsafe { advise(range, libc::MADV_DONTNEED) };
}

/// A huge page would commit 2 MiB at a stack's first touch. A kernel without them refuses the advice.
pub(super) fn forbid_huge_pages(range: Range<usize>) {
    // SAFETY: it changes no contents.
    let _ = unsafe { advise(range, libc::MADV_NOHUGEPAGE) };
}

/// How many mappings a process may have, if that can be told.
pub(crate) fn max_mappings() -> Option<usize> {
    fs::read_to_string("/proc/sys/vm/max_map_count")
        .ok()?
        .trim()
        .parse()
        .ok()
}
