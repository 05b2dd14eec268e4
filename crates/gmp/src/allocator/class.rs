//! Size classes: every 16 bytes up to 128, and then four to each doubling. Those are jemalloc's, and
//! all of them are mimalloc's too, so rounding up costs nothing with either.

use std::alloc::Layout;

const ALIGN: usize = 16;
/// Classes that are evenly spaced, and the size of the last of them.
const EVEN: usize = 8;
const EVEN_END: usize = EVEN * ALIGN;
/// Beside the cost of filling a block larger than this, a change of thread pointer is lost.
const LARGEST: usize = 256 << 10;
const PLAIN: usize = index_of(LARGEST) + 1;

/// Each of the alignments 32, 64 and 128, which vectors and cache-line padding ask for, has classes of
/// its own up to this size. They follow the plain ones.
const LARGEST_ALIGNED: usize = 2 << 10;
const MOST_ALIGNED: usize = 128;
const PER_ALIGNMENT: usize = index_of(LARGEST_ALIGNED) + 1;
pub(super) const COUNT: usize = PLAIN + (MOST_ALIGNED / ALIGN).ilog2() as usize * PER_ALIGNMENT;

/// What a worker keeps of a plain class and of an aligned one: so many bytes, but at least one block
/// and at most so many.
const KEPT_BYTES: [usize; 2] = [32 << 10, 4 << 10];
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

/// The index of the first class with this alignment.
#[inline(always)]
const fn first_with(align: usize) -> usize {
    match align.ilog2().checked_sub(ALIGN.ilog2() + 1) {
        Some(family) => PLAIN + family as usize * PER_ALIGNMENT,
        None => 0,
    }
}

static LAYOUTS: [Layout; COUNT] = {
    let (mut layouts, mut align) = ([Layout::new::<()>(); COUNT], ALIGN);
    while align <= MOST_ALIGNED {
        let mut size = ALIGN;
        while size <= [LARGEST, LARGEST_ALIGNED][(align > ALIGN) as usize] {
            let Ok(layout) = Layout::from_size_align(size, align) else {
                unreachable!()
            };
            layouts[first_with(align) + index_of(size)] = layout;
            size += ALIGN;
        }
        align *= 2;
    }
    layouts
};

impl Class {
    /// `None` for a block that is empty, large or very aligned.
    #[inline(always)]
    pub(super) fn of(layout: Layout) -> Option<Self> {
        let (size, align) = (layout.size(), layout.align());
        if align <= ALIGN {
            return (1..=LARGEST).contains(&size).then(|| Self(index_of(size)));
        }
        let fits = (1..=LARGEST_ALIGNED).contains(&size) && align <= MOST_ALIGNED;
        fits.then(|| Self(first_with(align) + index_of(size)))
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
        LAYOUTS[self.0]
    }

    /// The most blocks that a worker keeps.
    pub(super) fn capacity(self) -> u16 {
        let bytes = KEPT_BYTES[usize::from(self.0 >= PLAIN)];
        (bytes / self.layout().size()).clamp(1, MOST_KEPT) as u16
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
        for align in (0..9).map(|bits| 1 << bits) {
            for size in (1..5000).chain((5000..LARGEST + 100).filter(|size| size % 1024 < 2)) {
                let holds =
                    |layout: Layout| layout.size() >= size && layout.align() == align.max(ALIGN);
                let class = Class::of(Layout::from_size_align(size, align).unwrap());
                assert_eq!(class, Class::all().find(|class| holds(class.layout())));
                assert!(class.is_none_or(|it| it.layout().size() < size + ALIGN.max(size / 4)));
            }
        }
    }

    #[test]
    fn a_worker_keeps_under_three_mebibytes() {
        let kept = |class: Class| class.layout().size() * usize::from(class.capacity());
        assert!(Class::all().map(kept).sum::<usize>() < 3 << 20);
    }
}
