//! `cargo xtask examples`: runs every example of every crate, as a reader would.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::child::Child;
use crate::workspace::crates_with;

const LIMIT: Duration = Duration::from_secs(60);

/// The facade's examples that serve until they are stopped, each with a request and a part of the
/// reply that a first client must get. Each takes its address as its argument.
const SERVERS: &[(&str, &str, &str)] = &[
    ("echo", "hello\n", "hello\n"),
    ("chat", "hello\n", "hello"),
    (
        "http",
        "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        "HTTP/1.1 200",
    ),
];

/// Arguments for the examples whose defaults take gigabytes of memory.
const ARGUMENTS: &[(&str, &str)] = &[("million", "100000")];

pub(crate) fn run(sh: &Shell) -> Result<()> {
    let (mut count, mut failed) = (0, Vec::new());
    for package in crates_with(sh, "Cargo.toml")? {
        // Crates are built one at a time because their examples may share a name.
        let examples = build(sh, &package)?;
        if examples.is_empty() {
            failed.push(format!("{package} has none"));
        }
        for (name, binary) in examples {
            count += 1;
            let server = SERVERS
                .iter()
                .find(|server| package == "gmp" && server.0 == name);
            let outcome = match server {
                Some(&(_, request, reply)) => serves(sh, &binary, request, reply),
                None => exits(sh, &name, &binary),
            };
            match outcome {
                Ok(()) => eprintln!("ok      {package} {name}"),
                Err(error) => {
                    eprintln!("FAILED  {package} {name}: {error:#}");
                    failed.push(name);
                }
            }
        }
    }
    ensure!(
        failed.is_empty(),
        "these examples failed: {}",
        failed.join(", ")
    );
    eprintln!("All {count} examples ran");
    Ok(())
}

/// Builds a crate's examples, and gives the name and binary of each.
fn build(sh: &Shell, package: &str) -> Result<Vec<(String, PathBuf)>> {
    let format = "--message-format=json-render-diagnostics";
    let messages = cmd!(sh, "cargo build --quiet --examples -p {package} {format}").read()?;
    let mut examples = Vec::new();
    for line in messages.lines() {
        let message: serde_json::Value = serde_json::from_str(line)?;
        if let (Some(name), Some(binary)) = (
            message["target"]["name"].as_str(),
            message["executable"].as_str(),
        ) {
            examples.push((name.into(), binary.into()));
        }
    }
    examples.sort();
    Ok(examples)
}

fn exits(sh: &Shell, name: &str, binary: &Path) -> Result<()> {
    // An example of a deadlock ends with gmp's report and its exit status.
    let right = if name.contains("deadlock") { 2 } else { 0 };
    let arguments = ARGUMENTS
        .iter()
        .filter(|(example, _)| *example == name)
        .map(|(_, argument)| argument);
    // Examples that read the current directory get a small one.
    let _dir = sh.push_dir("crates");
    let mut child = Child::start(sh, cmd!(sh, "{binary} {arguments...}"), LIMIT)?;
    let status = child
        .finish()?
        .with_context(|| format!("still running after {LIMIT:?}"))?;
    ensure!(
        status.code() == Some(right),
        "{status}, not {right}\n{}",
        child.stderr()
    );
    Ok(())
}

fn serves(sh: &Shell, binary: &Path, request: &str, reply: &str) -> Result<()> {
    let free: SocketAddr = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut server = Child::start(sh, cmd!(sh, "{binary}").arg(free.to_string()), LIMIT)?;
    let mut exchange = || {
        let mut stream = server.until(|_| TcpStream::connect(free).ok())?;
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        stream.write_all(request.as_bytes())?;
        let (mut received, mut buffer) = (String::new(), [0; 1024]);
        while !received.contains(reply) {
            let length = stream.read(&mut buffer).unwrap_or(0);
            ensure!(length > 0, "it sent {received:?}, which lacks {reply:?}");
            received += &String::from_utf8_lossy(&buffer[..length]);
        }
        Ok(())
    };
    exchange().with_context(|| server.stderr())
}
