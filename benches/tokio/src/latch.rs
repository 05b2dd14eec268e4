//! The wait group that tokio lacks. It is cheaper than keeping a handle for each task.

use std::sync::atomic::{AtomicU64, Ordering};

use bench_common::work::share;
use tokio::sync::Notify;

pub struct Latch {
    left: AtomicU64,
    open: Notify,
}

impl Latch {
    pub fn new(count: u64) -> &'static Latch {
        share(Latch {
            left: AtomicU64::new(count),
            open: Notify::new(),
        })
    }

    pub fn done(&self) {
        // The last decrement acquires what the others released, and `open` passes it on.
        if self.left.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.open.notify_one();
        }
    }

    pub async fn wait(&self) {
        self.open.notified().await;
    }
}
