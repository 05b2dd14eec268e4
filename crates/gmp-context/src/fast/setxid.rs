//! Keeps `setuid` and its kin working.
//!
//! glibc has every thread repeat such a call in a signal handler, which then ticks the thread off in
//! the TCB that the thread pointer names. On a thread that is running a context that is the wrong
//! TCB, and the caller would signal for ever. So the handler is wrapped, to run on the thread's own.
//!
//! A caller that is a context also signals the very thread that it runs on, which would then make the
//! call twice. That signal is made to look undelivered, as if the thread had exited.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{io, ptr};

use super::arch;
use super::glibc::Glibc;
use crate::threads::os_tid;

/// glibc's `SIGSETXID`. Its `sigaction` refuses to touch this signal.
const SIGNAL: c_int = 33;

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// The kernel's `struct sigaction`.
#[derive(Default)]
#[repr(C)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

static GLIBC_HANDLER: OnceLock<Handler> = OnceLock::new();

/// # Safety
/// A new action is valid for the signal.
unsafe fn swap_action(new: Option<&Action>) -> Result<Action, String> {
    let mut old = Action::default();
    let new = new.map_or(ptr::null(), ptr::from_ref);
    // SAFETY: by the contract.
    match unsafe {
        libc::syscall(
            libc::SYS_rt_sigaction,
            SIGNAL,
            new,
            &raw mut old,
            size_of::<u64>(),
        )
    } {
        0 => Ok(old),
        _ => Err(format!(
            "cannot wrap the handler for setuid: {}",
            io::Error::last_os_error()
        )),
    }
}

/// glibc installs its handler with the first thread, so one must have been started.
pub(super) fn wrap_handler() -> Result<(), String> {
    // SAFETY: the action is glibc's own, but for a handler of the same signature that calls glibc's.
    unsafe {
        let action = swap_action(None)?;
        if action.handler <= libc::SIG_IGN || action.flags & libc::SA_SIGINFO as u64 == 0 {
            return Err("libc has no handler for setuid".into());
        }
        GLIBC_HANDLER.get_or_init(|| std::mem::transmute::<usize, Handler>(action.handler));
        // All other signals wait, so that no handler meets the borrowed thread pointer.
        swap_action(Some(&Action {
            handler: on_signal as *const () as usize,
            mask: u64::MAX,
            ..action
        }))
        .map(drop)
    }
}

/// It changes the thread pointer, so it uses no TLS.
unsafe extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, machine: *mut c_void) {
    let (Some(glibc), Some(handler)) = (Glibc::try_get(), GLIBC_HANDLER.get()) else {
        return;
    };
    let current = arch::thread_pointer();
    // SAFETY: a signal that passes these checks, which are glibc's, comes from a caller that holds
    // the list's lock until every handler has ticked its thread off. No other thread uses this
    // thread's own TCB.
    unsafe {
        let genuine = (*info).si_code == libc::SI_TKILL && (*info).si_pid() == libc::getpid();
        let in_context = genuine && glibc.is_context(current);
        if in_context
            && arch::fail_tgkill(
                &mut (*machine.cast::<libc::ucontext_t>()).uc_mcontext,
                os_tid(),
                SIGNAL,
            )
        {
            return;
        }
        let home = in_context.then(|| glibc.find_thread(os_tid())).flatten();
        arch::set_thread_pointer(home.unwrap_or(current));
        handler(signal, info, machine);
        arch::set_thread_pointer(current);
    }
}
