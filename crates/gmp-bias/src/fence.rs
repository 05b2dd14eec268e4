//! A pair of fences that order as two `SeqCst` fences do, where one side pays for both.

pub use native::{enable, heavy, is_cheap, light};

#[cfg(not(loom))]
mod native {
    use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, compiler_fence};
    use std::sync::{LazyLock, Once};
    use std::time::{Duration, Instant};

    /// A heavy fence interrupts every core that runs the process. After one, nobody starts to rely
    /// on another for this many times as long as it took.
    const RESPITE: u64 = 50;
    /// In nanoseconds.
    const LONGEST_RESPITE: u64 = 1_000_000_000;

    /// Far longer than any CPU keeps a store to itself.
    const SETTLING_TIME: Duration = Duration::from_millis(10);

    /// Relaxed: it is set after the registration, which the kernel orders for every thread.
    static ENABLED: AtomicBool = AtomicBool::new(false);

    /// When the respite ends. Relaxed: it is a hint.
    static CHEAP_FROM: AtomicU64 = AtomicU64::new(0);

    fn now() -> u64 {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        EPOCH.elapsed().as_nanos() as u64
    }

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
        ENABLED.load(Ordering::Relaxed)
    }

    /// Whether to start relying on [`light`]: [`enable`] has succeeded, and heavy fences have lately
    /// taken under 2% of one thread's time.
    pub fn is_cheap() -> bool {
        ENABLED.load(Ordering::Relaxed) && now() >= CHEAP_FROM.load(Ordering::Relaxed)
    }

    /// The frequent side's fence, which is no instruction. Use it only after [`is_cheap`].
    #[inline(always)]
    pub fn light() {
        compiler_fence(Ordering::SeqCst);
    }

    /// The rare side's fence, which runs a full one on every thread of the process.
    pub fn heavy() {
        let start = now();
        if !membarrier(Command::Fence) {
            // A seccomp filter has come since. Each owner that is alone costs one such wait.
            ENABLED.store(false, Ordering::Relaxed);
            std::sync::atomic::fence(Ordering::SeqCst);
            std::thread::sleep(SETTLING_TIME);
        }
        let end = now();
        let from = CHEAP_FROM.load(Ordering::Relaxed).max(end) + RESPITE * (end - start);
        CHEAP_FROM.store(from.min(end + LONGEST_RESPITE), Ordering::Relaxed);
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

    /// Whether this test has called [`enable`].
    pub fn is_cheap() -> bool {
        ENABLED.get()
    }

    /// The two fences order as full ones do.
    pub fn light() {
        fence(Ordering::SeqCst);
    }

    pub use light as heavy;
}
