//! The portable backend: a thread stands in for each context, and they pass a baton.
//!
//! The caller of `enter` sleeps until the baton comes back, so of all these threads one runs at a
//! time. A context's TLS is simply its thread's.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::{io, ptr};

use gmp_stack::{Latch, Request, Stack, keeping_errno, page_size};

use crate::backend::{Backend, Visit};
use crate::header::{Blueprint, Life, Raw, frame_address};
use crate::pthread::{self, Pthread, StackSpec};
use crate::{OsTid, lock, prepare_thread};

/// Holds one message for one receiver. It does not use `std::thread::park`, whose token belongs to
/// the code in the context.
struct Mailbox<T> {
    slot: Mutex<Option<T>>,
    filled: Condvar,
}

impl<T> Mailbox<T> {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            slot: Mutex::new(None),
            filled: Condvar::new(),
        })
    }

    /// Takes an `Arc`, because the receiver may be gone before this returns.
    fn put(self: Arc<Self>, message: T) {
        *lock(&self.slot) = Some(message);
        self.filled.notify_one();
    }

    fn take(&self) -> T {
        let mut slot = lock(&self.slot);
        loop {
            match slot.take() {
                Some(message) => return message,
                None => {
                    slot = self
                        .filled
                        .wait(slot)
                        .unwrap_or_else(PoisonError::into_inner)
                }
            }
        }
    }
}

/// Whom to tell when the context is done.
type Baton = Arc<Mailbox<()>>;

enum Order {
    Run(Baton),
    Visit(*mut Visit<'static>, Baton),
    Exit,
}

// SAFETY: a visit's closure is `Send`, and its owner waits for the baton.
unsafe impl Send for Order {}

/// What a context's `link` points to.
struct StandIn {
    orders: Arc<Mailbox<Order>>,
    /// The thread's id, or why it could not get ready.
    ready: Arc<Mailbox<io::Result<OsTid>>>,
    /// Held while the context runs.
    baton: Mutex<Option<Baton>>,
    thread: Mutex<Option<(Pthread, OsTid)>>,
}

fn stand_in<'a>(context: Raw) -> &'a StandIn {
    // SAFETY: it is set before the thread starts, and freed after the thread is joined.
    unsafe { &*context.core().link.get().cast() }
}

impl StandIn {
    fn order(&self, order: Order) {
        self.orders.clone().put(order);
    }

    /// Gives an order and waits for the baton to come back.
    fn call(&self, order: impl FnOnce(Baton) -> Order) {
        keeping_errno(|| {
            let baton = Mailbox::new();
            self.order(order(baton.clone()));
            baton.take();
        });
    }

    /// Serves visits until told to run (true) or to exit (false).
    fn wait(&self) -> bool {
        loop {
            match self.orders.take() {
                Order::Run(baton) => {
                    *self.baton.lock().unwrap_or_else(PoisonError::into_inner) = Some(baton);
                    return true;
                }
                Order::Visit(visit, baton) => {
                    // SAFETY: the visitor lends it until the baton is back.
                    unsafe { (*visit).run() };
                    baton.put(());
                }
                Order::Exit => return false,
            }
        }
    }

    fn take_baton(&self) -> Baton {
        self.baton
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
            .expect("a running context has the baton")
    }
}

extern "C" fn thread_main(context: *mut c_void) -> *mut c_void {
    let context = Raw(ptr::NonNull::new(context.cast()).expect("a context"));
    let this = stand_in(context);
    match prepare_thread() {
        Err(error) => this.ready.clone().put(Err(error)),
        Ok(_signal_stack) => {
            this.ready.clone().put(Ok(os_tid()));
            if this.wait() {
                // SAFETY: these are the context's own methods, and this is its stack.
                unsafe { (context.cold().methods.run)(context) };
                this.take_baton().put(());
                // Thread-local destructors wait for `demolish`, as on the fast backend.
                this.wait();
            }
        }
    }
    ptr::null_mut()
}

#[cfg(target_os = "linux")]
pub(crate) fn os_tid() -> OsTid {
    // SAFETY: no preconditions. glibc has a wrapper only from 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as OsTid }
}

#[cfg(target_os = "macos")]
fn os_tid() -> OsTid {
    // SAFETY: the thread is this one.
    unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) as OsTid }
}

/// # Safety
/// The header is written, and nobody else knows of the context.
unsafe fn start(context: Raw) -> io::Result<()> {
    // The thread runs code of its own while the context is suspended, so its guard has to stay.
    // SAFETY: nothing else refers to the header yet.
    let spec = unsafe {
        let stack = &mut (*context.cold_ptr()).stack;
        stack.pin_guard()?;
        (*context.0.as_ptr()).latch = Latch::new(stack);
        let size = context.cold_ptr().addr() - stack.range().start;
        StackSpec {
            bottom: stack.bottom().as_ptr(),
            size: size - size % page_size(),
        }
    };
    let this = StandIn {
        orders: Mailbox::new(),
        ready: Mailbox::new(),
        baton: None.into(),
        thread: None.into(),
    };
    let this = Box::into_raw(Box::new(this));
    context.core().link.set(this.cast());
    // SAFETY: the stack below the header is the thread's until it is joined.
    let started = unsafe { Pthread::spawn(spec, thread_main, context.0.as_ptr().cast()) }.and_then(
        |thread| match stand_in(context).ready.take() {
            Ok(tid) => Ok((thread, tid)),
            Err(error) => {
                thread.join();
                Err(error)
            }
        },
    );
    match started {
        Ok(thread) => {
            *stand_in(context)
                .thread
                .lock()
                .unwrap_or_else(PoisonError::into_inner) = Some(thread);
            Ok(())
        }
        Err(error) => {
            // SAFETY: no thread is left to use it.
            drop(unsafe { Box::from_raw(this) });
            Err(error)
        }
    }
}

pub(crate) struct Threads;

impl Backend for Threads {
    fn request(blueprint: &Blueprint, count: usize) -> Request {
        let size = blueprint.stack_size + pthread::overhead() + blueprint.footprint() + page_size();
        Request {
            size,
            count,
            prefault: 0,
        }
    }

    fn place(blueprint: &Blueprint, stack: &Stack) -> Raw {
        blueprint.place_below(stack, stack.range().end)
    }

    unsafe fn build(_: &Blueprint, contexts: &[Raw]) -> (usize, io::Result<()>) {
        for (built, &context) in contexts.iter().enumerate() {
            // SAFETY: by the contract.
            if let Err(error) = unsafe { start(context) } {
                return (built, Err(error));
            }
        }
        (contexts.len(), Ok(()))
    }

    unsafe fn enter(context: Raw) {
        stand_in(context).call(Order::Run);
    }

    #[cold]
    #[inline(never)]
    unsafe fn suspend(from: Raw, to: Option<Raw>) {
        keeping_errno(|| {
            let this = stand_in(from);
            let baton = this.take_baton();
            from.core().sp.store(frame_address(), Relaxed);
            // SAFETY: from here the thread only waits, and an early order keeps in the mailbox.
            unsafe { from.release() };
            match to {
                Some(to) => stand_in(to).order(Order::Run(baton)),
                None => baton.put(()),
            }
            this.wait();
        });
    }

    unsafe fn visit(context: Raw, visit: &mut Visit<'_>) {
        stand_in(context).call(|baton| Order::Visit(ptr::from_mut(visit).cast(), baton));
    }

    unsafe fn trim(context: Raw) {
        // Only the thread itself knows how deep its wait goes.
        let this = crate::Context::<()>::new(context);
        // SAFETY: a visit runs in the context.
        let mut trim = move || unsafe { crate::trim_running(this) };
        // SAFETY: by the contract.
        unsafe { Self::visit(context, &mut Visit::new(&mut trim)) };
    }

    unsafe fn thread_id(context: Raw) -> Option<OsTid> {
        stand_in(context)
            .thread
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .as_ref()
            .map(|&(_, tid)| tid)
    }

    /// The context has a real thread to itself already.
    unsafe fn adopt_thread(_: Raw, _: bool) {}

    unsafe fn demolish(contexts: &[Raw]) {
        for &context in contexts {
            debug_assert_ne!(context.core().life.get(), Life::Started);
            stand_in(context).order(Order::Exit);
        }
        for &context in contexts {
            let thread = stand_in(context)
                .thread
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .take();
            thread.expect("a built context has a thread").0.join();
            // SAFETY: it came from `start`, and its thread is gone.
            drop(unsafe { Box::from_raw(context.core().link.get().cast::<StandIn>().cast_mut()) });
        }
    }
}
