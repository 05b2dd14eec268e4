//! Turns a fault in a context's guard into a message, and passes every other fault on.

use std::ffi::{c_int, c_void};
use std::fmt::{self, Write};
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::{io, mem, ptr};

use gmp_stack::{Pool, Request, Stack, StackSource};

use crate::header::Raw;

/// Linux reports a guard with the first, macOS with the second.
const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
/// Room for several nested handlers, each with the largest register file. It is committed lazily.
const SIGNAL_STACK_SIZE: usize = 256 << 10;

/// The handlers that ours replaced, in the order of [`SIGNALS`].
static PREVIOUS: OnceLock<[libc::sigaction; 2]> = OnceLock::new();

/// Called once, when the backend is chosen.
pub(crate) fn install_handler() {
    // SAFETY: zeroes are a valid `sigaction`, and the handler has the signature that its flags say.
    unsafe {
        PREVIOUS.get_or_init(|| {
            SIGNALS.map(|signal| {
                let mut previous = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut previous);
                previous
            })
        });
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        // No other handler, such as one that pauses the thread, gets in the way of the report.
        libc::sigfillset(&mut action.sa_mask);
        for signal in SIGNALS {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, machine: *mut c_void) {
    // SAFETY: the kernel passes valid information, which for these signals has an address.
    let address = unsafe { (*info).si_addr() }.addr();
    if let Some(context) = Raw::current()
        && context.cold().stack.guard().contains(&address)
    {
        let _ = report(context);
        std::process::abort();
    }
    let Some(previous) = PREVIOUS.get() else {
        return;
    };
    let previous = &previous[usize::from(signal != SIGNALS[0])];
    // SAFETY: the previous handler is called as its flags say, with what the kernel gave us.
    unsafe {
        match previous.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                // Raised again, it has its old effect as soon as this handler returns.
                libc::sigaction(signal, previous, ptr::null_mut());
                libc::raise(signal);
            }
            handler => {
                // It gets the mask that it asked for, which matters if it leaves by `longjmp`.
                libc::pthread_sigmask(
                    libc::SIG_SETMASK,
                    &(*machine.cast::<libc::ucontext_t>()).uc_sigmask,
                    ptr::null_mut(),
                );
                let mut mask = previous.sa_mask;
                if previous.sa_flags & libc::SA_NODEFER == 0 {
                    libc::sigaddset(&mut mask, signal);
                }
                libc::pthread_sigmask(libc::SIG_BLOCK, &mask, ptr::null_mut());
                if previous.sa_flags & libc::SA_RESETHAND != 0 {
                    libc::signal(signal, libc::SIG_DFL);
                }
                if previous.sa_flags & libc::SA_SIGINFO == 0 {
                    mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal);
                } else {
                    type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
                    mem::transmute::<usize, Handler>(handler)(signal, info, machine);
                }
            }
        }
    }
}

fn report(context: Raw) -> fmt::Result {
    let cold = context.cold();
    RawStderr.write_str("\ngmp: ")?;
    // SAFETY: the context is running, and these are its own methods.
    unsafe { (cold.methods.describe)(context, &mut RawStderr) }?;
    writeln!(
        RawStderr,
        " has overflowed its stack of {} bytes; raise the limit with {}",
        cold.stack_size, cold.methods.stack_setting
    )
}

/// Standard error without a lock or a buffer.
struct RawStderr;

impl Write for RawStderr {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            // SAFETY: the bytes are valid for their length.
            let written =
                unsafe { libc::write(libc::STDERR_FILENO, rest.as_ptr().cast(), rest.len()) };
            rest = &rest[usize::try_from(written).map_err(|_| fmt::Error)?..];
        }
        Ok(())
    }
}

/// Keeps a large signal stack on the thread that called [`prepare_thread`].
#[derive(Debug)]
#[must_use = "the thread is prepared only until this is dropped"]
pub struct ThreadGuard {
    stacks: Vec<Stack>,
    previous: libc::stack_t,
    not_send: PhantomData<*mut ()>,
}

/// Gives this thread a large, guarded signal stack, on which an overflow is reported and any other
/// `SA_ONSTACK` handler runs. A thread that has no signal stack at all can still run contexts, but an
/// overflow then kills the process without a message.
///
/// # Errors
/// If there is no memory for it, or `GMP_BACKEND` is bad.
pub fn prepare_thread() -> io::Result<ThreadGuard> {
    crate::backend()?;
    let stacks = vec![guarded_stack(SIGNAL_STACK_SIZE, 0)?];
    let ours = libc::stack_t {
        ss_sp: stacks[0].bottom().as_ptr().cast(),
        ss_flags: 0,
        ss_size: stacks[0].size(),
    };
    // SAFETY: the stack stays allocated for as long as it is installed.
    match unsafe { swap_signal_stack(Some(&ours)) } {
        Ok(previous) => Ok(ThreadGuard {
            stacks,
            previous,
            not_send: PhantomData,
        }),
        Err(error) => {
            // SAFETY: it was never installed.
            unsafe { Pool::global().release(stacks) };
            Err(error)
        }
    }
}

/// A stack from the shared pool whose guard stays in place, with `prefault` bytes in memory.
pub(crate) fn guarded_stack(size: usize, prefault: usize) -> io::Result<Stack> {
    let (mut stacks, count) = (Vec::new(), 1);
    Pool::global().allocate(
        Request {
            size,
            count,
            prefault,
        },
        &mut stacks,
    )?;
    match stacks[0].pin_guard() {
        Ok(()) => Ok(stacks.remove(0)),
        Err(error) => {
            // SAFETY: nothing has run on it.
            unsafe { Pool::global().release(stacks) };
            Err(error)
        }
    }
}

/// # Safety
/// A new stack stays valid while it is installed.
unsafe fn swap_signal_stack(new: Option<&libc::stack_t>) -> io::Result<libc::stack_t> {
    let mut old = libc::stack_t {
        ss_sp: ptr::null_mut(),
        ss_flags: 0,
        ss_size: 0,
    };
    // SAFETY: by the contract.
    match unsafe { libc::sigaltstack(new.map_or(ptr::null(), ptr::from_ref), &mut old) } {
        0 => Ok(old),
        _ => Err(io::Error::last_os_error()),
    }
}

impl Drop for ThreadGuard {
    fn drop(&mut self) {
        // macOS checks the size even of a stack that is being disabled.
        if self.previous.ss_flags & libc::SS_DISABLE != 0 {
            self.previous.ss_size = SIGNAL_STACK_SIZE;
        }
        // SAFETY: whoever installed the previous stack cannot have freed it without first replacing
        // ours. If ours has been replaced, it is leaked, since the replacer may put it back.
        unsafe {
            let is_ours = |now: libc::stack_t| {
                now.ss_flags == 0 && now.ss_sp == self.stacks[0].bottom().as_ptr().cast()
            };
            if swap_signal_stack(None).is_ok_and(is_ours)
                && swap_signal_stack(Some(&self.previous)).is_ok()
            {
                Pool::global().release(mem::take(&mut self.stacks));
            }
        }
    }
}
