//! One sample: from the command line to the report.

use std::fmt::Write;
use std::time::{Duration, Instant};
use std::{env, panic, process, thread};

use rustix::time::ClockId;

use crate::probe::clock;
use crate::shape::Shape;

/// The exit status for a workload that this side does not have.
const UNSUPPORTED: i32 = 3;

/// The workload that this process was asked to run.
pub struct Job {
    /// Its name.
    pub name: &'static str,
    /// The dimension that `SCALE` multiplies.
    pub size: u64,
    /// The number of Ps or worker threads, from `GOMAXPROCS`.
    pub procs: u64,
    scale: f64,
    wall_start: Instant,
    cpu_start: Duration,
    figures: String,
}

impl Job {
    /// Reads `WORKLOAD [SCALE]` and `GOMAXPROCS`, or exits with a message.
    pub fn from_args() -> Job {
        // Runtimes catch a task's panic, and the sample would then wait for its time limit.
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            report(info);
            process::exit(101);
        }));
        Job::parse().unwrap_or_else(|problem| {
            eprintln!("{problem}\nusage: [GOMAXPROCS=N] BIN WORKLOAD [SCALE]");
            process::exit(2)
        })
    }

    fn parse() -> Result<Job, String> {
        let mut args = env::args().skip(1);
        let name = args.next().ok_or("no workload is given")?.leak();
        let scale = args.next().map_or(Ok(1.0), |text| {
            let scale = text
                .parse()
                .ok()
                .filter(|s: &f64| s.is_finite() && *s > 0.0);
            scale.ok_or(format!("the scale `{text}` is not a positive number"))
        })?;
        let procs = env::var("GOMAXPROCS").map_or(Ok(cores()), |text| {
            let procs = text.trim().parse().ok().filter(|&procs| procs > 0);
            procs.ok_or(format!("GOMAXPROCS=`{text}` is not a positive number"))
        })?;
        let shape =
            Shape::of(name, scale, procs).ok_or(format!("there is no workload `{name}`"))?;
        Ok(Job {
            name,
            size: shape.size,
            procs,
            scale,
            wall_start: Instant::now(),
            cpu_start: Duration::ZERO,
            figures: String::new(),
        })
    }

    /// The number of cores that the Ps can keep busy.
    pub fn busy_cores(&self) -> u64 {
        self.procs.min(cores())
    }

    /// Starts the clocks, or starts them again to leave out a warm-up.
    pub fn start(&mut self) {
        self.cpu_start = clock(ClockId::ProcessCPUTime);
        self.wall_start = Instant::now();
    }

    /// The time since the start.
    pub fn elapsed(&self) -> Duration {
        self.wall_start.elapsed()
    }

    /// Adds a figure to the report.
    pub fn record(&mut self, key: &str, value: f64) {
        write!(self.figures, "{key}={value:.3} ").expect("a String accepts any text");
    }

    /// Stops the clocks, checks the workload's answer, prints the report and exits.
    pub fn finish(mut self, answer: u64) -> ! {
        let wall = self.elapsed().as_secs_f64();
        let cpu = (clock(ClockId::ProcessCPUTime) - self.cpu_start).as_secs_f64();
        let shape = Shape::of(self.name, self.scale, self.procs).expect("`parse` found it");
        if let Some(right) = shape.answer {
            assert_eq!(answer, right, "{} gave a wrong answer", self.name);
        }
        if let Some(operations) = shape.operations {
            self.record("ns_each", wall * 1e9 / operations as f64);
        }
        self.record("wall_ms", wall * 1e3);
        self.record("cpu_ms", cpu * 1e3);
        println!("{}size={} answer={answer}", self.figures, self.size);
        process::exit(0)
    }

    /// Exits because this side does not have the workload.
    pub fn unsupported(&self) -> ! {
        eprintln!("this side has no `{}`", self.name);
        process::exit(UNSUPPORTED)
    }
}

fn cores() -> u64 {
    thread::available_parallelism().map_or(1, |cores| cores.get() as u64)
}
