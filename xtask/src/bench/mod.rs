//! `cargo xtask bench`: measures gmp beside its peers. `benches/README.md` gives the method.

mod catalog;
mod chart;
mod measure;
mod record;
mod row;
mod sample;
mod side;
mod table;
mod target;
mod wrk;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use clap::builder::PossibleValuesParser;
use xshell::Shell;

use self::catalog::{WORKLOADS, Workload};
use self::measure::Plan;
use self::record::{Cell, Failure, Run, Series};
use self::side::Side;
use crate::workspace::root;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The workloads to run [default: all]
    #[arg(value_name = "WORKLOAD", value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|w| w.name)))]
    workloads: Vec<String>,
    /// The numbers of Ps [default: 1 and the number of cores]
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    procs: Vec<u16>,
    /// Samples of each side in each cell [default: 5, and fewer of long ones]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    samples: Option<u32>,
    /// Multiply the size of each workload
    #[arg(long, value_name = "X", default_value = "1", value_parser = scale)]
    scale: f64,
    /// Run only these sides [default: all but old-kernel]
    #[arg(long, value_name = "SIDE,..", value_delimiter = ',')]
    only: Vec<Side>,
    /// Add a column for gmp with the system calls of recent kernels denied
    #[arg(long)]
    old_kernel: bool,
    /// Compare gmp with a saved run.json, and take from it the peers that are not run
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// Where to write run.json, table.md and chart.svg [default: target/bench]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The go command [default: the one on PATH]
    #[arg(long, value_name = "PATH", env = "GMP_BENCH_GO")]
    go: Option<PathBuf>,
}

fn scale(text: &str) -> Result<f64> {
    let scale = text.parse()?;
    ensure!(
        (0.001..=1000.0).contains(&scale),
        "it must be from 0.001 to 1000"
    );
    Ok(scale)
}

impl Args {
    fn sides(&self) -> BTreeSet<Side> {
        let all = Side::value_variants().iter().copied();
        all.filter(|side| match side {
            Side::OldKernel => self.old_kernel || self.only.contains(side),
            _ => self.only.is_empty() || self.only.contains(side),
        })
        .collect()
    }

    fn cells(&self, cores: usize) -> Vec<(&'static Workload, usize)> {
        let mut cells = Vec::new();
        for workload in WORKLOADS {
            if !self.workloads.is_empty()
                && !self.workloads.iter().any(|name| name == workload.name)
            {
                continue;
            }
            let procs: BTreeSet<usize> = match self.procs[..] {
                [] if workload.parallel => [cores].into(),
                [] => [1, cores].into(),
                _ => self.procs.iter().map(|&procs| procs.into()).collect(),
            };
            cells.extend(procs.into_iter().map(|procs| (workload, procs)));
        }
        cells
    }
}

pub(crate) fn run(sh: &Shell, args: &Args) -> Result<()> {
    let mut run = Run::begin(sh, args.scale)?;
    let saved = args.compare.as_deref().map(Run::load).transpose()?;
    if let Some(saved) = &saved {
        ensure!(
            saved.scale == run.scale,
            "the saved run has scale {}, so pass the same --scale",
            saved.scale
        );
        if saved.machine != run.machine {
            eprintln!("warning: the saved run is from another machine");
        }
    }
    let out = std::path::absolute(args.out.clone().unwrap_or(root().join("target/bench")))?;
    sh.create_dir(&out)?;
    for side in args.sides() {
        run.versions
            .insert(side, side.build(sh, args.go.as_deref())?);
    }
    let cells = args.cells(run.machine.cores);
    let has_wrk = wrk::is_installed(sh);
    if !has_wrk && cells.iter().any(|(workload, _)| workload.served) {
        eprintln!("wrk is absent, so no HTTP server is measured");
    }

    let plan = Plan {
        scale: args.scale,
        samples: args.samples,
        cores: run.machine.cores,
    };
    let start = Instant::now();
    for (done, &(workload, procs)) in cells.iter().enumerate() {
        let (name, seconds) = (workload.name, start.elapsed().as_secs());
        eprint!(
            "[{:2}/{} {seconds:3} s] {name:10} {procs:2} P ",
            done + 1,
            cells.len()
        );
        let mut cell = Cell {
            workload: name.into(),
            procs,
            sides: Default::default(),
        };
        let mut present = Vec::new();
        for (&side, version) in &run.versions {
            if version.is_some() && (has_wrk || !workload.served) {
                present.push(side);
            } else {
                cell.sides.insert(
                    side,
                    Series {
                        failure: Some(Failure::Absent),
                        ..Series::default()
                    },
                );
            }
        }
        plan.fill(sh, workload, &mut cell, &present)?;
        eprintln!();
        run.cells.push(cell);
    }
    if let Some(saved) = &saved {
        reuse_peers(&mut run, saved);
    }

    let report = table::report(&run, saved.as_ref());
    print!("\n{report}");
    sh.write_file(out.join("run.json"), serde_json::to_string(&run)? + "\n")?;
    sh.write_file(out.join("table.md"), report)?;
    sh.remove_path(out.join("chart.svg"))?;
    chart::draw(&run, &out.join("chart.svg"))?;
    eprintln!(
        "Measured for {} s; the results are in {}",
        start.elapsed().as_secs(),
        out.display()
    );

    let sides = run.cells.iter().flat_map(|cell| &cell.sides);
    let mut ours = sides
        .filter(|(side, _)| side.is_gmp())
        .map(|(_, series)| &series.failure);
    ensure!(
        ours.all(|failure| matches!(failure, None | Some(Failure::Absent))),
        "gmp did not finish every workload"
    );
    Ok(())
}

/// Copies the figures of the peers that `run` left out.
fn reuse_peers(run: &mut Run, saved: &Run) {
    for (&side, version) in &saved.versions {
        if side.is_gmp() || run.versions.contains_key(&side) {
            continue;
        }
        run.versions.insert(side, version.clone());
        for cell in &mut run.cells {
            let before = saved.cell(&cell.workload, cell.procs);
            if let Some(mut series) = before.and_then(|before| before.sides.get(&side).cloned()) {
                series.reused_from.get_or_insert_with(|| saved.date.clone());
                cell.sides.insert(side, series);
            }
        }
    }
}
