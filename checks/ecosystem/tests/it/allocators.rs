//! mimalloc and jemalloc, with `gmp::Allocator` and without.

use crate::support::{HANG, is_fast, scaled};
use std::io::read_to_string;
use std::process::{Command, Stdio};
use wait_timeout::ChildExt;

const SYSTEM: &str = env!("CARGO_BIN_EXE_adapted-system");
const MIMALLOC: [&str; 2] = [
    env!("CARGO_BIN_EXE_plain-mimalloc"),
    env!("CARGO_BIN_EXE_adapted-mimalloc"),
];
const JEMALLOC: [&str; 2] = [
    env!("CARGO_BIN_EXE_plain-jemalloc"),
    env!("CARGO_BIN_EXE_adapted-jemalloc"),
];

fn probe(program: &str, args: &[&str]) -> String {
    let mut command = Command::new(program);
    let mut child = command.args(args).stdout(Stdio::piped()).spawn().unwrap();
    if child.wait_timeout(HANG).unwrap().is_none() {
        child.kill().unwrap();
    }
    let status = child.wait().unwrap();
    assert!(status.success(), "{program} {args:?}: {status}");
    read_to_string(child.stdout.unwrap()).unwrap()
}

fn bytes_per_goroutine(program: &str, count: usize) -> usize {
    let output = probe(program, &["memory", "allocating", &count.to_string()]);
    output.trim().parse().unwrap()
}

#[test]
fn both_are_correct_with_the_adapter_and_without() {
    for program in MIMALLOC.into_iter().chain(JEMALLOC) {
        probe(program, &["churn"]);
    }
}

/// The baseline is the least that a goroutine costs: the system allocator with no cache of its own.
/// On the portable backend a goroutine is a thread, and the adapter saves nothing.
#[track_caller]
fn assert_adapted_cost([plain, adapted]: [&str; 2], most_added: usize) {
    let (many, few) = (scaled(10_000, 100), 100);
    let least = bytes_per_goroutine(SYSTEM, many);
    let (plain, adapted) = (
        bytes_per_goroutine(plain, few),
        bytes_per_goroutine(adapted, many),
    );
    let figures = format!("least {least}, plain {plain}, adapted {adapted}");
    assert!(plain > least + most_added, "{figures}");
    assert_eq!(adapted < least + most_added, is_fast(), "{figures}");
}

#[test]
fn adapted_mimalloc_adds_under_a_kilobyte_to_a_goroutine() {
    assert_adapted_cost(MIMALLOC, 1000);
}

/// Linking jemalloc puts 2.6 KB into every TLS block, used or not, which takes one more page.
#[test]
fn adapted_jemalloc_adds_under_a_kilobyte_beyond_the_page_for_its_static_tls() {
    assert_adapted_cost(JEMALLOC, 4096 + 1000);
}
