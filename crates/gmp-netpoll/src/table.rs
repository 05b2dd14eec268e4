//! From the token in an event to the descriptor that it is about.

use mio::Token;
use slab::Slab;

/// A token is a generation above an index. 32-bit targets get 20 bits of index.
const INDEX_BITS: u32 = usize::BITS / 2 + 4;
const INDEX_MASK: usize = (1 << INDEX_BITS) - 1;

/// The token of the poller's own descriptors. No entry has it.
pub(crate) const INTERNAL: Token = Token(usize::MAX);

/// An event that was collected just before its entry went finds nothing, even if the index is reused.
pub(crate) struct Table<T> {
    entries: Slab<(Token, T)>,
    generation: usize,
}

impl<T> Table<T> {
    pub(crate) const fn new() -> Self {
        Self {
            entries: Slab::new(),
            generation: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// `None` if the indices have run out.
    pub(crate) fn insert(&mut self, value: T) -> Option<Token> {
        let index = Some(self.entries.vacant_key()).filter(|&index| index < INDEX_MASK)?;
        self.generation = self.generation.wrapping_add(1);
        let token = Token(self.generation << INDEX_BITS | index);
        self.entries.insert((token, value));
        Some(token)
    }

    pub(crate) fn get(&self, token: Token) -> Option<&T> {
        let (current, value) = self.entries.get(token.0 & INDEX_MASK)?;
        (*current == token).then_some(value)
    }

    pub(crate) fn remove(&mut self, token: Token) {
        self.entries.remove(token.0 & INDEX_MASK);
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(_, (_, value))| value)
    }
}
