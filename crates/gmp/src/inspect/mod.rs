//! Looking inside: dumps, deadlock and stall reports, and the figures behind `Stats`.

pub(crate) mod census;
mod clock;
mod deadlock;
mod dump;
pub(crate) mod hooks;
mod inspector;
mod latency;
mod os;
mod settings;
mod sites;
mod stack;
mod threads;

pub use census::GoroutineState;
pub use dump::{Dump, GoroutineInfo, dump};
pub(crate) use inspector::Watch;
pub use latency::Latency;
pub(crate) use os::print;
pub(crate) use settings::Settings;
pub use sites::SiteStats;
pub(crate) use threads::{Own, Waiting};

use crate::trace::Log;
use gmp_park::Reason;
use inspector::poke;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

/// The bits of `State::alert`. Each is above any count of a sampler, so that one comparison finds
/// both an alert and a sample that is due.
const TRACING: u32 = 1 << 31;
const CLOCK_STOPPED: u32 = 1 << 30;

/// What a runtime keeps for those who look inside it.
#[repr(C, align(128))]
pub(crate) struct State {
    /// Why the hooks must take their slow paths, or zero.
    alert: AtomicU32,
    clock: clock::Coarse,
    reports_stalls: AtomicBool,
    pub(crate) log: Log,
    latency: latency::Recorder,
    sites: sites::Sites,
}

impl State {
    pub(crate) fn new() -> Self {
        Self {
            alert: CLOCK_STOPPED.into(),
            clock: clock::Coarse::default(),
            reports_stalls: false.into(),
            log: Log::default(),
            latency: latency::Recorder::default(),
            sites: sites::Sites::default(),
        }
    }

    /// Acquire pairs with `set_alert`, so that a clock which runs again is seen with its new time.
    #[inline(always)]
    fn alert(&self) -> u32 {
        self.alert.load(Ordering::Acquire)
    }

    fn set_alert(&self, bit: u32, on: bool) {
        if (self.alert() & bit != 0) != on {
            self.alert.fetch_xor(bit, Ordering::Release);
        }
    }

    /// One thread at a time may call this.
    pub(crate) fn set_tracing(&self, on: bool) {
        self.set_alert(TRACING, on);
    }

    /// Only the monitor calls this.
    fn tick(&self, quiet: bool) {
        self.clock.tick(quiet);
        self.set_alert(CLOCK_STOPPED, quiet);
    }

    /// Whether the monitor last found no P busy and no goroutine queued.
    fn is_quiet(&self) -> bool {
        self.alert() & CLOCK_STOPPED != 0
    }

    pub(crate) fn latency(&self) -> Latency {
        self.latency.read()
    }

    pub(crate) fn sites(&self) -> Vec<SiteStats> {
        self.sites.read()
    }
}

/// Whether a wait needs nobody in the process to end it, or is meant to last for ever.
fn ends_by_itself(reason: Reason) -> bool {
    matches!(reason, Reason::Sleep | Reason::IoRead | Reason::IoWrite)
}
