//! Fills one cell: which side is sampled next, and how often.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xshell::Shell;

use super::catalog::Workload;
use super::record::Cell;
use super::sample;
use super::side::Side;
use super::table::{number, shown};

pub(super) struct Plan {
    pub(super) scale: f64,
    /// The user's number of samples, which overrides [`samples_for`].
    pub(super) samples: Option<u32>,
    pub(super) cores: usize,
}

/// A peer that takes this many times as long as the quickest peer is sampled once.
const HOPELESS: u32 = 5;

/// Long samples vary less, and quiet time on a machine is scarce.
fn samples_for(side: Side, took: Duration, quickest_rival: Option<Duration>) -> u32 {
    let hopeless = !side.is_gmp() && quickest_rival.is_some_and(|rival| took > rival * HOPELESS);
    match took.as_millis() {
        5000.. => 1,
        500.. if hopeless => 1,
        200.. if side == Side::May => 1,
        750.. => 3,
        _ if side == Side::OldKernel || side == Side::May => 3,
        _ => 5,
    }
}

impl Plan {
    /// Samples `sides` in turn, so that a change in the machine's speed falls on all of them.
    pub(super) fn fill(
        &self,
        sh: &Shell,
        workload: &Workload,
        cell: &mut Cell,
        sides: &[Side],
    ) -> Result<()> {
        // Ps beyond the cores wait for the kernel's time slices.
        let crowding = (cell.procs as f64 / self.cores as f64).sqrt().max(1.0);
        let limit = workload.limit.mul_f64(self.scale.max(1.0) * crowding);
        let mut first_took: Vec<(Side, Duration)> = Vec::new();
        let mut first_job = None;
        let mut turn = sides.to_vec();
        for round in 1.. {
            for &side in &turn {
                // may is in no target, so it is not worth a long wait.
                let limit = if side == Side::May {
                    (limit / 2).max(Duration::from_secs(2))
                } else {
                    limit
                };
                let start = Instant::now();
                let outcome = sample::take(sh, side, workload, cell.procs, self.scale, limit)?;
                let series = cell.sides.entry(side).or_default();
                match outcome {
                    Ok(report) => {
                        let (first, job) = *first_job.get_or_insert((side, report.job));
                        ensure!(
                            workload.served || job == report.job,
                            "{} and {} disagree on the size and answer of {}: {job:?} and {:?}",
                            first.label(),
                            side.label(),
                            workload.name,
                            report.job
                        );
                        series.samples.push(report.sample);
                        if round == 1 {
                            first_took.push((side, start.elapsed()));
                        }
                    }
                    Err(failure) => series.failure = Some(failure),
                }
                eprint!(".");
            }
            let rivals = first_took.iter().filter(|(side, _)| side.is_rival());
            let quickest = rivals.map(|&(_, took)| took).min();
            turn = first_took
                .iter()
                .filter(|&&(side, took)| {
                    round < self.samples.unwrap_or(samples_for(side, took, quickest))
                })
                .map(|&(side, _)| side)
                .filter(|side| cell.sides[side].failure.is_none())
                .collect();
            if turn.is_empty() {
                break;
            }
            // No side always follows the same one.
            if round % 2 == 1 {
                turn.reverse();
            }
        }
        let key = workload.figures[0].key;
        for side in sides {
            if let Some(text) = shown(&cell.sides[side], |series| series.median(key).map(number)) {
                eprint!("  {} {text}", side.label());
            }
        }
        Ok(())
    }
}
