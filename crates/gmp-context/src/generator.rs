//! A safe use of a context: an iterator written as ordinary code.

use std::any::Any;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, PoisonError};
use std::{fmt, io, mem, thread};

use gmp_stack::{Pool, StackSource};

use crate::{Body, Context, create_in, leave, retire};

const DEFAULT_STACK_SIZE: usize = 1 << 20;

type Producer<T> = Box<dyn FnOnce(&mut Yielder<T>) + Send>;

/// What one side left for the other.
enum Message<T> {
    None,
    Start(Producer<T>),
    Cancel,
    Item(T),
    Ended(Option<Box<dyn Any + Send>>),
}

struct Exchange<T>(Mutex<Message<T>>);

impl<T> Exchange<T> {
    fn swap(&self, message: Message<T>) -> Message<T> {
        mem::replace(
            &mut self.0.lock().unwrap_or_else(PoisonError::into_inner),
            message,
        )
    }
}

/// The payload that unwinds a producer whose generator is dropped.
struct Cancelled;

impl<T: Send + 'static> Body for Exchange<T> {
    const STACK_SETTING: &'static str = "Generator::with_stack";

    fn run(this: Context<Self>) {
        // SAFETY: a running context is not retired.
        let exchange = unsafe { this.body() };
        if let Message::Start(producer) = exchange.swap(Message::None) {
            let mut yielder = Yielder {
                context: this,
                not_send: PhantomData,
            };
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| producer(&mut yielder)));
            exchange.swap(Message::Ended(
                outcome.err().filter(|payload| !payload.is::<Cancelled>()),
            ));
        }
        // SAFETY: we run in `this`. Only `retire` resumes it again.
        unsafe { leave(this) };
    }

    fn describe(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        out.write_str("a generator")
    }
}

/// The producer's side of a [`Generator`]. It cannot leave the producer's own stack:
///
/// ```compile_fail,E0277
/// gmp_context::Generator::new(|out| {
///     std::thread::scope(|scope| drop(scope.spawn(|| out.emit(1))));
/// });
/// ```
pub struct Yielder<T> {
    context: Context<Exchange<T>>,
    not_send: PhantomData<*mut ()>,
}

impl<T> Yielder<T> {
    /// Hands `item` to the consumer, and returns when it wants the next. If the generator is dropped
    /// instead, this unwinds the producer.
    pub fn emit(&mut self, item: T) {
        // SAFETY: a yielder exists only inside its running context.
        let exchange = unsafe { self.context.body() };
        exchange.swap(Message::Item(item));
        // SAFETY: as above.
        unsafe { leave(self.context) };
        if matches!(exchange.swap(Message::None), Message::Cancel) && !thread::panicking() {
            panic::resume_unwind(Box::new(Cancelled));
        }
    }
}

/// An iterator over what a closure emits. The closure has a stack and thread-locals of its own, so a
/// half-finished generator may move to another thread, whatever its frames hold.
///
/// A panic in the closure goes on in the caller of `next`. Dropping an unfinished generator unwinds
/// the closure; with `panic = "abort"` it is leaked instead.
pub struct Generator<T: Send + 'static> {
    context: Context<Exchange<T>>,
    suspended: bool,
    ended: bool,
}

impl<T: Send + 'static> Generator<T> {
    /// Makes a generator with a stack of 1 MiB. The closure starts at the first `next`.
    ///
    /// # Errors
    /// As for [`create`](crate::create).
    pub fn new(producer: impl FnOnce(&mut Yielder<T>) + Send + 'static) -> io::Result<Self> {
        Self::with_stack(Pool::global(), DEFAULT_STACK_SIZE, producer)
    }

    /// As [`new`](Self::new), with a stack of `size` bytes from `source`.
    ///
    /// # Errors
    /// As for [`create`](crate::create).
    pub fn with_stack(
        source: &'static dyn StackSource,
        size: usize,
        producer: impl FnOnce(&mut Yielder<T>) + Send + 'static,
    ) -> io::Result<Self> {
        let mut made = Vec::new();
        create_in(
            source,
            size,
            1,
            || Exchange(Mutex::new(Message::None)),
            &mut made,
        )?;
        let generator = Self {
            context: made[0],
            suspended: false,
            ended: false,
        };
        generator
            .exchange()
            .swap(Message::Start(Box::new(producer)));
        Ok(generator)
    }

    fn exchange(&self) -> &Exchange<T> {
        // SAFETY: the context is retired only when `self` is dropped.
        unsafe { self.context.body() }
    }

    fn resume(&mut self) -> Message<T> {
        // SAFETY: as in `exchange`.
        unsafe { self.context.claim() }.enter();
        let message = self.exchange().swap(Message::None);
        self.ended = matches!(message, Message::Ended(_));
        self.suspended = !self.ended;
        message
    }
}

impl<T: Send + 'static> Iterator for Generator<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        if self.ended {
            return None;
        }
        match self.resume() {
            Message::Item(item) => Some(item),
            Message::Ended(Some(payload)) => panic::resume_unwind(payload),
            _ => None,
        }
    }
}

impl<T: Send + 'static> std::iter::FusedIterator for Generator<T> {}

impl<T: Send + 'static> Drop for Generator<T> {
    fn drop(&mut self) {
        if self.suspended && cfg!(panic = "abort") {
            return;
        }
        // The producer may emit more from its destructors, or catch the unwinding.
        while self.suspended {
            self.exchange().swap(Message::Cancel);
            self.resume();
        }
        // SAFETY: this is the only handle, the body has only to return, and it is `Send`.
        unsafe { retire(vec![self.context.claim()]) };
    }
}

impl<T> fmt::Debug for Yielder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Yielder").finish_non_exhaustive()
    }
}

impl<T: Send + 'static> fmt::Debug for Generator<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator")
            .field("ended", &self.ended)
            .finish_non_exhaustive()
    }
}
