//! `cargo xtask loom`: runs the models in each crate's `tests/loom.rs`.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::workspace::crates_with;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The crates to check [default: all that have tests/loom.rs]
    #[arg(value_name = "CRATE")]
    crates: Vec<String>,
}

pub(crate) fn run(sh: &Shell, args: &Args) -> Result<()> {
    let known = crates_with(sh, "tests/loom.rs")?;
    ensure!(!known.is_empty(), "no crate has a tests/loom.rs");
    for name in &args.crates {
        ensure!(
            known.contains(name),
            "`{name}` has no loom models; these crates do: {}",
            known.join(", ")
        );
    }
    let crates = if args.crates.is_empty() {
        &known
    } else {
        &args.crates
    };

    // The flag changes every crate, so a directory of its own keeps the ordinary build fresh.
    let _flags = sh.push_env("RUSTFLAGS", "--cfg loom");
    for name in crates {
        let test = || {
            cmd!(
                sh,
                "cargo test --release --target-dir target/loom -p {name} --test loom"
            )
        };
        test().run()?;
        // A model that is ignored or compiled out would otherwise count as a pass.
        let listed = |filter: &[&str]| -> Result<usize> {
            let list = test()
                .args(["--quiet", "--", "--list"])
                .args(filter)
                .read()?;
            Ok(list.lines().filter(|line| line.ends_with(": test")).count())
        };
        ensure!(
            listed(&[])? > listed(&["--ignored"])?,
            "`{name}` ran no loom model"
        );
    }
    Ok(())
}
