//! macOS has neither guard markers nor batched advice.

use std::ops::Range;

pub(super) use libc::__error as errno;

/// Whether this kernel has guard markers, which only Linux does.
pub fn has_guard_markers() -> bool {
    false
}

pub(crate) unsafe fn install_markers(_guards: &[Range<usize>]) -> bool {
    false
}

pub(crate) fn populate(_ranges: &[Range<usize>]) {}

/// # Safety
/// The contents are dead.
pub(crate) unsafe fn discard(range: Range<usize>) {
    // SAFETY: by the contract.
    unsafe { libc::madvise(super::start_of(&range), range.len(), libc::MADV_FREE) };
}

pub(super) fn forbid_huge_pages(_range: Range<usize>) {}

pub(crate) fn max_mappings() -> Option<usize> {
    None
}
