//! The computing that the workloads do between their waits.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::shape::{BLOCK, NAP, NAPS, SKYNET_FAN_OUT};

/// Rounds of [`churn`] in a nominal microsecond: six dependent instructions each, at about 3.2 GHz.
const ROUNDS_PER_MICRO: u64 = 540;

/// The input for the `index`th piece of work.
pub fn seed(index: u64) -> u64 {
    (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A fixed amount of xorshift. Each step depends on the last, so no compiler has an advantage.
#[inline(never)]
pub fn churn(mut x: u64, micros: u64) -> u64 {
    for _ in 0..micros * ROUNDS_PER_MICRO {
        x ^= x << 13;
        x ^= x >> 7;
        x ^= x << 17;
    }
    black_box(x)
}

/// The XOR of the first `count` seeds after [`churn`], which is linear and so is needed only once.
pub(crate) fn combined(count: u64, micros: u64) -> u64 {
    churn((0..count).fold(0, |all, i| all ^ seed(i)), micros)
}

/// Splits the leaves of a `skynet` node among its children.
pub fn children(leaves: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let step = (leaves.end - leaves.start).div_ceil(SKYNET_FAN_OUT);
    let end = leaves.end;
    leaves
        .step_by(step as usize)
        .map(move |first| first..end.min(first + step))
}

/// The source of `strings`.
pub fn line(index: u64) -> String {
    format!("request {index} from the pipeline")
}

/// Its first stage.
pub fn shout(line: &str) -> String {
    line.to_ascii_uppercase()
}

/// Its second stage.
pub fn label(line: &str) -> String {
    ["[", line, "]"].concat()
}

/// Its sink.
pub fn weigh(line: &str) -> u64 {
    line.bytes().map(u64::from).sum()
}

/// Blocks the thread without telling the runtime, and says whether the full time passed.
pub fn block_thread() -> bool {
    let start = Instant::now();
    std::thread::sleep(BLOCK);
    start.elapsed() >= BLOCK
}

/// Calls `step` that many times, and counts its returns.
pub fn repeat(times: u64, step: impl Fn()) -> u64 {
    (0..times).fold(0, |returned, _| {
        step();
        returned + 1
    })
}

/// The body of a goroutine in `sleep`. Says whether the full time passed.
pub fn naps(sleep: impl Fn(Duration)) -> bool {
    let start = Instant::now();
    (0..NAPS).for_each(|_| sleep(NAP));
    start.elapsed() >= NAP * NAPS
}

/// Gives a value to many goroutines without a reference count for them to contend on.
pub fn share<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// A goroutine's proof that it ran, which is cheaper than a shared counter.
#[derive(Default)]
pub struct Mark(AtomicU8);

impl Mark {
    /// Makes `count` marks, none of them set.
    pub fn many(count: u64) -> &'static [Mark] {
        Vec::from_iter((0..count).map(|_| Mark::default())).leak()
    }

    /// Records that the goroutine ran, and whether it saw what it should.
    pub fn set(&self, right: bool) {
        // The wait for the goroutine orders this before `count`.
        self.0.store(right.into(), Relaxed);
    }

    /// The number that are set.
    pub fn count(marks: &[Mark]) -> u64 {
        marks
            .iter()
            .map(|mark| u64::from(mark.0.load(Relaxed)))
            .sum()
    }
}

/// What the lock of `rwlock` guards.
#[derive(Default)]
pub struct Table([u64; 8]);

impl Table {
    /// Adds one to every entry.
    pub fn update(&mut self) {
        self.0.iter_mut().for_each(|entry| *entry += 1);
    }

    /// Whether no update is half done.
    pub fn is_whole(&self) -> bool {
        self.0[0] == self.0[7]
    }

    /// The number of updates.
    pub fn updates(&self) -> u64 {
        self.0[0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn combined_equals_doing_every_piece() {
        let every = (0..37).fold(0, |all, i| all ^ churn(seed(i), 2));
        assert_eq!(combined(37, 2), every);
        assert_ne!(combined(36, 2), every);
    }

    #[test]
    fn children_cover_each_leaf_once() {
        for count in 2..250 {
            assert!(children(7..7 + count).flatten().eq(7..7 + count));
            assert!((2..=10).contains(&children(0..count).count()));
        }
    }
}
