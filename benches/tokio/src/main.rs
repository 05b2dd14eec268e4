//! The workloads on tokio's multi-thread runtime.

mod channels;
mod latch;
mod net;
mod stalls;
mod tasks;
mod waits;

use bench_common::Job;
use tokio::task::JoinHandle;

fn main() {
    let job = Job::from_args();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(job.procs as usize)
        .enable_all()
        .build()
        .expect("start tokio");
    // On a worker, the root task spawns to a local queue and takes no extra core.
    runtime.block_on(runtime.spawn(run(job))).unwrap();
}

async fn run(mut job: Job) {
    let n = job.size;
    job.start();
    let answer = match job.name {
        "spawn" => tasks::spawn(n).await,
        "spawn_join" => tasks::spawn_join(n).await,
        "skynet" => tasks::skynet(0..n).await,
        "yield" => tasks::yields(n).await,
        "fanout" => tasks::fanout(n).await,
        "forkjoin" => tasks::forkjoin(0, n).await,
        "pingpong" => channels::pingpong(n).await,
        "ring" => channels::ring(n).await,
        "mpmc" => channels::mpmc(n, job.procs).await,
        "select" => channels::select(n).await,
        "sieve" => channels::sieve(n).await,
        "stages" => channels::stages(n).await,
        "strings" => channels::strings(n).await,
        "feed" => channels::feed(n).await,
        "mutex" => waits::mutex(n).await,
        "rwlock" => waits::rwlock(n).await,
        "sleep" => waits::sleep(n).await,
        "park" => waits::park(n, || ()).await,
        "park_warm" => waits::park_warm(&mut job).await,
        "memory" => waits::memory(&mut job).await,
        "hog" => stalls::hog(&mut job).await,
        "block" => stalls::block(n).await,
        "wake" => stalls::wake(&mut job).await,
        "echo" => net::echo(n).await,
        "http" => return net::http(job, false).await,
        "http_block" => return net::http(job, true).await,
        _ => job.unsupported(),
    };
    job.finish(answer)
}

/// Runs `count` tasks at once and adds up what they return.
async fn sum_of<F>(count: u64, task: impl FnMut(u64) -> F) -> u64
where
    F: Future<Output = u64> + Send + 'static,
{
    total((0..count).map(task).map(tokio::spawn).collect()).await
}

async fn total(tasks: Vec<JoinHandle<u64>>) -> u64 {
    let mut sum = 0;
    for task in tasks {
        sum += task.await.unwrap();
    }
    sum
}
