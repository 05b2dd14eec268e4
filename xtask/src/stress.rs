//! `cargo xtask stress`: runs the random programs of `checks/stress` in short sessions.

use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use xshell::{Shell, cmd};

use crate::child::Child;
use crate::workspace::root;

/// A session's programs run for at most this long, which bounds what abandoned goroutines leak.
const SESSION_SECONDS: u64 = 30;
/// A session that takes this much longer has hung where its own watchdog cannot tell.
const GRACE: Duration = Duration::from_secs(120);
/// Far more than a session uses.
const SEEDS_PER_SESSION: u64 = 1_000_000;
/// Has malloc keep all its memory in one piece, so that a cap falls on stacks and threads.
const FIXED_HEAP: &str =
    "glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Backend {
    Fast,
    Threads,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How long to run programs. The checks after each session add about ten seconds
    #[arg(long, value_name = "N", default_value_t = 60)]
    seconds: u64,
    /// The first program's seed. With `--seconds 0` each job runs one program [default: the time]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Only this backend [default: both]
    #[arg(long)]
    backend: Option<Backend>,
    /// Sessions at once. More than there are cores oversubscribes them
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=256))]
    jobs: u64,
    /// Cap the address space that a session has for stacks and threads
    #[arg(long, value_name = "MIB")]
    max_memory: Option<u64>,
    /// Cap a session's threads
    #[arg(long, value_name = "N")]
    max_threads: Option<u64>,
}

pub(crate) fn run(sh: &Shell, args: &Args) -> Result<()> {
    let target = root().join("target");
    cmd!(
        sh,
        "cargo build --profile stress -p gmp-stress --target-dir {target}"
    )
    .run()?;
    let first = match args.seed {
        Some(seed) => seed,
        None => SystemTime::UNIX_EPOCH.elapsed()?.as_secs(),
    };
    let rounds = args.seconds.div_ceil(SESSION_SECONDS).max(1);
    for round in 0..rounds {
        let seconds = (args.seconds + round) / rounds;
        let outcomes = thread::scope(|scope| {
            let numbers = round * args.jobs..(round + 1) * args.jobs;
            let start = |number| scope.spawn(move || session(args, first, number, seconds));
            let jobs: Vec<_> = numbers.map(start).collect();
            Vec::from_iter(
                jobs.into_iter()
                    .map(|job| job.join().expect("a session's thread")),
            )
        });
        let errors = outcomes.into_iter().filter_map(Result::err);
        let failed = errors.inspect(|error| eprintln!("{error:#}\n")).count();
        if failed > 0 {
            bail!("{failed} of {} sessions failed", args.jobs);
        }
    }
    Ok(())
}

/// Any four sessions in a row cover both backends, each with even seeds and with odd ones.
fn session(args: &Args, first: u64, number: u64, seconds: u64) -> Result<()> {
    let by_turns = [Backend::Fast, Backend::Threads][number as usize % 2];
    let (setting, name) = match args.backend.unwrap_or(by_turns) {
        Backend::Fast => ("", "fast"),
        Backend::Threads => ("threads", "threads"),
    };
    let seed = first.wrapping_add(number * SEEDS_PER_SESSION + number / 2 % 2);
    let caps = [args.max_memory, args.max_threads].map(Option::unwrap_or_default);
    let numbers = [seed, seconds, caps[0], caps[1]].map(|number| number.to_string());

    let (sh, program) = (Shell::new()?, root().join("target/stress/gmp-stress"));
    let command = cmd!(sh, "{program} {numbers...}")
        .env("GMP_BACKEND", setting)
        .envs(args.max_memory.map(|_| ("GLIBC_TUNABLES", FIXED_HEAP)));
    let mut child = Child::start(&sh, command, Duration::from_secs(seconds) + GRACE)?;
    let status = child.finish()?;
    if status.is_some_and(|status| status.success()) && child.stdout().starts_with(name) {
        print!("{}", child.stdout());
        return Ok(());
    }
    let intended =
        |line: &str| line.contains("the panic was in") || line.contains("could not start");
    let stderr = child.stderr();
    let report = Vec::from_iter(stderr.lines().filter(|line| !intended(line))).join("\n");
    let end = status.map_or("no exit".into(), |status| status.to_string());
    bail!(
        "{}{report}\nThat was a session with --backend {name} --seed {seed} ({end})",
        child.stdout()
    )
}
