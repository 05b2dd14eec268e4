//! The results of a run, as they are saved.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use xshell::{Shell, cmd};

use super::side::Side;
use super::target::Standing;

#[derive(Serialize, Deserialize)]
pub(super) struct Run {
    pub(super) date: String,
    pub(super) machine: Machine,
    pub(super) rustc: String,
    /// `None` stands for a side that is not installed.
    pub(super) versions: BTreeMap<Side, Option<String>>,
    pub(super) scale: f64,
    pub(super) cells: Vec<Cell>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Machine {
    pub(super) cpu: String,
    pub(super) cores: usize,
    pub(super) memory_gib: u64,
    pub(super) system: String,
    pub(super) libc: String,
}

/// One workload with one number of Ps.
#[derive(Serialize, Deserialize)]
pub(super) struct Cell {
    pub(super) workload: String,
    pub(super) procs: usize,
    pub(super) sides: BTreeMap<Side, Series>,
}

/// One side's samples in a cell.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Series {
    pub(super) samples: Vec<Sample>,
    /// What ended the sampling early. It voids the samples before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) failure: Option<Failure>,
    /// The date of the saved run that these were copied from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) reused_from: Option<String>,
}

/// Figures by key, which always include `wall_ms` and `cpu_ms`.
pub(super) type Sample = BTreeMap<String, f64>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Failure {
    /// The side, or a tool that the workload needs, is not installed.
    Absent,
    /// The side does not have the workload.
    Unsupported,
    /// It had not finished after this many seconds.
    Starved(u64),
    /// It crashed or gave a wrong answer.
    Crashed(String),
}

impl Run {
    pub(super) fn begin(sh: &Shell, scale: f64) -> Result<Run> {
        let field = |file: &str, name: &str| -> Option<String> {
            let text = fs::read_to_string(file).ok()?;
            let line = text.lines().find(|line| line.starts_with(name))?;
            Some(line.split_once(':')?.1.trim().to_owned())
        };
        let memory = field("/proc/meminfo", "MemTotal").context("the benchmarks need Linux")?;
        let machine = Machine {
            cpu: field("/proc/cpuinfo", "model name").unwrap_or("unnamed CPU".into()),
            cores: std::thread::available_parallelism()?.get(),
            memory_gib: memory
                .trim_end_matches(" kB")
                .parse::<u64>()?
                .div_ceil(1 << 20),
            system: cmd!(sh, "uname -srm").read()?,
            libc: cmd!(sh, "getconf GNU_LIBC_VERSION")
                .read()
                .unwrap_or("no glibc".into()),
        };
        Ok(Run {
            date: cmd!(sh, "date -u +%Y-%m-%dT%H:%M:%SZ").read()?,
            machine,
            rustc: cmd!(sh, "rustc --version").read()?,
            versions: BTreeMap::new(),
            scale,
            cells: Vec::new(),
        })
    }

    pub(super) fn load(path: &Path) -> Result<Run> {
        let load = || anyhow::Ok(serde_json::from_str(&fs::read_to_string(path)?)?);
        load().with_context(|| format!("cannot read the saved run {}", path.display()))
    }

    pub(super) fn cell(&self, workload: &str, procs: usize) -> Option<&Cell> {
        self.cells
            .iter()
            .find(|cell| cell.workload == workload && cell.procs == procs)
    }
}

impl Cell {
    pub(super) fn standing(&self, side: Side, key: &str) -> Standing {
        let Some(series) = self.sides.get(&side) else {
            return Standing::Unknown;
        };
        match series.failure {
            Some(Failure::Starved(_) | Failure::Crashed(_)) => Standing::Failed,
            Some(Failure::Absent | Failure::Unsupported) => Standing::Unknown,
            None => series
                .median(key)
                .map_or(Standing::Unknown, Standing::Figure),
        }
    }
}

impl Series {
    fn sorted(&self, key: &str) -> Vec<f64> {
        let mut values: Vec<f64> = self
            .samples
            .iter()
            .filter_map(|s| s.get(key).copied())
            .collect();
        values.sort_by(f64::total_cmp);
        values
    }

    pub(super) fn median(&self, key: &str) -> Option<f64> {
        let values = self.sorted(key);
        let upper = values.get(values.len() / 2)?;
        Some(upper.midpoint(values[(values.len() - 1) / 2]))
    }

    /// The distance from the least sample to the greatest, as a share of the median.
    pub(super) fn spread(&self, key: &str) -> Option<f64> {
        match self.sorted(key)[..] {
            [least, .., greatest] => Some((greatest - least) / self.median(key)?),
            _ => None,
        }
    }
}

#[cfg(test)]
impl Series {
    pub(super) fn of(key: &str, values: &[f64]) -> Series {
        let samples = values
            .iter()
            .map(|&value| Sample::from([(key.into(), value)]));
        Series {
            samples: samples.collect(),
            ..Series::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_sample_or_between_two() {
        let median = |values| Series::of("x", values).median("x");
        assert_eq!(median(&[9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median(&[9.0, 1.0, 4.0, 2.0]), Some(3.0));
        assert_eq!(median(&[]), None);
    }

    #[test]
    fn one_crash_voids_the_good_samples() {
        let series = Series {
            failure: Some(Failure::Crashed(String::new())),
            ..Series::of("x", &[1.0])
        };
        let cell = Cell {
            workload: "spawn".into(),
            procs: 1,
            sides: [(Side::Gmp, series)].into(),
        };
        assert_eq!(cell.standing(Side::Gmp, "x"), Standing::Failed);
    }
}
