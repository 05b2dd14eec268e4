//! Threads for running contexts on.
//!
//! A `std` thread maps and guards two stacks as it starts. Those four calls each lock the address
//! space, so threads that start together wait for each other, and leave four mappings behind.

use std::ffi::{CStr, c_void};
use std::io;
use std::sync::{Arc, Mutex};

use gmp_stack::{Pool, Stack, StackSource, page_size};

use crate::lock;
use crate::overflow::guarded_stack;
use crate::pthread::{self, Pthread, StackSpec};

/// Two of these share a page table.
const STACK_SIZE: usize = 1 << 20;
/// libc's own data, and the first frames.
const FIRST_PAGES: usize = 3;

/// The carrier that finished last. A thread cannot free the stack that it stands on, so the next to
/// finish does that.
static LAST_FINISHED: Mutex<Option<Carrier>> = Mutex::new(None);

/// A thread on a stack of 1 MiB from the shared pool. It is cheaper to start than one of `std`'s, and calls
/// the global allocator only once its work has begun. Dropping the handle lets it run on.
///
/// ```
/// let (tx, rx) = std::sync::mpsc::channel();
/// gmp_context::Carrier::spawn(c"helper", move || tx.send(7).unwrap())?.join();
/// assert_eq!(rx.try_recv(), Ok(7));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Carrier(Arc<Mutex<Option<(Pthread, Stack)>>>);

struct Start<F> {
    name: &'static CStr,
    work: F,
    own: Carrier,
}

impl Carrier {
    /// Runs `work` on a new thread with this name, of up to 15 bytes. A panic in it aborts the process.
    ///
    /// # Errors
    /// If the OS refuses the thread or its stack.
    pub fn spawn<F: FnOnce() + Send + 'static>(name: &'static CStr, work: F) -> io::Result<Self> {
        let stack = guarded_stack(STACK_SIZE + pthread::overhead(), FIRST_PAGES * page_size())?;
        let place = StackSpec {
            bottom: stack.bottom().as_ptr().cast(),
            size: stack.size(),
        };
        let carrier = Self(Arc::default());
        let own = Self(Arc::clone(&carrier.0));
        let start = Box::into_raw(Box::new(Start { name, work, own }));
        // Held until it is filled, since the thread may finish and be joined at once.
        let mut parts = lock(&carrier.0);
        // SAFETY: `run` takes the box, and the stack is released only after the join. If there is no
        // thread, both are still ours.
        unsafe {
            match Pthread::spawn(place, run::<F>, start.cast()) {
                Ok(thread) => *parts = Some((thread, stack)),
                Err(error) => {
                    Pool::global().release(vec![stack]);
                    drop(Box::from_raw(start));
                    return Err(error);
                }
            }
        }
        drop(parts);
        Ok(carrier)
    }

    /// Waits until the thread has exited. It must not be the calling one.
    pub fn join(self) {
        // The lock makes a second caller wait for the first.
        let mut parts = lock(&self.0);
        if let Some((thread, stack)) = parts.take() {
            thread.join();
            // SAFETY: its thread is gone.
            unsafe { Pool::global().release(vec![stack]) };
        }
    }
}

extern "C" fn run<F: FnOnce()>(start: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` made it for this call. Its memory is freed on the way out.
    let start = unsafe { Box::from_raw(start.cast::<Start<F>>()) };
    pthread::set_name(start.name);
    (start.work)();
    loop {
        // It takes the place only when it has nobody left to wait for, so that waits form no chain.
        let mut last = lock(&LAST_FINISHED);
        let Some(previous) = last.take() else {
            *last = Some(start.own);
            return std::ptr::null_mut();
        };
        drop(last);
        previous.join();
    }
}
