//! `cargo xtask test`: the whole suite, on both backends.

use anyhow::Result;
use xshell::{Shell, cmd};

/// The backend that gmp must choose by itself on this platform. A test of the facade compares it
/// with the one that runs, so that a failed self-test cannot leave the fast backend untested.
const NATIVE_BACKEND: &str = if cfg!(all(target_os = "linux", target_env = "gnu")) {
    "fast"
} else {
    "threads"
};

pub(crate) fn run(sh: &Shell) -> Result<()> {
    let native = |command: xshell::Cmd<'_>| {
        command
            .env_remove("GMP_BACKEND")
            .env("GMP_EXPECT_BACKEND", NATIVE_BACKEND)
            .run()
    };

    eprintln!("Testing the workspace on the {NATIVE_BACKEND} backend");
    native(cmd!(sh, "cargo test --workspace"))?;

    eprintln!("Testing the portable backend");
    cmd!(sh, "cargo test -p gmp-context -p gmp")
        .env("GMP_BACKEND", "threads")
        .env("GMP_EXPECT_BACKEND", "threads")
        .run()?;

    eprintln!("Testing goroutine-owned TLS under fat LTO");
    native(cmd!(sh, "cargo test --profile fat -p gmp --test tls"))?;
    Ok(())
}
