//! The project's automation, with one module for each subcommand.

mod loom;
mod test;
mod workspace;

use clap::Parser;
use xshell::Shell;

/// Automation for the gmp workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every test, on both backends
    Test,
    /// Check the concurrency models with loom
    Loom(loom::Args),
}

fn main() -> anyhow::Result<()> {
    let task = Task::parse();
    let sh = Shell::new()?;
    sh.change_dir(workspace::root());
    match task {
        Task::Test => test::run(&sh),
        Task::Loom(args) => loom::run(&sh, &args),
    }
}
