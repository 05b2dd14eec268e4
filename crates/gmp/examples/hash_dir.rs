//! Prints the SHA-256 of every file under a directory, with a bounded number open at once.
//!
//! `cargo run --example hash_dir -- DIR` prints what `sha256sum` would, sorted by path. It does not
//! follow symbolic links, and the first error stops it. Without `DIR` it hashes these examples.

use gmp::chan::{self, Sender};
use gmp::context::Context;
use gmp::sync::ErrGroup;
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const OPEN_FILES: usize = 16;

/// Names the path in an error.
fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Ordinary blocking I/O: if a read is slow, the scheduler gives this goroutine's P to others.
fn hash(context: &Context, path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 64 << 10]);
    while context.err().is_none() {
        match file.read(&mut buffer)? {
            0 => {
                return Ok(hasher
                    .finalize()
                    .iter()
                    .map(|byte| format!("{byte:02x}"))
                    .collect());
            }
            count => hasher.update(&buffer[..count]),
        }
    }
    Err(io::Error::other("cancelled"))
}

fn walk(
    root: PathBuf,
    group: &ErrGroup<io::Error>,
    sums: Sender<(PathBuf, String)>,
) -> io::Result<()> {
    let mut directories = vec![root];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(&directory).map_err(about(&directory))? {
            if group.context().err().is_some() {
                return Ok(());
            }
            let entry = entry.map_err(about(&directory))?;
            let (path, sums) = (entry.path(), sums.clone());
            let kind = entry.file_type().map_err(about(&path))?;
            if kind.is_dir() {
                directories.push(path);
            } else if kind.is_file() {
                // This waits while the group is at its limit.
                group.go(move |context| {
                    let sum = hash(context, &path).map_err(about(&path))?;
                    sums.send((path, sum)).map_err(io::Error::other)
                });
            }
        }
    }
    Ok(())
}

fn print_sums(root: PathBuf) -> io::Result<()> {
    let (sums, inbox) = chan::unbounded();
    let group = ErrGroup::new().limit(OPEN_FILES);
    walk(root, &group, sums)?;
    group.wait()?;

    let mut sums: Vec<_> = inbox.iter().collect();
    sums.sort();
    let mut output = io::stdout().lock();
    sums.iter()
        .try_for_each(|(path, sum)| writeln!(output, "{sum}  {}", path.display()))
}

fn main() -> ExitCode {
    let examples = || Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    let root = std::env::args_os()
        .nth(1)
        .map_or_else(examples, PathBuf::from);
    match gmp::run(|| print_sums(root)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("hash_dir: {error}");
            ExitCode::FAILURE
        }
    }
}
