//! Caps on this process's address space and threads.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// Address space that malloc takes before the cap. Rust aborts when malloc fails, so the cap is to
/// fall on stacks and threads. `cargo xtask stress` tunes malloc to keep it in its one arena.
const HEAP_RESERVE: usize = 128 << 20;

const MOST_LEAKS: u64 = 8;

static CAPPED: AtomicBool = AtomicBool::new(false);
static MAX_THREADS: AtomicU64 = AtomicU64::new(u64::MAX);

/// Whether a goroutine, a thread or a runtime may fail to start.
pub(crate) fn apply() -> bool {
    CAPPED.load(Relaxed)
}

/// Whether a program may abandon goroutines. What they leak would in the end use up a whole cap.
pub(crate) fn may_leak() -> bool {
    static LEAKS: AtomicU64 = AtomicU64::new(0);
    !apply() || LEAKS.fetch_add(1, Relaxed) < MOST_LEAKS
}

/// `std` aborts if it cannot map a new thread's signal stack, as it does when malloc fails. It maps
/// none if these signals are taken before `main`. gmp installs its own handler later.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn take_signals() {
        for signal in [libc::SIGSEGV, libc::SIGBUS] {
            // SAFETY: the kernel ends the process for a real fault all the same.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
    }
    take_signals
};

/// Lets the address space grow by `mebibytes`, and the process have `threads`. 0 is no cap.
pub(crate) fn impose(mebibytes: u64, threads: u64) {
    CAPPED.store(mebibytes > 0 || threads > 0, Relaxed);
    if threads > 0 {
        MAX_THREADS.store(threads, Relaxed);
    }
    if mebibytes > 0 {
        // SAFETY: plain calls with valid arguments.
        unsafe {
            libc::free(std::hint::black_box(libc::malloc(HEAP_RESERVE)));
            let bytes = crate::resources::status("VmSize:") as u64 * 1024 + (mebibytes << 20);
            let limit = libc::rlimit {
                rlim_cur: bytes,
                rlim_max: bytes,
            };
            assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &limit), 0);
        }
    }
}

/// Refuses a thread at the cap, as the kernel does. `RLIMIT_NPROC` would count the user's other
/// processes too, and does not bind root.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: *mut c_void,
    attributes: *const c_void,
    start: *const c_void,
    argument: *mut c_void,
) -> c_int {
    type Real =
        unsafe extern "C" fn(*mut c_void, *const c_void, *const c_void, *mut c_void) -> c_int;
    let most = MAX_THREADS.load(Relaxed);
    if most != u64::MAX && crate::resources::status("Threads:") as u64 >= most {
        return libc::EAGAIN;
    }
    // SAFETY: it is libc's function of this name, and gets the caller's arguments.
    unsafe {
        let real = libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr());
        std::mem::transmute::<*mut c_void, Real>(real)(thread, attributes, start, argument)
    }
}
