//! The signal handler.

use libc::{c_int, c_void, siginfo_t};
use std::ops::Range;
use std::sync::{Once, OnceLock};
use std::time::Duration;
use std::{mem, ptr, slice};

pub(super) const SIGNAL: c_int = libc::SIGURG;

struct Installed {
    handler: fn(&Interruption),
    previous: libc::sigaction,
    libc_code: Range<usize>,
}

static INSTALLED: OnceLock<Installed> = OnceLock::new();

/// Tells our timers' signals from the program's own.
pub(super) fn marker() -> *mut c_void {
    ptr::from_ref(&INSTALLED).cast_mut().cast()
}

/// One firing of a [`CpuTimer`](super::CpuTimer).
#[derive(Debug)]
pub struct Interruption {
    timer: c_int,
    in_libc: bool,
}

impl Interruption {
    /// Whether the thread was inside the C library, and so may hold the allocator's lock.
    pub fn in_libc(&self) -> bool {
        self.in_libc
    }

    /// Arms the timer again with this grace, or disarms it.
    pub fn set_timer(&self, grace: Option<Duration>) {
        super::timer::set(self.timer, grace);
    }
}

/// Has every [`CpuTimer`](super::CpuTimer) call `handler` on the thread that it interrupts, on that
/// thread's alternate stack if it has one. Only the first call in a process counts.
///
/// # Safety
///
/// `handler` is async-signal-safe. It may change `errno`.
pub unsafe fn install_handler(handler: fn(&Interruption)) {
    static ONCE: Once = Once::new();
    // SAFETY: `on_signal` has the `SA_SIGINFO` signature.
    ONCE.call_once(|| unsafe {
        let mut action = current_action();
        INSTALLED.get_or_init(|| Installed {
            handler,
            previous: action,
            libc_code: libc_code(),
        });
        action.sa_sigaction = HANDLER as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        libc::sigaction(SIGNAL, &raw const action, ptr::null_mut());
    });
}

/// Unblocks the signal for the calling thread, which may have inherited a mask that blocks all.
pub fn allow_interruptions() {
    // SAFETY: the set is initialised before it is used.
    unsafe {
        let mut signals = mem::zeroed();
        libc::sigemptyset(&raw mut signals);
        libc::sigaddset(&raw mut signals, SIGNAL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const signals, ptr::null_mut());
    }
}

fn current_action() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and the call only fills it in.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(SIGNAL, ptr::null(), &raw mut action);
        action
    }
}

/// Whether the signal still comes to us, and not to a handler that the program has installed since.
pub(super) fn is_ours() -> bool {
    current_action().sa_sigaction == HANDLER as usize
}

/// A function may have several addresses, and a static has one value.
static HANDLER: extern "C" fn(c_int, *mut siginfo_t, *mut c_void) = on_signal;

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Some(installed) = INSTALLED.get() else {
        return;
    };
    // SAFETY: the kernel passes a valid `siginfo_t` and `ucontext_t`. A timer's id sits where a
    // sender's pid would. The previous handler is called as its own flags say.
    unsafe {
        if (*info).si_code == libc::SI_TIMER && (*info).si_value().sival_ptr == marker() {
            let errno = *libc::__errno_location();
            let in_libc = installed
                .libc_code
                .contains(&program_counter(&*context.cast()));
            (installed.handler)(&Interruption {
                timer: (*info).si_pid(),
                in_libc,
            });
            *libc::__errno_location() = errno;
            return;
        }
        type Plain = extern "C" fn(c_int);
        type Detailed = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
        match installed.previous.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {}
            handler if installed.previous.sa_flags & libc::SA_SIGINFO == 0 => {
                mem::transmute::<usize, Plain>(handler)(signal);
            }
            handler => mem::transmute::<usize, Detailed>(handler)(signal, info, context),
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn program_counter(context: &libc::ucontext_t) -> usize {
    context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize
}

#[cfg(not(target_arch = "x86_64"))]
fn program_counter(context: &libc::ucontext_t) -> usize {
    context.uc_mcontext.pc as usize
}

/// The addresses of the shared C library's code. A static build has none.
fn libc_code() -> Range<usize> {
    extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description with `dlpi_phnum` headers, and our `found`.
        let (object, headers, found) = unsafe {
            let headers = slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
            (&*object, headers, &mut *found.cast::<Range<usize>>())
        };
        for header in headers
            .iter()
            .filter(|header| header.p_type == libc::PT_LOAD)
        {
            let start = (object.dlpi_addr + header.p_vaddr) as usize;
            let segment = start..start + header.p_memsz as usize;
            let holds = |function: *const ()| segment.contains(&function.addr());
            if holds(libc::dl_iterate_phdr as *const ()) && !holds(libc_code as *const ()) {
                *found = segment;
            }
        }
        0
    }
    let mut found = 0..0usize;
    // SAFETY: `visit` treats its last argument as the range that it is.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}
