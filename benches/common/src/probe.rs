//! Measurements that come from the kernel.

use std::fs::{self, File};
use std::time::Duration;

use rustix::time::{self, ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use crate::Job;
use crate::shape::EVENT_PERIOD;

pub(crate) fn clock(id: ClockId) -> Duration {
    time::clock_gettime(id)
        .try_into()
        .expect("the clock is not negative")
}

/// The bytes of resident memory and page tables that the process holds.
pub fn footprint() -> f64 {
    let status = fs::read_to_string("/proc/self/status").expect("read /proc/self/status");
    let kilobytes = |field: &str| -> f64 {
        let rest = status.lines().find_map(|line| line.strip_prefix(field));
        let number = rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok());
        number.unwrap_or_else(|| panic!("/proc/self/status has no {field}"))
    };
    (kilobytes("VmRSS:") + kilobytes("VmPTE:")) * 1024.0
}

/// The events of `wake`. A kernel timer raises them, so they owe nothing to the runtime under
/// test, and one that is noticed late does not put off the next.
pub struct Events {
    next: Duration,
    wanted: usize,
    delays: Vec<Duration>,
}

impl Events {
    /// Starts the timer. The non-blocking file is readable whenever an event is due.
    pub fn start(wanted: u64) -> (Events, File) {
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK)
            .expect("create a timerfd");
        let next = clock(ClockId::Monotonic) + EVENT_PERIOD;
        let schedule = Itimerspec {
            it_interval: EVENT_PERIOD.try_into().expect("the period is short"),
            it_value: next.try_into().expect("the time came from this clock"),
        };
        time::timerfd_settime(&timer, TimerfdTimerFlags::ABSTIME, &schedule)
            .expect("set a timerfd");
        let wanted = wanted as usize;
        let delays = Vec::with_capacity(wanted);
        (
            Events {
                next,
                wanted,
                delays,
            },
            timer.into(),
        )
    }

    /// Whether more events are wanted.
    pub fn pending(&self) -> bool {
        self.delays.len() < self.wanted
    }

    /// Notes the delay of each event that one read of the file returned.
    pub fn arrived(&mut self, read: [u8; 8]) {
        let now = clock(ClockId::Monotonic);
        for _ in 0..u64::from_ne_bytes(read) {
            self.delays.push(now - self.next);
            self.next += EVENT_PERIOD;
        }
    }

    /// Records the percentiles and returns the number of events behind them.
    pub fn report(mut self, job: &mut Job) -> u64 {
        self.delays.truncate(self.wanted);
        self.delays.sort_unstable();
        for (key, per_mille) in [("p50_us", 500), ("p99_us", 990), ("p999_us", 999)] {
            let delay = self.delays[self.delays.len() * per_mille / 1000];
            job.record(key, delay.as_secs_f64() * 1e6);
        }
        self.delays.len() as u64
    }
}
