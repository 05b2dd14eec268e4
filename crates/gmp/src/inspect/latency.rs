//! A sampled histogram of the time from runnable to running.
//!
//! Each thread counts down the goroutines that it makes runnable, and times the one that it reaches
//! zero on. That sample stands for all since the last, so the gaps can follow the load: a slow
//! program has every wait timed, and a fast one pays for a few thousand a second.

use crate::lock;
use gmp_timer::{Clock, Monotonic};
use hdrhistogram::Histogram;
use std::cell::Cell;
use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

/// The time between one thread's samples that the gaps aim at, in nanoseconds.
const PERIOD: u64 = 500_000;
const WEIGHT_BITS: u32 = 14;
/// A gap is drawn from 1 to just under twice the mean, and so fits in a weight.
const LONGEST_MEAN_GAP: u64 = 1 << (WEIGHT_BITS - 1);
/// A sample keeps only these bits of its time, which tell 13 days apart.
const TIME_MASK: u64 = u64::MAX >> WEIGHT_BITS;

/// When a goroutine became runnable, and how many it stands for.
#[derive(Clone, Copy)]
pub(super) struct Sample(u64);

impl Sample {
    /// It is never zero.
    pub(super) fn into_bits(self) -> u64 {
        self.0
    }

    pub(super) fn from_bits(bits: u64) -> Option<Self> {
        (bits != 0).then_some(Self(bits))
    }
}

/// One thread's choice of goroutines to time.
pub(super) struct Sampler {
    left: Cell<u32>,
    gap: Cell<u32>,
    mean_gap: Cell<u64>,
    last_at: Cell<u64>,
}

impl Default for Sampler {
    fn default() -> Self {
        Self::new()
    }
}

impl Sampler {
    pub(super) const fn new() -> Self {
        Self {
            left: Cell::new(1),
            gap: Cell::new(1),
            mean_gap: Cell::new(1),
            last_at: Cell::new(0),
        }
    }

    /// Counts a goroutine, and returns how many are left. At zero the caller must call `take`.
    #[inline(always)]
    pub(super) fn count(&self) -> u32 {
        self.left.update(|left| left - 1);
        self.left.get()
    }

    /// A sample, if one is due.
    pub(super) fn take(&self) -> Option<Sample> {
        (self.left.get() == 0).then(|| self.take_at(Monotonic.now().0))
    }

    fn take_at(&self, now: u64) -> Sample {
        let weight = u64::from(self.gap.get());
        let elapsed = now - self.last_at.replace(now);
        let most = (2 * self.mean_gap.get()).min(LONGEST_MEAN_GAP);
        let mean = (weight * PERIOD / elapsed.max(1)).clamp(1, most);
        self.mean_gap.set(mean);
        // A fixed gap would fall in step with a program's own cycles.
        let gap = fastrand::Rng::with_seed(now).u32(1..2 * mean as u32);
        self.gap.set(gap);
        self.left.set(gap);
        Sample(now << WEIGHT_BITS | weight)
    }
}

/// A runtime's samples so far.
#[derive(Default)]
pub(super) struct Recorder(Mutex<Latency>);

impl Recorder {
    pub(super) fn record(&self, sample: Sample) {
        let now = Monotonic.now().0;
        lock(&self.0).add(sample, now);
    }

    pub(super) fn read(&self) -> Latency {
        lock(&self.0).clone()
    }
}

/// How long goroutines have been runnable before they ran, estimated from samples. Times are
/// rounded up by at most 7%.
#[derive(Clone)]
pub struct Latency {
    nanos: Histogram<u64>,
    samples: u64,
}

impl Default for Latency {
    fn default() -> Self {
        Self {
            nanos: Histogram::new_with_max(TIME_MASK, 1).expect("the bounds are valid"),
            samples: 0,
        }
    }
}

impl Latency {
    fn add(&mut self, Sample(bits): Sample, now: u64) {
        let waited = now.wrapping_sub(bits >> WEIGHT_BITS) & TIME_MASK;
        let weight = bits & ((1 << WEIGHT_BITS) - 1);
        self.nanos.saturating_record_n(waited, weight);
        self.samples += 1;
    }

    /// How many waits were timed.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// The time within which this share of goroutines ran: 0.5 gives the median, and 1.0 the
    /// longest that was timed. It is zero if there are no samples.
    ///
    /// # Panics
    ///
    /// If `share` is not from 0 to 1.
    #[track_caller]
    pub fn quantile(&self, share: f64) -> Duration {
        assert!(
            (0.0..=1.0).contains(&share),
            "a quantile must be from 0 to 1, not {share}"
        );
        Duration::from_nanos(self.nanos.value_at_quantile(share))
    }

    /// Each bucket that is not empty, shortest first: its longest time, and the estimated number of
    /// waits in it.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.nanos.iter_recorded().map(|bucket| {
            let longest = Duration::from_nanos(bucket.value_iterated_to());
            (longest, bucket.count_at_value())
        })
    }
}

impl fmt::Debug for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latency")
            .field("samples", &self.samples)
            .field("p50", &self.quantile(0.5))
            .field("p99", &self.quantile(0.99))
            .field("max", &self.quantile(1.0))
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds a sampler one goroutine every `step` nanoseconds, each of which waits for `wait(i)`.
    fn simulate(count: u64, step: u64, wait: impl Fn(u64) -> u64) -> Latency {
        let (sampler, mut latency) = (Sampler::new(), Latency::default());
        for i in 1..=count {
            if sampler.count() == 0 {
                latency.add(sampler.take_at(i * step), i * step + wait(i));
            }
        }
        latency
    }

    #[test]
    fn a_slow_program_has_every_wait_timed() {
        let latency = simulate(100, 1_000_000, |i| i * 1_000);
        assert_eq!(latency.samples(), 100);
        assert!((50_000..53_500).contains(&latency.quantile(0.5).as_nanos()));
    }

    #[test]
    fn few_samples_of_a_fast_cycle_still_show_its_shape() {
        let latency = simulate(4_000_000, 25, |i| if i % 4 == 0 { 9_000 } else { 10 });
        assert!(latency.samples() < 1_000, "{latency:?}");
        let [(_, quick), (_, slow)] = latency.buckets().collect::<Vec<_>>()[..] else {
            panic!("{latency:?}");
        };
        assert!((3_980_000..=4_000_000).contains(&(quick + slow)));
        assert!((750_000..1_250_000).contains(&slow), "{slow}");
    }
}
