//! `cargo xtask compat`: the tests on other glibcs, CPUs, kernels and targets.
//!
//! It runs on x86-64 Linux. What it downloads and builds stays under `target/compat`.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use xshell::{Cmd, Shell, cmd};

use crate::workspace;

/// Cargo's arguments for the tests that are repeated. The facade's is that of goroutine-owned TLS.
const CONTEXT: &[&str] = &["-p", "gmp-context", "--test", "it"];
const BOTH_CRATES: &[&str] = &["-p", "gmp-stack", "-p", "gmp-context", "--tests"];
const FACADE: &[&str] = &["-p", "gmp", "--test", "tls"];
const PUBLISHED: &[&str] = &[
    "--workspace",
    "--exclude=xtask",
    "--exclude=gmp-ecosystem-tests",
    "--exclude=gmp-stress",
];
const HOST: &str = "x86_64-unknown-linux-gnu";
const AARCH64: &str = "aarch64-unknown-linux-gnu";
const MACOS: &str = "aarch64-apple-darwin";
const UNSUPPORTED: &str = "x86_64-pc-windows-msvc";
/// The oldest Rust that gmp supports, which the cross builds check in passing.
const RUST: &str = "1.94.0";
const QEMU: &str = "qemu-aarch64 -L /usr/aarch64-linux-gnu";
/// Under an emulator these tests would weigh the emulator.
const SKIP_WEIGHING: &str = "--skip=scale::";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The checks to run [default: all]
    checks: Vec<Check>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Check {
    /// glibc 2.28, 2.34 and 2.39, from conda-forge
    Glibc,
    /// The glibcs of Debian's stable and unstable suites
    NewGlibc,
    /// AArch64, under qemu-user
    Aarch64,
    /// A static build, on the portable backend
    Static,
    /// Without `wrfsbase`, under qemu-user
    OldCpu,
    /// Without guard markers, `process_madvise` and `membarrier`
    OldKernel,
    /// A type check for macOS
    Macos,
    /// The compile error on an unsupported target
    Unsupported,
}

pub(crate) fn run(sh: &Shell, args: &Args) -> Result<()> {
    ensure!(
        cfg!(all(target_os = "linux", target_arch = "x86_64")),
        "these checks run on x86-64 Linux"
    );
    let checks = if args.checks.is_empty() {
        Check::value_variants()
    } else {
        &args.checks
    };
    let mut failures = 0;
    let mut summary = String::new();
    for check in checks {
        let name = check.to_possible_value().expect("none is hidden");
        eprintln!("==> {}", name.get_name());
        let outcome = check.run(sh).unwrap_or_else(|error| {
            failures += 1;
            format!("FAILED: {error:#}")
        });
        summary += &format!("{:12} {outcome}\n", name.get_name());
    }
    print!("\n{summary}");
    ensure!(
        failures == 0,
        "{failures} of {} checks failed",
        checks.len()
    );
    Ok(())
}

impl Check {
    /// Returns what was shown.
    fn run(self, sh: &Shell) -> Result<String> {
        match self {
            Self::Glibc => conda_glibcs(sh),
            Self::NewGlibc => debian_glibcs(sh),
            Self::Aarch64 => aarch64(sh),
            Self::Static => static_build(sh),
            Self::OldCpu => old_cpu(sh),
            Self::OldKernel => old_kernel(sh),
            Self::Macos => macos(sh),
            Self::Unsupported => unsupported(sh),
        }
    }
}

fn cache(name: &str) -> PathBuf {
    workspace::root().join("target/compat").join(name)
}

fn require(program: &str, remedy: &str) -> Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    ensure!(
        env::split_paths(&path).any(|dir| dir.join(program).exists()),
        "{program} is missing: {remedy}"
    );
    Ok(())
}

/// Installs packages from conda-forge, once, and returns their prefix.
fn conda(sh: &Shell, name: &str, packages: &[String]) -> Result<PathBuf> {
    let prefix = cache(name);
    let (stamp, wanted) = (prefix.join("installed"), packages.join(" "));
    if sh.read_file(&stamp).ok().as_ref() != Some(&wanted) {
        require("micromamba", "install conda-forge's build of it")?;
        sh.remove_path(&prefix)?;
        cmd!(
            sh,
            "micromamba create -qy -p {prefix} --override-channels -c conda-forge {packages...}"
        )
        .run()?;
        sh.write_file(stamp, wanted)?;
    }
    Ok(prefix)
}

/// The cargo of a toolchain that has the standard library for every target here.
fn cross_cargo(sh: &Shell) -> Result<Cmd<'_>> {
    let mut packages = vec![format!("rust={RUST}")];
    packages
        .extend([AARCH64, MACOS, UNSUPPORTED].map(|target| format!("rust-std-{target}={RUST}")));
    let bin = conda(sh, "rust", &packages)?.join("bin");
    Ok(sh
        .cmd(bin.join("cargo"))
        .env("RUSTC", bin.join("rustc"))
        .env("RUSTDOC", bin.join("rustdoc"))
        .env("CARGO_TARGET_DIR", cache("cross"))
        .env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER", "cc"))
}

/// Links a test binary with these arguments, and returns its path.
fn link_tests(sh: &Shell, tests: &[&str], link_args: &[String]) -> Result<PathBuf> {
    let link_args = link_args.iter().map(|arg| format!("-Clink-arg={arg}"));
    let messages = cmd!(
        sh,
        "cargo rustc {tests...} --message-format=json-render-diagnostics -- {link_args...}"
    )
    .read()?;
    let executable = |line| {
        Some(
            serde_json::from_str::<serde_json::Value>(line).ok()?["executable"]
                .as_str()?
                .into(),
        )
    };
    messages
        .lines()
        .rev()
        .find_map(executable)
        .context("cargo built no test")
}

/// Runs the context tests on the glibc in `libs[0]`, where the given backend must be chosen.
fn test_on_glibc(
    sh: &Shell,
    libs: &[PathBuf],
    mut link_args: Vec<String>,
    backend: &str,
) -> Result<String> {
    let loader = libs[0].join("ld-linux-x86-64.so.2");
    link_args.push(format!(
        "-Wl,--disable-new-dtags,--dynamic-linker={}",
        loader.display()
    ));
    link_args.extend(
        libs.iter()
            .map(|dir| format!("-Wl,-rpath={}", dir.display())),
    );
    let tests = link_tests(sh, CONTEXT, &link_args)?;

    let libc = libs[0].join("libc.so.6");
    let loaded = cmd!(sh, "{loader} --list {tests}").read()?;
    ensure!(
        loaded.contains(&*libc.to_string_lossy()),
        "another libc is loaded: {loaded}"
    );
    let banner = cmd!(sh, "{loader} {libc}").read()?;
    let version = banner
        .lines()
        .next()
        .and_then(|line| line.split(' ').next_back())
        .context("no version")?;
    for tests in [tests, link_tests(sh, FACADE, &link_args)?] {
        expecting(cmd!(sh, "{tests} -q"), backend).run()?;
    }
    Ok(format!("{} {backend}", version.trim_end_matches('.')))
}

fn expecting<'a>(command: Cmd<'a>, backend: &str) -> Cmd<'a> {
    command
        .env_remove("GMP_BACKEND")
        .env("GMP_EXPECT_BACKEND", backend)
}

fn conda_glibcs(sh: &Shell) -> Result<String> {
    let test = |(version, backend)| {
        // The host's libgcc may need a newer glibc.
        let packages = [format!("sysroot_linux-64={version}"), "libgcc".into()];
        let prefix = conda(sh, &format!("glibc-{version}"), &packages)?;
        let root = prefix.join("x86_64-conda-linux-gnu/sysroot");
        let libs = [root.join("lib64"), prefix.join("lib")];
        let flag = |flag: &str, path: &Path| format!("{flag}{}", path.display());
        let usr = root.join("usr/lib64");
        let link_args = vec![
            flag("--sysroot=", &root),
            flag("-B", &usr),
            flag("-L", &usr),
            flag("-L", &libs[1]),
        ];
        test_on_glibc(sh, &libs, link_args, backend)
    };
    let versions = [("2.28", "threads"), ("2.34", "fast"), ("2.39", "fast")];
    Ok(versions
        .map(test)
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .join(", "))
}

/// Unpacks a suite's libc6 with an apt state of its own, so that the system's is left alone.
fn debian_glibc(sh: &Shell, suite: &str) -> Result<PathBuf> {
    let dir = cache(&format!("debian-{suite}"));
    let libs = dir.join("root/usr/lib/x86_64-linux-gnu");
    if !libs.exists() {
        require("apt-get", "this check needs Debian")?;
        let query = ["--format", "$(REPO_URI)", "Label: Debian"];
        let mirrors = cmd!(sh, "apt-get indextargets {query...}").read()?;
        let mirror = mirrors
            .lines()
            .next()
            .context("apt knows no Debian mirror: run apt-get update")?;
        sh.create_dir(dir.join("lists/partial"))?;
        sh.write_file(
            dir.join("sources.list"),
            format!("deb {mirror} {suite} main\n"),
        )?;
        let _inside = sh.push_dir(&dir);
        let places = [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "none"),
            ("State::Lists", "lists"),
            ("Cache", ""),
        ];
        let options =
            &places.map(|(key, path)| format!("-oDir::{key}={}", dir.join(path).display()));
        cmd!(sh, "apt-get -qq {options...} update").run()?;
        cmd!(sh, "apt-get -qq {options...} download libc6/{suite}").run()?;
        let is_package =
            |path: &PathBuf| path.extension().is_some_and(|extension| extension == "deb");
        let package = sh
            .read_dir(&dir)?
            .into_iter()
            .find(is_package)
            .context("apt fetched no package")?;
        cmd!(sh, "dpkg-deb -x {package} root").run()?;
    }
    Ok(libs)
}

fn debian_glibcs(sh: &Shell) -> Result<String> {
    let test = |suite| test_on_glibc(sh, &[debian_glibc(sh, suite)?], Vec::new(), "fast");
    Ok(["trixie", "sid"]
        .map(test)
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .join(", "))
}

fn aarch64(sh: &Shell) -> Result<String> {
    const CC: &str = "aarch64-linux-gnu-gcc";
    let remedy = "apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user";
    require(CC, remedy)?;
    require("qemu-aarch64", remedy)?;
    for (profile, tests) in [("dev", BOTH_CRATES), ("fat", BOTH_CRATES), ("fat", FACADE)] {
        expecting(cross_cargo(sh)?, "fast")
            .args(["test", "-q"])
            .args(tests)
            .args([
                "--target",
                AARCH64,
                "--profile",
                profile,
                "--",
                SKIP_WEIGHING,
            ])
            .envs([
                ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", CC),
                ("GMP_TEST_CC", CC),
            ])
            .envs([
                ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", QEMU),
                ("GMP_TEST_RUNNER", QEMU),
            ])
            .run()?;
    }
    Ok("fast, in debug and with fat LTO".into())
}

fn static_build(sh: &Shell) -> Result<String> {
    for tests in [BOTH_CRATES, FACADE] {
        expecting(
            cmd!(sh, "cargo test -q {tests...} --target {HOST}"),
            "threads",
        )
        .env("RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env("CARGO_TARGET_DIR", cache("static"))
        .run()?;
    }
    Ok("threads".into())
}

fn old_cpu(sh: &Shell) -> Result<String> {
    require("qemu-x86_64", "apt-get install qemu-user")?;
    let tests = link_tests(sh, CONTEXT, &[])?;
    // qemu-x86_64 7.2 enters signal handlers with a misaligned stack, which the one for setuid minds.
    expecting(
        cmd!(
            sh,
            "qemu-x86_64 -cpu Nehalem {tests} -q {SKIP_WEIGHING} --skip=setuid"
        ),
        "fast",
    )
    .env("GMP_TEST_RUNNER", "qemu-x86_64 -cpu Nehalem")
    .run()?;
    Ok("fast".into())
}

fn old_kernel(sh: &Shell) -> Result<String> {
    let xtask = env::current_exe()?;
    let test = || {
        cmd!(
            sh,
            "{xtask} old-kernel -- cargo test -q {PUBLISHED...} --tests"
        )
    };
    expecting(test(), "fast").run()?;
    expecting(test(), "threads")
        .env("GMP_BACKEND", "threads")
        .run()?;
    Ok("every crate, on both backends".into())
}

fn macos(sh: &Shell) -> Result<String> {
    cross_cargo(sh)?
        .args(["check", "-q", "--target", MACOS])
        .args(PUBLISHED)
        .env("RUSTFLAGS", "-Dwarnings")
        .run()?;
    Ok("type-checks".into())
}

fn unsupported(sh: &Shell) -> Result<String> {
    let check = cross_cargo(sh)?.args([
        "check",
        "-q",
        "-p",
        "gmp",
        "--keep-going",
        "--target",
        UNSUPPORTED,
    ]);
    let stderr = check.ignore_status().read_stderr()?;
    let is_error = |line: &&str| line.starts_with("error") && !line.contains("could not compile");
    match stderr.lines().filter(is_error).collect::<Vec<_>>()[..] {
        [error] if error.contains("gmp supports only") => Ok(error.into()),
        _ => bail!("expected one clear error, but got:\n{stderr}"),
    }
}
