//! The dimensions of the workloads and their right answers. The Go side has its own;
//! the driver rejects a run in which two sides report different sizes or answers.

use std::time::Duration;

use crate::work;

/// Children of each inner node in `skynet`.
pub const SKYNET_FAN_OUT: u64 = 10;
/// Goroutines in `yield`.
pub const YIELDERS: u64 = 100;
/// Times that the token goes round in `ring`.
pub const LAPS: u64 = 300;
/// Senders in `mpmc`, `select` and `feed`, and receivers in `mpmc`.
pub const SENDERS: u64 = 4;
/// The capacity of the channel in `mpmc`.
pub const MPMC_CAPACITY: usize = 128;
/// The capacity of each channel in `select`.
pub const SELECT_CAPACITY: usize = 16;
/// The capacity of each channel in `strings`.
pub const STRINGS_CAPACITY: usize = 64;
/// Goroutines in `mutex` and `rwlock`.
pub const LOCKERS: u64 = 64;
/// One access in this many is a write in `rwlock`.
pub const WRITE_EVERY: u64 = 100;
/// Sleeps of each goroutine in `sleep`.
pub const NAPS: u32 = 5;
/// The length of each of them.
pub const NAP: Duration = Duration::from_millis(10);
/// Computing stages in `stages`.
pub const STAGES: u64 = 4;
/// Microseconds of work for each value in each stage.
pub const STAGE_MICROS: u64 = 20;
/// The sleep whose lateness `hog` measures.
pub const HOG_NAP: Duration = Duration::from_millis(1);
/// How long each goroutine in `block` blocks its thread.
pub const BLOCK: Duration = Duration::from_millis(50);
/// Connections in `echo`.
pub const CONNECTIONS: u64 = 100;
/// Bytes in each of its messages.
pub const MESSAGE: usize = 64;
/// Its read buffers. They exceed a message, so a short read can show that the socket is drained.
pub const ECHO_BUFFER: usize = 1024;
/// Concurrent callers in `fanout`.
pub const CALLERS: u64 = 100;
/// Calls that each of their requests fans out to.
pub const CALLS: u64 = 10;
/// The timeout of each call, long enough never to expire.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Microseconds of work in each call.
pub const CALL_MICROS: u64 = 1;
/// Microseconds of work at each leaf of `forkjoin`.
pub const LEAF_MICROS: u64 = 5;
/// Microseconds of work for each goroutine in `cpu`.
pub const CPU_MICROS: u64 = 20_000;
/// The time between two batches of background load in `wake`.
pub const LOAD_PERIOD: Duration = Duration::from_millis(2);
/// Goroutines in each batch, for each busy core.
pub const LOAD_TASKS: u64 = 20;
/// Microseconds of work in each, which makes half of the period.
pub const LOAD_MICROS: u64 = 50;
/// The time between two events in `wake`. It is prime, so that they meet every phase of the load.
pub const EVENT_PERIOD: Duration = Duration::from_micros(211);

/// A workload at one scale.
pub(crate) struct Shape {
    /// The dimension that scales.
    pub(crate) size: u64,
    /// The operations that the time is divided by, where the figure is a cost for each.
    pub(crate) operations: Option<u64>,
    /// What the workload must return. Only the load generator knows it for a server.
    pub(crate) answer: Option<u64>,
}

impl Shape {
    pub(crate) fn of(workload: &str, scale: f64, procs: u64) -> Option<Shape> {
        let scaled = |base: u64| ((base as f64 * scale).round() as u64).max(2);
        let shape = |size, operations, answer| Shape {
            size,
            operations,
            answer: Some(answer),
        };
        // `groups` times `base` operations, each of which counts one.
        let counted = |base, groups: u64| {
            let n = scaled(base);
            shape(n, Some(groups * n), groups * n)
        };
        // `groups` times the values below `base`, added up.
        let summed = |base, groups: u64| {
            let n = scaled(base);
            shape(n, Some(groups * n), groups * (n * (n - 1) / 2))
        };
        let timed = |shape| Shape {
            operations: None,
            ..shape
        };
        let computed = |base, micros| {
            let n = scaled(base);
            shape(n, None, work::combined(n, micros))
        };
        Some(match workload {
            "spawn" => counted(1_000_000, 1),
            "spawn_join" => summed(500_000, 1),
            "skynet" => timed(summed(1_000_000, 1)),
            "yield" => counted(50_000, YIELDERS),
            "pingpong" => counted(2_000_000, 1),
            "ring" => counted(10_000, LAPS),
            "mpmc" | "feed" => summed(1_000_000, SENDERS),
            "select" => summed(500_000, SENDERS),
            "sieve" => {
                // The work grows with the square of the chain's length.
                let n = ((2000.0 * scale.sqrt()).round() as u64).max(2);
                shape(n, None, nth_prime(n))
            }
            "mutex" => counted(100_000, LOCKERS),
            "rwlock" => counted(50_000, LOCKERS),
            "sleep" | "memory" => timed(counted(100_000, 1)),
            "park" | "park_warm" => counted(100_000, 1),
            "stages" => computed(4000, STAGES * STAGE_MICROS),
            "hog" => shape(scaled(500), None, 2 * procs),
            "block" => timed(counted(64, 1)),
            "echo" => counted(2000, CONNECTIONS),
            "http" | "http_block" => Shape {
                size: 0,
                operations: None,
                answer: None,
            },
            "strings" => {
                let n = scaled(500_000);
                let answer =
                    (0..n).map(|i| work::weigh(&work::label(&work::shout(&work::line(i)))));
                shape(n, Some(n), answer.sum())
            }
            "fanout" => {
                let n = scaled(200);
                let calls = CALLERS * n * CALLS;
                shape(n, Some(calls), work::combined(calls, CALL_MICROS))
            }
            "forkjoin" => computed(50_000, LEAF_MICROS),
            "wake" => timed(counted(4000, 1)),
            "cpu" => computed(1000, CPU_MICROS),
            _ => return None,
        })
    }
}

fn nth_prime(n: u64) -> u64 {
    (2u64..)
        .filter(|&candidate| (2..=candidate.isqrt()).all(|d| candidate % d != 0))
        .nth(n as usize - 1)
        .expect("there is always another prime")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sieve_ends_at_the_2000th_prime() {
        assert_eq!(Shape::of("sieve", 1.0, 1).unwrap().answer, Some(17_389));
    }
}
