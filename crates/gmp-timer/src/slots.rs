//! Values at stable indices, in pages, so that a survivor of a burst pins only its own page.

const PAGE: usize = 256;

/// Empty pages that keep their memory, so that a small swing in load allocates nothing.
const SPARE_PAGES: usize = 4;

enum Slot<T> {
    Full(T),
    Free { next: Option<u8> },
}

struct Page<T> {
    slots: Vec<Slot<T>>,
    free: Option<u8>,
    live: u16,
}

pub(crate) struct Slots<T> {
    pages: Vec<Page<T>>,
    /// Exactly the pages that are not full. The last one takes the next value.
    open: Vec<usize>,
    /// How many pages are empty and still hold memory.
    spare: usize,
}

impl<T> Slots<T> {
    pub(crate) const fn new() -> Self {
        Self {
            pages: Vec::new(),
            open: Vec::new(),
            spare: 0,
        }
    }

    pub(crate) fn insert(&mut self, value: T) -> usize {
        let number = self.open.last().copied().unwrap_or_else(|| self.add_page());
        let page = &mut self.pages[number];
        if page.live == 0 && page.slots.capacity() > 0 {
            self.spare -= 1;
        }
        let offset = match page.free.map(usize::from) {
            Some(offset) => {
                match std::mem::replace(&mut page.slots[offset], Slot::Full(value)) {
                    Slot::Free { next } => page.free = next,
                    Slot::Full(_) => unreachable!("the free list holds a full slot"),
                }
                offset
            }
            None => {
                page.slots.reserve_exact(PAGE - page.slots.len());
                page.slots.push(Slot::Full(value));
                page.slots.len() - 1
            }
        };
        page.live += 1;
        if usize::from(page.live) == PAGE {
            self.open.pop();
        }
        number * PAGE + offset
    }

    #[cold]
    fn add_page(&mut self) -> usize {
        self.open.push(self.pages.len());
        self.pages.push(Page {
            slots: Vec::new(),
            free: None,
            live: 0,
        });
        self.pages.len() - 1
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        match self
            .pages
            .get_mut(index / PAGE)?
            .slots
            .get_mut(index % PAGE)?
        {
            Slot::Full(value) => Some(value),
            Slot::Free { .. } => None,
        }
    }

    /// Takes the value at `index`, which must hold one.
    pub(crate) fn remove(&mut self, index: usize) -> T {
        let (number, offset) = (index / PAGE, index % PAGE);
        let page = &mut self.pages[number];
        let next = page.free.replace(offset as u8);
        let Slot::Full(value) = std::mem::replace(&mut page.slots[offset], Slot::Free { next })
        else {
            unreachable!("a slot was freed twice")
        };
        if usize::from(page.live) == PAGE {
            self.open.push(number);
        }
        page.live -= 1;
        if page.live == 0 {
            if self.spare < SPARE_PAGES {
                self.spare += 1;
            } else {
                (page.slots, page.free) = (Vec::new(), None);
            }
        }
        value
    }
}
