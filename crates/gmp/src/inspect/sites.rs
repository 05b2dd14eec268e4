//! Hand-offs and preemptions, counted by where the goroutine was spawned.

use crate::lock;
use crate::sched::Site;
use gmp_proc::Event;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::sync::Mutex;

/// How often the goroutines from one place in the source have had to be taken off their P.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SiteStats {
    /// Where they were spawned.
    pub site: &'static Location<'static>,
    /// Times that one was blocked in a call, and its P was handed on.
    pub handoffs: u64,
    /// Times that one computed past its time slice, and was stopped.
    pub preemptions: u64,
}

impl fmt::Display for SiteStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:>8} handoffs {:>8} preemptions  spawned at {}",
            self.handoffs, self.preemptions, self.site
        )
    }
}

#[derive(Default)]
pub(super) struct Sites(Mutex<BTreeMap<Site, SiteStats>>);

impl Sites {
    pub(super) fn count(&self, site: Site, event: Event) {
        let (handoffs, preemptions) = match event {
            Event::Handoff { .. } => (1, 0),
            Event::Preempt { .. } => (0, 1),
            _ => return,
        };
        let mut sites = lock(&self.0);
        let stats = sites.entry(site).or_insert(SiteStats {
            site,
            handoffs: 0,
            preemptions: 0,
        });
        stats.handoffs += handoffs;
        stats.preemptions += preemptions;
    }

    /// The worst come first.
    pub(super) fn read(&self) -> Vec<SiteStats> {
        let mut sites: Vec<_> = lock(&self.0).values().copied().collect();
        sites.sort_by_key(|site| Reverse(site.handoffs + site.preemptions));
        sites
    }
}
