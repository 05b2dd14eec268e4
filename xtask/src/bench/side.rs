//! The implementations that are compared, and how each is built.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use xshell::{Shell, cmd};

use crate::workspace::root;

/// Older releases are slower, and would flatter gmp.
const OLDEST_GO: (u32, u32) = (1, 26);
const GET_GO: &str = "install Go with `micromamba create -y -p DIR -c conda-forge go-nocgo`, \
    then pass `--go DIR/bin/go` or set GMP_BENCH_GO";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Side {
    Gmp,
    /// gmp, with the system calls of recent kernels denied
    OldKernel,
    Go,
    Tokio,
    May,
    Rayon,
    Threads,
    /// The system calls alone, with no scheduler
    Bare,
}

impl Side {
    pub(super) fn label(self) -> &'static str {
        match self {
            Side::Gmp => "gmp",
            Side::OldKernel => "gmp, old kernel",
            Side::Go => "Go",
            Side::Tokio => "tokio",
            Side::May => "may",
            Side::Rayon => "rayon",
            Side::Threads => "threads",
            Side::Bare => "bare",
        }
    }

    pub(super) fn is_gmp(self) -> bool {
        matches!(self, Side::Gmp | Side::OldKernel)
    }

    /// Whether gmp's ratio is taken against it. The others are only shown.
    pub(super) fn is_rival(self) -> bool {
        matches!(self, Side::Go | Side::Tokio | Side::Threads)
    }

    fn package(self) -> String {
        let name = if self.is_gmp() { "gmp" } else { self.label() };
        format!("bench-{}", name.to_lowercase())
    }

    pub(super) fn binary(self) -> PathBuf {
        target_dir().join("release").join(self.package())
    }

    /// Builds the binary and gives the version under test, or `None` if the side is not installed.
    pub(super) fn build(self, sh: &Shell, go: Option<&Path>) -> Result<Option<String>> {
        if self == Side::Go {
            return build_go(sh, go);
        }
        let _dir = sh.push_dir("benches");
        let (package, target) = (self.package(), target_dir());
        cmd!(
            sh,
            "cargo build --release --target-dir {target} -p {package}"
        )
        .run()?;
        let version = match self {
            Side::Gmp | Side::OldKernel => {
                let commit = cmd!(sh, "git describe --always --dirty")
                    .ignore_stderr()
                    .read();
                commit.unwrap_or_else(|_| env!("CARGO_PKG_VERSION").into())
            }
            Side::Threads | Side::Bare => "std".into(),
            _ => {
                let library = self.label();
                let id = cmd!(sh, "cargo pkgid {library}").read()?;
                id.rsplit('@').next().unwrap_or_default().into()
            }
        };
        Ok(Some(version))
    }
}

fn target_dir() -> PathBuf {
    root().join("benches/target")
}

fn build_go(sh: &Shell, chosen: Option<&Path>) -> Result<Option<String>> {
    let chosen = chosen.map(std::path::absolute).transpose()?;
    let go = chosen.as_deref().unwrap_or(Path::new("go"));
    let _toolchain = sh.push_env("GOTOOLCHAIN", "local");
    let version = match cmd!(sh, "{go} env GOVERSION").read() {
        Err(_) if chosen.is_none() => {
            eprintln!("Go is absent: {GET_GO}");
            return Ok(None);
        }
        version => version.with_context(|| format!("cannot run {}", go.display()))?,
    };
    ensure!(
        go_release(&version).is_some_and(|release| release >= OLDEST_GO),
        "`{}` is {version}, and a fair comparison needs {}.{} or later: {GET_GO}",
        go.display(),
        OLDEST_GO.0,
        OLDEST_GO.1
    );
    let _dir = sh.push_dir("benches/go");
    let binary = Side::Go.binary();
    cmd!(sh, "{go} build -buildvcs=false -o {binary} .").run()?;
    Ok(Some(version.trim_start_matches("go").into()))
}

fn go_release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version
        .strip_prefix("go")?
        .split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_releases_compare_as_numbers() {
        assert_eq!(go_release("go1.26.1"), Some((1, 26)));
        assert_eq!(go_release("go1.27rc1"), Some((1, 27)));
        assert!(go_release("go1.9") < Some(OLDEST_GO));
        assert_eq!(go_release(""), None);
    }
}
