//! Contexts with no goroutine in them: a cache for each M, and a pool for the process.

use super::{Claimed, Context, Slot, janitor};
use crate::lock;
use gmp_context::BackendKind;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZero;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::{io, mem};

const BATCH: usize = 32;

/// Free contexts by stack size.
static FREE: Mutex<BTreeMap<usize, Shelf>> = Mutex::new(BTreeMap::new());
/// Every context that has not been retired, by address.
static ALL: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// Free contexts of one size. They come and go at the back, so the front has lain longest.
#[derive(Default)]
struct Shelf {
    contexts: VecDeque<Context>,
    /// How many at the front nobody has needed since the last review.
    untouched: usize,
    /// How many at the front nobody needed between the last two reviews either.
    surplus: usize,
}

impl Shelf {
    fn take_newest(&mut self, most: usize, out: &mut Vec<Context>) {
        let left = self.contexts.len().saturating_sub(most);
        out.extend(self.contexts.drain(left..));
        self.untouched = self.untouched.min(left);
        self.surplus = self.surplus.min(left);
    }

    fn take_surplus(&mut self, most: usize) -> impl Iterator<Item = Context> {
        let count = self.surplus.min(most);
        self.untouched -= count;
        self.surplus -= count;
        self.contexts.drain(..count)
    }
}

/// What a review of the pool found.
#[derive(Default)]
pub(super) struct Review {
    pub(super) has_surplus: bool,
    /// Some contexts will be surplus at the next review, unless they are needed by then.
    pub(super) has_spare: bool,
}

/// Marks as surplus the contexts that nobody has needed since the last review.
pub(super) fn review() -> Review {
    let mut review = Review::default();
    for shelf in lock(&FREE).values_mut() {
        shelf.surplus = mem::replace(&mut shelf.untouched, shelf.contexts.len());
        review.has_surplus |= shelf.surplus > 0;
        review.has_spare |= shelf.surplus < shelf.contexts.len();
    }
    review
}

/// Retires up to `most` surplus contexts, and says how many. It runs their thread-local destructors.
pub(super) fn retire_surplus(most: usize) -> usize {
    let mut batch = Vec::new();
    lock(&FREE).retain(|_, shelf| {
        batch.extend(shelf.take_surplus(most - batch.len()));
        !shelf.contexts.is_empty()
    });
    retire(&batch);
    batch.len()
}

/// The contexts have no goroutine, and are in no cache or shelf.
fn retire(contexts: &[Context]) {
    let mut all = lock(&ALL);
    contexts
        .iter()
        .for_each(|&context| _ = all.remove(&address(context)));
    drop(all);
    // SAFETY: nobody can find them any more, and whoever found one earlier has either finished with
    // it or holds its claim, for which we wait. Each one's loop returns once it sees the flag.
    unsafe {
        let claim = |context: &Context| {
            context.body().retiring.store(true, Ordering::Relaxed);
            context.claim()
        };
        gmp_context::retire(contexts.iter().map(claim).collect());
    }
}

/// Retires a context that must not be used again.
pub(super) fn discard(context: Context) {
    if janitor::spawn("gmp-reaper", move || retire(&[context])).is_err() {
        // Nobody asks for this size, so the context becomes surplus.
        lock(&FREE)
            .entry(0)
            .or_default()
            .contexts
            .push_back(context);
    }
}

fn address(context: Context) -> usize {
    context.into_raw().expose_provenance().get()
}

fn context_at(&address: &usize) -> Option<Context> {
    // SAFETY: it came from `address`.
    NonZero::new(address)
        .map(|raw| unsafe { Context::from_raw(NonNull::with_exposed_provenance(raw)) })
}

/// Shows `visit` every context. None is retired meanwhile.
pub(crate) fn for_each(visit: impl FnMut(Context)) {
    lock(&ALL).iter().filter_map(context_at).for_each(visit);
}

/// Shows `pick` every context, none of which is retired during that call, and passes what it returns
/// to `then`. Unlike [`for_each`] it holds up the making of contexts only for moments, and never
/// during `then`.
pub(super) fn sweep<T>(mut pick: impl FnMut(Context) -> Option<T>, mut then: impl FnMut(T)) {
    const STRIDE: usize = 256;
    let mut from = 0;
    loop {
        let start = from;
        let picked = lock(&ALL).range(start..).take(STRIDE).find_map(|address| {
            from = address + 1;
            pick(context_at(address)?)
        });
        picked.into_iter().for_each(&mut then);
        if from == start {
            return;
        }
    }
}

/// Claims a context that may have been retired since `for_each` showed it.
pub(crate) fn try_claim(context: Context) -> Option<Claimed> {
    let all = lock(&ALL);
    // SAFETY: it is not retired while it is listed, nor afterwards without the claim.
    unsafe {
        all.contains(&address(context))
            .then(|| context.try_claim())?
    }
}

fn release(contexts: impl IntoIterator<Item = Context>) {
    let mut free = lock(&FREE);
    for context in contexts {
        // SAFETY: a context is retired only after it has left the pool.
        let shelf = free.entry(unsafe { context.stack_size() }).or_default();
        shelf.contexts.push_back(context);
    }
}

/// One M's free contexts of its runtime's default size.
#[derive(Default)]
pub(super) struct Cache {
    contexts: RefCell<Vec<Context>>,
    /// Doubles with each batch that has to be made.
    appetite: Cell<usize>,
}

impl Cache {
    /// A context for a stack of `size`, or of the default size, if that takes no effort.
    #[inline]
    pub(super) fn take_cached(&self, size: Option<usize>) -> Option<Claimed> {
        let mut contexts = self.contexts.borrow_mut();
        let context = contexts.last().filter(|_| size.is_none())?;
        // SAFETY: a cached context is not retired, and is ours to resume.
        let claimed = unsafe { context.try_claim_in_turn() }?;
        contexts.pop();
        Some(claimed)
    }

    /// The context that is next but one to be taken, for prefetching.
    #[inline]
    pub(super) fn peek(&self) -> Option<Context> {
        self.contexts.borrow().iter().nth_back(1).copied()
    }

    /// A context from the cache or the pool, or a new one.
    pub(super) fn take(&self, size: Option<usize>, default_size: usize) -> io::Result<Claimed> {
        let context = match size.filter(|&size| size != default_size) {
            Some(size) => self.fetch(size, 1, &mut Vec::new())?,
            None => {
                let mut contexts = self.contexts.borrow_mut();
                contexts
                    .pop()
                    .map_or_else(|| self.fetch(default_size, BATCH, &mut contexts), Ok)?
            }
        };
        // SAFETY: it is ours, and at most on its way to being suspended.
        Ok(unsafe {
            context
                .try_claim_in_turn()
                .unwrap_or_else(|| context.claim())
        })
    }

    /// Gets up to `most` contexts into the empty `batch`, and takes one out again.
    fn fetch(&self, size: usize, most: usize, batch: &mut Vec<Context>) -> io::Result<Context> {
        if let Some(shelf) = lock(&FREE).get_mut(&size) {
            shelf.take_newest(most, batch);
        }
        if batch.is_empty() {
            let batches_pay = gmp_context::backend()?.kind == BackendKind::Fast;
            self.appetite
                .set((self.appetite.get() * 2).clamp(1, if batches_pay { BATCH } else { 1 }));
            gmp_context::create(size, self.appetite.get().min(most), Slot::default, batch)?;
            lock(&ALL).extend(batch.iter().copied().map(address));
        }
        Ok(batch.pop().expect("`create` makes at least one"))
    }

    /// Takes back a context, which may still be switching out.
    #[inline]
    pub(super) fn put(&self, context: Context, has_default_size: bool) {
        if !has_default_size {
            return release([context]);
        }
        let mut contexts = self.contexts.borrow_mut();
        if contexts.len() >= 2 * BATCH {
            release(contexts.drain(..BATCH));
        }
        contexts.push(context);
    }

    /// Gives every context to the pool.
    pub(super) fn flush(&self) {
        let mut contexts = self.contexts.borrow_mut();
        if !contexts.is_empty() {
            release(contexts.drain(..));
        }
    }
}
