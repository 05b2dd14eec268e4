//! One stack, and the trait that says where stacks come from.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use crate::os;

/// The width of the guard below each stack. Rust probes large frames page by page, but C need not,
/// so one page would be too easy to step over.
pub const GUARD_SIZE: usize = 64 << 10;
/// The smallest size that [`check_size`] accepts.
pub const MIN_SIZE: usize = 4 << 10;
/// The largest size that [`check_size`] accepts.
pub const MAX_SIZE: usize = 64 << 30;

/// Validates a user's stack size.
///
/// # Errors
/// [`io::ErrorKind::InvalidInput`], naming the value and the accepted range.
pub fn check_size(size: usize) -> io::Result<()> {
    if (MIN_SIZE..=MAX_SIZE).contains(&size) {
        return Ok(());
    }
    Err(io::Error::new(
        io::ErrorKind::InvalidInput,
        format!(
            "a stack size of {size} bytes is out of range: it must be from {} KiB to {} GiB",
            MIN_SIZE >> 10,
            MAX_SIZE >> 30
        ),
    ))
}

/// A batch of stacks to allocate.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The least number of usable bytes in each.
    pub size: usize,
    /// How many are wanted.
    pub count: usize,
    /// How many bytes at the top of each are about to be written. Committing them for the whole
    /// batch at once is cheaper than a fault for each page.
    pub prefault: usize,
}

/// Where stacks come from.
///
/// # Safety
/// Each stack handed out is at least as large as requested, and is the caller's alone until it is
/// released.
pub unsafe trait StackSource: Sync {
    /// Appends up to `request.count` stacks to `out`: fewer if memory is short.
    ///
    /// # Errors
    /// If the size is absurd, or if stacks were wanted and not even one could be had.
    fn allocate(&self, request: Request, out: &mut Vec<Stack>) -> io::Result<()>;

    /// Takes stacks back.
    ///
    /// # Safety
    /// They came from this source, nothing uses their memory any more, and no [`Latch`] has them
    /// armed.
    ///
    /// [`Latch`]: crate::Latch
    unsafe fn release(&self, stacks: Vec<Stack>);
}

/// What stands between a stack and its neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Guard {
    /// Ordinary memory, except while a latch has it armed.
    OnDemand,
    Markers,
    /// Protected by [`Stack::pin_guard`].
    Pinned,
}

/// A range of memory to run on, with room for a guard below it.
///
/// ```text
/// guard().start      bottom()                                top()
///       | GUARD_SIZE   |  untouched ...   <- grows down  | frames |
/// ```
///
/// Dropping it leaks the memory, because others may still borrow from its frames.
#[derive(Debug)]
#[must_use = "a stack is leaked unless it is released to its source"]
pub struct Stack {
    bottom: NonNull<u8>,
    size: usize,
    pub(crate) guard: Guard,
}

// SAFETY: a stack is plain memory that belongs to no thread.
unsafe impl Send for Stack {}
// SAFETY: `&Stack` gives only addresses.
unsafe impl Sync for Stack {}

impl Stack {
    /// Makes a stack, not yet guarded, for another [`StackSource`].
    ///
    /// # Safety
    /// `bottom` and `size` are multiples of the page size. The memory from [`GUARD_SIZE`] below
    /// `bottom` to `size` above it is private, anonymous, writable and used for nothing else.
    pub unsafe fn from_raw_parts(bottom: NonNull<u8>, size: usize) -> Self {
        Self {
            bottom,
            size,
            guard: Guard::OnDemand,
        }
    }

    /// The lowest usable address.
    pub fn bottom(&self) -> NonNull<u8> {
        self.bottom
    }

    /// One past the highest usable address.
    pub fn top(&self) -> NonNull<u8> {
        // SAFETY: the end of the same mapping.
        unsafe { self.bottom.add(self.size) }
    }

    /// The number of usable bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The usable addresses.
    pub fn range(&self) -> Range<usize> {
        self.bottom.addr().get()..self.top().addr().get()
    }

    /// The addresses at which an overflow faults.
    pub fn guard(&self) -> Range<usize> {
        let end = self.bottom.addr().get();
        end - GUARD_SIZE..end
    }

    /// Whether the guard is in place for good, without a [`Latch`](crate::Latch).
    pub fn is_guarded(&self) -> bool {
        self.guard != Guard::OnDemand
    }

    /// Puts the guard in place until the stack is released.
    ///
    /// # Errors
    /// If it needs `mprotect` and the process has run out of mappings.
    pub fn pin_guard(&mut self) -> io::Result<()> {
        if !self.is_guarded() {
            // SAFETY: the range is this stack's own guard, which holds no data.
            unsafe { os::protect(self.guard()) }?;
            self.guard = Guard::Pinned;
        }
        Ok(())
    }

    /// Gives the whole pages below the address `live` back to the OS. It does nothing if `live` is
    /// not in this stack, as when the code has moved to another one.
    ///
    /// # Safety
    /// Nothing below `live` is in use, nor comes into use during the call.
    pub unsafe fn trim(&self, live: usize) {
        let Range { start, end } = self.range();
        if (start..=end).contains(&live) {
            // SAFETY: the pages are this stack's, and the caller says that they are dead.
            unsafe { os::discard(start..live - live % os::page_size()) };
        }
    }
}
