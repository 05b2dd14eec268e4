//! Takes one sample, in a fresh process.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::catalog::Workload;
use super::record::{Failure, Sample};
use super::side::Side;
use super::wrk;
use crate::child::Child;

/// The exit status of a side that does not have the workload.
const UNSUPPORTED: i32 = 3;

/// What a side printed.
pub(super) struct Report {
    pub(super) sample: Sample,
    /// The workload's size and its answer, on which all sides must agree.
    pub(super) job: (u64, u64),
}

pub(super) fn take(
    sh: &Shell,
    side: Side,
    workload: &Workload,
    procs: usize,
    scale: f64,
    limit: Duration,
) -> Result<Result<Report, Failure>> {
    let binary = side.binary();
    let command = if side == Side::OldKernel {
        let xtask = std::env::current_exe()?;
        cmd!(sh, "{xtask} old-kernel -- {binary}")
    } else {
        cmd!(sh, "{binary}")
    };
    let command = command
        .args([workload.name, &scale.to_string()])
        .env("GOMAXPROCS", procs.to_string());
    let mut child = Child::start(sh, command, limit)?;
    let load = workload.served.then(|| {
        let url = child.until(|server| Some(server.stdout().split_once('\n')?.0.to_owned()))?;
        wrk::drive(sh, &url, scale)
    });

    let Some(status) = child.finish()? else {
        return Ok(Err(Failure::Starved(limit.as_secs())));
    };
    if status.code() == Some(UNSUPPORTED) {
        return Ok(Err(Failure::Unsupported));
    }
    let check = || {
        ensure!(status.success(), "{status}: {}", cause(&child.stderr()));
        let mut report = parse(child.stdout().lines().last().unwrap_or_default())?;
        if let Some(load) = load.transpose()? {
            load.add_to(&mut report)?;
        }
        for key in workload
            .figures
            .iter()
            .map(|figure| figure.key)
            .chain(["wall_ms", "cpu_ms"])
        {
            ensure!(report.sample.contains_key(key), "the report has no {key}");
        }
        Ok(report)
    };
    Ok(check().map_err(|error| Failure::Crashed(format!("{error:#}"))))
}

/// The first line of a crash's message. A panic's location would put local paths in the report.
fn cause(stderr: &str) -> &str {
    let telling = |line: &&str| !line.is_empty() && !line.contains("panicked at");
    stderr.lines().find(telling).unwrap_or("no message")
}

fn parse(line: &str) -> Result<Report> {
    let mut sample = Sample::new();
    let (mut size, mut answer) = (None, None);
    for pair in line.split_whitespace() {
        match pair
            .split_once('=')
            .with_context(|| format!("`{pair}` is not KEY=VALUE"))?
        {
            ("size", value) => size = Some(value.parse()?),
            ("answer", value) => answer = Some(value.parse()?),
            (key, value) => drop(sample.insert(key.into(), value.parse()?)),
        }
    }
    let job = size
        .zip(answer)
        .context("the report lacks its size or answer")?;
    Ok(Report { sample, job })
}
