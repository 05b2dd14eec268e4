//! Size classes: every 16 bytes up to 128, and then four to each doubling. Those are jemalloc's, and
//! all of them are mimalloc's too, so rounding up costs nothing with either.

use std::alloc::Layout;

const ALIGN: usize = 16;
/// Classes that are evenly spaced, and the size of the last of them.
const EVEN: usize = 8;
const EVEN_END: usize = EVEN * ALIGN;
/// Beside the cost of filling a block larger than this, a change of thread pointer is lost.
const LARGEST: usize = 256 << 10;
pub(super) const COUNT: usize = index_of(LARGEST) + 1;

/// What a worker keeps of one class: so many bytes, but at least one block and at most so many.
const KEPT_BYTES: usize = 32 << 10;
const MOST_KEPT: usize = 256;

/// Blocks that are interchangeable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Class(usize);

#[inline(always)]
const fn index_of(size: usize) -> usize {
    let last = size - 1;
    if last < EVEN_END {
        return last / ALIGN;
    }
    let power = last.ilog2();
    EVEN + 4 * (power - EVEN_END.ilog2()) as usize + (last >> (power - 2) & 3)
}

const SIZES: [u32; COUNT] = {
    let (mut sizes, mut size) = ([0; COUNT], ALIGN);
    while size <= LARGEST {
        sizes[index_of(size)] = size as u32;
        size += ALIGN;
    }
    sizes
};

impl Class {
    /// `None` for a block that is empty, large or over-aligned.
    #[inline(always)]
    pub(super) fn of(layout: Layout) -> Option<Self> {
        let fits = (1..=LARGEST).contains(&layout.size()) && layout.align() <= ALIGN;
        fits.then(|| Self(index_of(layout.size())))
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..COUNT).map(Self)
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        self.0
    }

    #[inline(always)]
    pub(super) fn layout(self) -> Layout {
        // SAFETY: the alignment is a power of two, and the size is small.
        unsafe { Layout::from_size_align_unchecked(SIZES[self.0] as usize, ALIGN) }
    }

    /// The most blocks that a worker keeps.
    pub(super) fn capacity(self) -> u16 {
        (KEPT_BYTES / self.layout().size()).clamp(1, MOST_KEPT) as u16
    }
}

/// What the inner allocator is asked for, and later told, for a block of `layout`. It is the same
/// on every thread, since a block may be freed anywhere. A large block is aligned as a small one is,
/// so that one can be resized to the other.
#[inline(always)]
pub(super) fn inner_layout(layout: Layout) -> Layout {
    Class::of(layout).map_or_else(|| layout.align_to(ALIGN).unwrap_or(layout), Class::layout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_gets_the_smallest_class_that_holds_it() {
        for size in 1..=LARGEST {
            let class = Class::of(Layout::from_size_align(size, 1).unwrap()).unwrap();
            let smallest = Class::all().find(|class| class.layout().size() >= size);
            assert_eq!(Some(class), smallest);
            assert!(class.layout().size() < size + ALIGN.max(size / 4));
        }
    }

    #[test]
    fn a_worker_keeps_under_two_and_a_half_mebibytes() {
        let kept = |class: Class| class.layout().size() * usize::from(class.capacity());
        assert!(Class::all().map(kept).sum::<usize>() < 5 << 19);
    }
}
