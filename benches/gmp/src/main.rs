//! The workloads on gmp, with its default settings.

mod channels;
mod net;
mod stalls;
mod tasks;
mod waits;

use bench_common::work::{Mark, share};
use bench_common::{Job, parked};
use gmp::JoinHandle;
use gmp::sync::WaitGroup;

fn main() {
    let job = Job::from_args();
    gmp::run(|| run(job));
}

fn run(mut job: Job) {
    let n = job.size;
    job.start();
    let answer = match job.name {
        "spawn" => tasks::spawn(n),
        "spawn_join" => tasks::spawn_join(n),
        "skynet" => tasks::skynet(0..n),
        "yield" => tasks::yields(n),
        "fanout" => tasks::fanout(n),
        "forkjoin" => tasks::forkjoin(0, n),
        "cpu" => tasks::cpu(n),
        "pingpong" => channels::pingpong(n),
        "ring" => channels::ring(n),
        "mpmc" => channels::mpmc(n),
        "select" => channels::select(n),
        "sieve" => channels::sieve(n),
        "stages" => channels::stages(n),
        "strings" => channels::strings(n),
        "feed" => channels::feed(n),
        "mutex" => waits::mutex(n),
        "rwlock" => waits::rwlock(n),
        "sleep" => waits::sleep(n),
        "park" => waits::park(n, &mut || ()),
        "park_warm" => parked::warm(&mut job, waits::park),
        "memory" => parked::memory(&mut job, waits::park),
        "hog" => stalls::hog(&mut job),
        "block" => stalls::block(n),
        "wake" => stalls::wake(&mut job),
        "echo" => net::echo(n),
        "http" => net::http(job, false),
        "http_block" => net::http(job, true),
        _ => job.unsupported(),
    };
    job.finish(answer)
}

/// Runs `count` goroutines at once, giving each its index, and yields what they return.
fn results(
    count: u64,
    body: impl FnOnce(u64) -> u64 + Clone + Send + 'static,
) -> impl Iterator<Item = u64> {
    let start = |index| {
        let body = body.clone();
        gmp::go(move || body(index))
    };
    joined((0..count).map(start).collect())
}

fn joined(handles: Vec<JoinHandle<u64>>) -> impl Iterator<Item = u64> {
    handles.into_iter().map(|handle| handle.join().unwrap())
}

/// Starts `count` goroutines, calls `meanwhile`, and counts those whose `body` returns true.
fn crowd(
    count: u64,
    body: impl Fn() -> bool + Copy + Send + 'static,
    meanwhile: impl FnOnce(&[Mark]),
) -> u64 {
    let (marks, finished) = (Mark::many(count), wait_group(count));
    for mark in marks {
        gmp::go(move || {
            mark.set(body());
            finished.done();
        });
    }
    meanwhile(marks);
    finished.wait();
    Mark::count(marks)
}

fn wait_group(count: u64) -> &'static WaitGroup {
    let group = share(WaitGroup::new());
    group.add(count as usize);
    group
}
