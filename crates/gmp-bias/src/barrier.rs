//! A pair of fences that order as two `SeqCst` fences do, where one side pays for both.

pub use native::enable;
pub(crate) use native::{heavy, is_enabled, light};

#[cfg(not(loom))]
mod native {
    use std::sync::Once;
    use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};
    use std::time::Duration;

    /// Far longer than any CPU keeps a store to itself.
    const SETTLING_TIME: Duration = Duration::from_millis(10);

    /// Relaxed: it is set after the registration, which the kernel orders for every thread.
    static ENABLED: AtomicBool = AtomicBool::new(false);

    enum Command {
        Register,
        Fence,
    }

    #[cfg(target_os = "linux")]
    fn membarrier(command: Command) -> bool {
        let command = match command {
            Command::Register => libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED,
            Command::Fence => libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED,
        };
        // SAFETY: the call touches no memory.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }

    #[cfg(not(target_os = "linux"))]
    fn membarrier(_: Command) -> bool {
        false
    }

    /// Lets owners skip their atomics from now on, if the kernel allows, and says whether it does.
    ///
    /// The first call is instant while the process has one thread. Otherwise the kernel makes it wait
    /// for about 10 ms.
    pub fn enable() -> bool {
        static FIRST: Once = Once::new();
        FIRST.call_once(|| {
            let works = membarrier(Command::Register) && membarrier(Command::Fence);
            ENABLED.store(works, Ordering::Relaxed);
        });
        is_enabled()
    }

    pub(crate) fn is_enabled() -> bool {
        ENABLED.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn light() {
        compiler_fence(Ordering::SeqCst);
    }

    /// Runs a full fence on every thread of the process.
    pub(crate) fn heavy() {
        if !membarrier(Command::Fence) {
            // A seccomp filter has come since. Each owner that is alone costs one such wait.
            ENABLED.store(false, Ordering::Relaxed);
            std::sync::atomic::fence(Ordering::SeqCst);
            std::thread::sleep(SETTLING_TIME);
        }
    }
}

/// A full fence on the owner's path could hide one that is missing elsewhere, so each model chooses.
#[cfg(loom)]
mod native {
    use gmp_park::shim::atomic::{Ordering, fence};

    // loom runs a model on one real thread.
    std::thread_local!(static ENABLED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

    /// Makes every new owner in this test start alone.
    pub fn enable() -> bool {
        ENABLED.set(true);
        true
    }

    pub(crate) fn is_enabled() -> bool {
        ENABLED.get()
    }

    pub(crate) fn light() {
        fence(Ordering::SeqCst);
    }

    pub(crate) use light as heavy;
}
