//! `cargo xtask package`: checks that what would be published works outside the checkout.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::child::Child;
use crate::workspace::{crates_with, root};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const RUST_VERSION: &str = env!("CARGO_PKG_RUST_VERSION");
const REQUIRED_FILES: [&str; 3] = ["README.md", "LICENSE-APACHE", "LICENSE-MIT"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A toolchain of the declared rust-version, with bin/cargo and bin/rustc
    /// [default: conda-forge's, installed under target/ with micromamba]
    #[arg(long, value_name = "DIR", env = "GMP_OLDEST_RUST")]
    oldest_rust: Option<PathBuf>,
}

pub(crate) fn run(sh: &Shell, args: &Args) -> Result<()> {
    let crates = crates_with(sh, "Cargo.toml")?;
    let work = root().join("target/package-check");
    let outside = sh.create_temp_dir()?;

    // This also builds each package alone, against the packages of the crates that it needs.
    // Cargo caches their sources by directory and version, so each run needs a new directory.
    let now = UNIX_EPOCH.elapsed()?.as_nanos();
    let packaged = outside.path().join(format!("packaged-{now}"));
    let packages = crates.iter().flat_map(|name| ["-p", name]);
    cmd!(
        sh,
        "cargo package {packages...} --allow-dirty --target-dir {packaged}"
    )
    .run()?;

    let mut patches = String::from("[patch.crates-io]\n");
    for name in &crates {
        let (archive, into) = (
            packaged.join(format!("package/{name}-{VERSION}.crate")),
            outside.path(),
        );
        cmd!(sh, "tar -xzf {archive} -C {into}").quiet().run()?;
        let unpacked = into.join(format!("{name}-{VERSION}"));
        for file in REQUIRED_FILES {
            ensure!(
                unpacked.join(file).is_file(),
                "the package of {name} lacks {file}"
            );
        }
        patches += &format!("{name} = {{ path = {unpacked:?} }}\n");
    }

    let program =
        first_rust_block(&sh.read_file("README.md")?).context("README.md has no Rust example")?;
    eprintln!("Running the README's example from the packages");
    run_outside(
        sh,
        &outside.path().join("from-packages"),
        &program,
        &format!("gmp = \"{VERSION}\"\n\n{patches}"),
    )?;
    eprintln!("Running the README's example from the last commit, through git");
    let url = format!("file://{}", root().display());
    let commit = cmd!(sh, "git rev-parse HEAD").read()?;
    run_outside(
        sh,
        &outside.path().join("from-git"),
        &program,
        &format!("gmp = {{ git = {url:?}, rev = {commit:?} }}\n"),
    )?;

    check_rust_version(sh, args, &work, &crates)?;
    eprintln!("All {} packages work", crates.len());
    Ok(())
}

fn first_rust_block(markdown: &str) -> Option<String> {
    let mut lines = markdown.lines();
    lines.find(|line| line.starts_with("```rust"))?;
    let code = lines.take_while(|line| !line.starts_with("```"));
    Some(code.flat_map(|line| [line, "\n"]).collect())
}

/// Builds and runs `program` as a new project in `dir`.
fn run_outside(sh: &Shell, dir: &Path, program: &str, dependencies: &str) -> Result<()> {
    let manifest = "[package]\nname = \"first\"\nedition = \"2024\"\n\n[dependencies]\n";
    sh.write_file(dir.join("Cargo.toml"), format!("{manifest}{dependencies}"))?;
    sh.write_file(dir.join("src/main.rs"), program)?;
    let _dir = sh.push_dir(dir);
    cmd!(sh, "cargo build --quiet --target-dir target").run()?;
    let binary = dir.join("target/debug/first");
    let mut child = Child::start(sh, cmd!(sh, "{binary}"), Duration::from_secs(60))?;
    let status = child.finish()?.context("the example did not end")?;
    ensure!(
        status.success(),
        "the example failed ({status}):\n{}",
        child.stderr()
    );
    print!("{}", child.stdout());
    Ok(())
}

fn check_rust_version(sh: &Shell, args: &Args, work: &Path, crates: &[String]) -> Result<()> {
    let installed = work.join(format!("rust-{RUST_VERSION}"));
    if args.oldest_rust.is_none() && !installed.join("bin/cargo").exists() {
        cmd!(
            sh,
            "micromamba create -q -y -p {installed} -c conda-forge rust={RUST_VERSION}.0"
        )
        .run()
        .context("install micromamba, or pass --oldest-rust")?;
    }
    let bin = std::path::absolute(args.oldest_rust.as_ref().unwrap_or(&installed))?.join("bin");
    let (cargo, rustc) = (bin.join("cargo"), bin.join("rustc"));
    let found = cmd!(sh, "{rustc} --version").read()?;
    ensure!(
        found.starts_with(&format!("rustc {RUST_VERSION}.")),
        "{found} is not the declared {RUST_VERSION}"
    );
    let packages = crates.iter().flat_map(|name| ["-p", name]);
    let target = work.join("oldest");
    cmd!(
        sh,
        "{cargo} check --locked --target-dir {target} {packages...}"
    )
    .env("RUSTC", rustc)
    .run()?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rust_block_is_found_among_others() {
        let markdown = "```sh\ncargo test\n```\n```rust\nfn main() {}\n```\n```rust\nlater\n```\n";
        assert_eq!(first_rust_block(markdown).unwrap(), "fn main() {}\n");
        assert_eq!(first_rust_block("no code"), None);
    }
}
