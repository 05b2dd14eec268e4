//! Drives a benchmark's server with `wrk`.

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::sample::Report;

const CONNECTIONS: u64 = 64;

/// What `wrk` saw.
#[derive(Debug, PartialEq)]
pub(super) struct Load {
    requests: u64,
    per_second: f64,
    p99_micros: f64,
}

pub(super) fn is_installed(sh: &Shell) -> bool {
    cmd!(sh, "wrk --version").ignore_status().output().is_ok()
}

pub(super) fn drive(sh: &Shell, url: &str, scale: f64) -> Result<Load> {
    ensure!(
        url.starts_with("http://127.0.0.1:"),
        "`{url}` is not a loopback address"
    );
    let (connections, seconds) = (CONNECTIONS.to_string(), scale.ceil().to_string());
    parse(&cmd!(sh, "wrk --latency -t1 -c{connections} -d{seconds}s {url}").read()?)
}

fn parse(output: &str) -> Result<Load> {
    let lines = || output.lines().map(str::trim);
    let after = |prefix| lines().find_map(|line| Some(line.strip_prefix(prefix)?.trim()));
    for fault in ["Socket errors:", "Non-2xx or 3xx responses:"] {
        ensure!(
            after(fault).is_none(),
            "wrk: {fault} {}",
            after(fault).unwrap_or_default()
        );
    }
    let load = || {
        let p99 = after("99%")?;
        let (number, micros) = [("us", 1.0), ("ms", 1e3), ("s", 1e6)]
            .into_iter()
            .find_map(|(unit, micros)| Some((p99.strip_suffix(unit)?, micros)))?;
        Some(Load {
            requests: lines()
                .find_map(|line| line.split_once(" requests in "))?
                .0
                .parse()
                .ok()?,
            per_second: after("Requests/sec:")?.parse().ok()?,
            p99_micros: number.parse::<f64>().ok()? * micros,
        })
    };
    load().with_context(|| format!("cannot read wrk's output: {output}"))
}

impl Load {
    /// Checks the server's count of requests, and adds the figures to its report.
    pub(super) fn add_to(self, report: &mut Report) -> Result<()> {
        // wrk stops with at most one request unanswered on each connection.
        let (seen, served) = (self.requests, report.job.1);
        ensure!(
            seen > 0 && (seen..=seen + CONNECTIONS).contains(&served),
            "wrk saw {seen} responses, and the server counted {served} requests"
        );
        report
            .sample
            .insert("requests_per_s".into(), self.per_second);
        report.sample.insert("p99_us".into(), self.p99_micros);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = "  Latency Distribution
     90%  510.00us
     99%    1.25ms
  181234 requests in 1.00s, 13.48MB read
Requests/sec: 181000.50
";

    #[test]
    fn latencies_are_read_in_their_unit() {
        let load = Load {
            requests: 181_234,
            per_second: 181_000.5,
            p99_micros: 1250.0,
        };
        assert_eq!(parse(OUTPUT).unwrap(), load);
        assert_eq!(
            parse(&OUTPUT.replace("1.25ms", "900.00us"))
                .unwrap()
                .p99_micros,
            900.0
        );
    }

    #[test]
    fn socket_errors_fail_the_sample() {
        let output = format!("{OUTPUT}  Socket errors: connect 0, read 2, write 0, timeout 0");
        assert!(parse(&output).unwrap_err().to_string().contains("read 2"));
    }
}
