//! The project's automation, with one module for each subcommand.

mod bench;
mod child;
mod compat;
mod diagrams;
mod examples;
mod loom;
mod old_kernel;
mod package;
mod stress;
mod test;
mod workspace;

use std::process::ExitCode;

use clap::Parser;
use xshell::Shell;

/// Automation for the gmp workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every test, on both backends
    Test(test::Args),
    /// Check the concurrency models with loom
    Loom(loom::Args),
    /// Measure gmp beside Go, tokio and others
    Bench(bench::Args),
    /// Draw the timelines in docs/scheduler.md from new traces
    Diagrams,
    /// Run random programs that mix everything
    Stress(stress::Args),
    /// Run every example of every crate
    Examples,
    /// Check that the packages work outside the checkout
    Package(package::Args),
    /// Run the tests on other glibcs, CPUs, kernels and targets
    Compat(compat::Args),
    /// Run a command without guard markers, `process_madvise` and `membarrier`
    OldKernel(old_kernel::Args),
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> anyhow::Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(workspace::root());
    match task {
        Task::Test(args) => test::run(&sh, &args),
        Task::Loom(args) => loom::run(&sh, &args),
        Task::Bench(args) => bench::run(&sh, &args),
        Task::Diagrams => diagrams::run(&sh),
        Task::Stress(args) => stress::run(&sh, &args),
        Task::Examples => examples::run(&sh),
        Task::Package(args) => package::run(&sh, &args),
        Task::Compat(args) => compat::run(&sh, &args),
        Task::OldKernel(args) => old_kernel::run(&args),
    }
}
