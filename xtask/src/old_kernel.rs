//! `cargo xtask old-kernel -- COMMAND`: runs a command as an old kernel or a strict container would.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

/// Becomes the command, so it returns only an error.
pub(crate) fn run(args: &Args) -> Result<()> {
    deny_newer_calls().context("cannot install the seccomp filter")?;
    let (program, arguments) = args.command.split_first().expect("clap requires one");
    // A test checks that the filter bites when it sees this variable.
    let error = Command::new(program)
        .args(arguments)
        .env("GMP_TEST_OLD_KERNEL", "1")
        .exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}

#[cfg(target_os = "linux")]
fn deny_newer_calls() -> Result<()> {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    /// Linux 5.14. The guard advice of 6.13 has higher numbers still.
    const MADV_POPULATE_READ: u64 = 22;
    let newer_advice = SeccompCondition::new(
        2,
        SeccompCmpArgLen::Dword,
        SeccompCmpOp::Ge,
        MADV_POPULATE_READ,
    )?;
    let denials = [
        (
            libc::EINVAL,
            vec![(
                libc::SYS_madvise,
                vec![SeccompRule::new(vec![newer_advice])?],
            )],
        ),
        (
            libc::EPERM,
            vec![
                (libc::SYS_process_madvise, vec![]),
                (libc::SYS_membarrier, vec![]),
            ],
        ),
    ];
    for (errno, rules) in denials {
        let (deny, arch) = (
            SeccompAction::Errno(errno as u32),
            std::env::consts::ARCH.try_into()?,
        );
        let filter = SeccompFilter::new(
            rules.into_iter().collect(),
            SeccompAction::Allow,
            deny,
            arch,
        )?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn deny_newer_calls() -> Result<()> {
    anyhow::bail!("seccomp needs Linux")
}
