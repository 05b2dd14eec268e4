#![doc = include_str!("../README.md")]

cfg_if::cfg_if! {
    if #[cfg(all(any(target_os = "linux", target_os = "macos"), target_pointer_width = "64"))] {
        mod latch;
        mod os;
        mod pool;
        mod stack;

        pub use latch::Latch;
        pub use os::{errno_location, expect_malloc, has_guard_markers, keeping_errno, page_size};
        pub use pool::Pool;
        pub use stack::{GUARD_SIZE, MAX_SIZE, MIN_SIZE, Request, Stack, StackSource, check_size};
    } else {
        compile_error!("gmp supports only 64-bit Linux and macOS");
    }
}
