//! Tests of whichever backend the environment selects. `cargo xtask compat` repeats them on other
//! libcs, on AArch64, and without the newer system calls.

mod generator;
mod life;
mod overflow;
mod support;
mod switching;

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod libc_calls;
#[cfg(all(target_os = "linux", not(target_feature = "crt-static")))]
mod loading;
#[cfg(target_os = "linux")]
mod scale;
