//! A 4-ary heap whose entries can be found, and so removed, by key.

use crate::Tick;
use crate::slots::Slots;

const ARITY: usize = 4;

/// A heap with no more room than this is not worth shrinking.
const KEPT_ENTRIES: usize = 1024;

/// Names one timer of the [`Timers`](crate::Timers) that made it, and never a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    slot: usize,
    /// Counts insertions, so it is both the slot's generation and the order among ties.
    generation: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    at: Tick,
    key: Key,
}

impl Entry {
    /// One number, so that a comparison needs no branch.
    #[inline]
    fn rank(&self) -> u128 {
        u128::from(self.at.0) << 64 | u128::from(self.key.generation)
    }
}

struct Timer<T> {
    value: T,
    /// Where its entry is in the heap.
    position: usize,
}

pub(crate) struct Heap<T> {
    entries: Vec<Entry>,
    timers: Slots<Timer<T>>,
    insertions: u64,
}

impl<T> Heap<T> {
    pub(crate) const fn new() -> Self {
        Self {
            entries: Vec::new(),
            timers: Slots::new(),
            insertions: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn earliest(&self) -> Tick {
        self.entries.first().map_or(Tick::NEVER, |entry| entry.at)
    }

    pub(crate) fn push(&mut self, at: Tick, value: T) -> Key {
        let position = self.entries.len();
        self.insertions += 1;
        let key = Key {
            slot: self.timers.insert(Timer { value, position }),
            generation: self.insertions,
        };
        let entry = Entry { at, key };
        self.entries.push(entry);
        self.rise(position, entry);
        key
    }

    pub(crate) fn pop(&mut self) -> Option<(Tick, T)> {
        let at = self.entries.first()?.at;
        Some((at, self.remove_at(0)))
    }

    pub(crate) fn remove(&mut self, key: Key) -> Option<T> {
        let position = self.timers.get_mut(key.slot)?.position;
        (self.entries[position].key == key).then(|| self.remove_at(position))
    }

    fn remove_at(&mut self, position: usize) -> T {
        let removed = self.entries.swap_remove(position);
        if let Some(&moved) = self.entries.get(position) {
            if moved.rank() < removed.rank() {
                self.rise(position, moved);
            } else {
                self.sink(position, moved);
            }
        }
        let room = self.entries.capacity();
        if room > KEPT_ENTRIES && self.entries.len() < room / 8 {
            self.entries.shrink_to(KEPT_ENTRIES.max(room / 4));
        }
        self.timers.remove(removed.key.slot).value
    }

    fn rise(&mut self, mut hole: usize, entry: Entry) {
        while hole > 0 {
            let parent = (hole - 1) / ARITY;
            if self.entries[parent].rank() < entry.rank() {
                break;
            }
            self.place(hole, self.entries[parent]);
            hole = parent;
        }
        self.place(hole, entry);
    }

    fn sink(&mut self, mut hole: usize, entry: Entry) {
        loop {
            let first = hole * ARITY + 1;
            let children = first..self.entries.len().min(first + ARITY);
            match children.min_by_key(|&child| self.entries[child].rank()) {
                Some(child) if self.entries[child].rank() < entry.rank() => {
                    self.place(hole, self.entries[child]);
                    hole = child;
                }
                _ => return self.place(hole, entry),
            }
        }
    }

    #[inline]
    fn place(&mut self, position: usize, entry: Entry) {
        self.entries[position] = entry;
        let timer = self.timers.get_mut(entry.key.slot);
        timer.expect("each entry has a timer").position = position;
    }
}
