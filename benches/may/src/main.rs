//! The core workloads on may. It has no `select` that cannot lose a value, so that one is left out.

mod channels;
mod waits;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use bench_common::hog::Watch;
use bench_common::shape::{CONNECTIONS, HOG_NAP, LAPS, YIELDERS};
use bench_common::work::{Mark, block_thread, children, repeat, share};
use bench_common::{Job, echo, parked};
use may::coroutine::JoinHandle;
use may::net::{TcpListener, TcpStream};
use may::sync::SyncFlag;

fn main() {
    let job = Job::from_args();
    may::config().set_workers(job.procs as usize);
    go(move || run(job)).join().unwrap();
}

fn run(mut job: Job) {
    let n = job.size;
    job.start();
    let answer = match job.name {
        "spawn" => crowd(n, || true, || ()),
        "spawn_join" => (0..n).map(|i| go(move || i).join().unwrap()).sum(),
        "skynet" => skynet(0..n),
        "yield" => sum_of(YIELDERS, move || repeat(n, may::coroutine::yield_now)),
        "pingpong" => channels::ring(2, n) / 2,
        "ring" => channels::ring(n, LAPS),
        "mpmc" => channels::mpmc(n),
        "sieve" => channels::sieve(n),
        "stages" => channels::stages(n),
        "mutex" => waits::mutex(n),
        "sleep" => waits::sleep(n),
        "park" => waits::park(n, &mut || ()),
        "park_warm" => parked::warm(&mut job, waits::park),
        "memory" => parked::memory(&mut job, waits::park),
        "hog" => hog(&mut job),
        "block" => sum_of(n, || block_thread().into()),
        "echo" => echo(n),
        _ => job.unsupported(),
    };
    job.finish(answer)
}

fn go<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    // SAFETY: no workload holds thread-local data across a wait or needs a deep stack.
    unsafe { may::coroutine::spawn(body) }
}

/// Runs `count` coroutines at once and adds up what they return.
fn sum_of(count: u64, body: impl Fn() -> u64 + Clone + Send + 'static) -> u64 {
    total((0..count).map(|_| go(body.clone())).collect())
}

fn total(handles: Vec<JoinHandle<u64>>) -> u64 {
    handles
        .into_iter()
        .map(|handle| handle.join().unwrap())
        .sum()
}

/// Starts `count` coroutines, calls `meanwhile`, and counts those whose `body` returns true.
fn crowd(
    count: u64,
    body: impl Fn() -> bool + Copy + Send + 'static,
    meanwhile: impl FnOnce(),
) -> u64 {
    let (marks, finished) = (Mark::many(count), Latch::new(count));
    for mark in marks {
        go(move || {
            mark.set(body());
            finished.done();
        });
    }
    meanwhile();
    finished.open.wait();
    Mark::count(marks)
}

/// A wait group that is cheaper than may's, which takes a lock for each member.
struct Latch {
    left: AtomicU64,
    open: SyncFlag,
}

impl Latch {
    fn new(count: u64) -> &'static Latch {
        share(Latch {
            left: AtomicU64::new(count),
            open: SyncFlag::new(),
        })
    }

    fn done(&self) {
        // The last decrement acquires what the others released, and `open` passes it on.
        if self.left.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.open.fire();
        }
    }
}

fn skynet(leaves: Range<u64>) -> u64 {
    if leaves.end - leaves.start == 1 {
        return leaves.start;
    }
    total(
        children(leaves)
            .map(|part| go(move || skynet(part)))
            .collect(),
    )
}

fn hog(job: &mut Job) -> u64 {
    let mut watch = Watch::start(job, |hogs| drop(go(|| hogs.spin())));
    while watch.lap() {
        may::coroutine::sleep(HOG_NAP);
    }
    watch.report(job)
}

fn echo(trips: u64) -> u64 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let prompt = |stream: TcpStream| stream.set_nodelay(true).map(|()| stream).unwrap();
    go(move || {
        for stream in listener.incoming() {
            go(move || echo::serve(prompt(stream.unwrap())));
        }
    });
    sum_of(CONNECTIONS, move || {
        echo::call(prompt(TcpStream::connect(address).unwrap()), trips)
    })
}
