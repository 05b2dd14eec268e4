//! Contexts with no goroutine in them: a cache for each M, and a pool for the process.

use super::{Claimed, Context, Slot};
use crate::lock;
use gmp_context::BackendKind;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

const BATCH: usize = 32;

/// Free contexts by stack size.
static FREE: Mutex<BTreeMap<usize, Vec<Context>>> = Mutex::new(BTreeMap::new());
/// Every context that has not been retired, by address.
static ALL: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

fn address(context: Context) -> usize {
    context.into_raw().expose_provenance().get()
}

/// Shows `visit` every context. None is retired meanwhile.
pub(super) fn for_each(mut visit: impl FnMut(Context)) {
    for raw in lock(&ALL)
        .iter()
        .filter_map(|&address| std::num::NonZero::new(address))
    {
        // SAFETY: it came from `address`.
        visit(unsafe { Context::from_raw(std::ptr::NonNull::with_exposed_provenance(raw)) });
    }
}

fn release(contexts: impl IntoIterator<Item = Context>) {
    let mut free = lock(&FREE);
    for context in contexts {
        // SAFETY: a context is retired only after it has left the pool.
        free.entry(unsafe { context.stack_size() })
            .or_default()
            .push(context);
    }
}

/// Retires a context that must not be used again.
pub(super) fn discard(context: Context) {
    lock(&ALL).remove(&address(context));
    // SAFETY: nobody else knows it any more, and its loop returns once it sees the flag.
    let retire = move || unsafe {
        context.body().retiring.store(true, Ordering::Relaxed);
        gmp_context::retire(vec![context.claim()]);
    };
    drop(std::thread::Builder::new().spawn(retire));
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
        // SAFETY: a cached context is not retired.
        let claimed = unsafe { contexts.last().filter(|_| size.is_none())?.try_claim() }?;
        contexts.pop();
        Some(claimed)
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
        Ok(unsafe { context.claim() })
    }

    /// Gets up to `most` contexts into the empty `batch`, and takes one out again.
    fn fetch(&self, size: usize, most: usize, batch: &mut Vec<Context>) -> io::Result<Context> {
        if let Some(free) = lock(&FREE).get_mut(&size) {
            batch.extend(free.drain(free.len().saturating_sub(most)..));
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
