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

/// The crates that run more than once. Each pass selects the same ones, because another selection
/// would change the features of their dependencies and build them all again.
const BACKEND_CRATES: [&str; 3] = ["gmp-stack", "gmp-context", "gmp"];

/// It also runs on both backends, but alone: it has many dependencies, and jemalloc is slow to build.
const ECOSYSTEM: &str = "gmp-ecosystem-tests";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also test the fast backend with the system calls of recent kernels denied
    #[arg(long)]
    old_kernel: bool,
}

pub(crate) fn run(sh: &Shell, args: &Args) -> Result<()> {
    let native = |command: xshell::Cmd<'_>| {
        command
            .env_remove("GMP_BACKEND")
            .env("GMP_EXPECT_BACKEND", NATIVE_BACKEND)
            .run()
    };

    let portable = |command: xshell::Cmd<'_>| {
        command
            .env("GMP_BACKEND", "threads")
            .env("GMP_EXPECT_BACKEND", "threads")
            .run()
    };

    eprintln!("Testing the workspace on the {NATIVE_BACKEND} backend");
    let each = |flag| BACKEND_CRATES.map(|name| [flag, name]).concat();
    let (backend, others) = (&each("-p"), each("--exclude"));
    native(cmd!(
        sh,
        "cargo test --workspace {others...} --exclude {ECOSYSTEM}"
    ))?;
    native(cmd!(sh, "cargo test {backend...}"))?;

    eprintln!("Testing the portable backend");
    portable(cmd!(sh, "cargo test {backend...}"))?;

    eprintln!("Testing other people's code on both backends");
    let ecosystem = || cmd!(sh, "cargo test -p {ECOSYSTEM} --test it --test adapter");
    native(ecosystem())?;
    portable(ecosystem())?;

    if args.old_kernel {
        eprintln!("Testing the path for old kernels");
        native(cmd!(
            sh,
            "cargo xtask old-kernel -- cargo test {backend...} --tests"
        ))?;
    }

    eprintln!("Testing goroutine-owned TLS under fat LTO");
    native(cmd!(sh, "cargo test --profile fat -p gmp --test tls"))?;
    Ok(())
}
