//! The workloads, their figures and gmp's targets. `benches/README.md` says what each does.

use std::time::Duration;

use super::side::Side::{Go, Threads, Tokio};
use super::target::Bound::{self, AtMost, HalfAbove, Speed};
use super::target::Target;

pub(super) struct Workload {
    pub(super) name: &'static str,
    pub(super) figures: &'static [Figure],
    /// How long a sample may take at scale 1 before it counts as starved.
    pub(super) limit: Duration,
    /// Whether it is a server, which `wrk` measures.
    pub(super) served: bool,
    /// Whether a default run leaves out its 1 P cell, which is long and shows nothing more.
    pub(super) parallel: bool,
}

/// One row of the table for each number of Ps.
pub(super) struct Figure {
    /// Its key in a sample.
    pub(super) key: &'static str,
    /// What tells it from the workload's other figures.
    pub(super) suffix: &'static str,
    pub(super) unit: &'static str,
    pub(super) more_is_better: bool,
    pub(super) target: Target,
    /// What to aim at once the target is met.
    pub(super) aim: Option<Target>,
}

const fn target(text: &'static str, bounds: &'static [Bound]) -> Target {
    Target { text, bounds }
}

const TWICE_BEST: Target = target("2x best", &[Speed(2.0, Go), Speed(2.0, Tokio)]);
const TWICE_GO: Target = target("2x Go", &[Speed(2.0, Go)]);
const MATCH_BEST: Target = target("1x best", &[Speed(1.0, Go), Speed(1.0, Tokio)]);
const MATCH_GO: Target = target("1x Go", &[Speed(1.0, Go)]);
const NETWORK: Target = target("1.25x Go, 1x tokio", &[Speed(1.25, Go), Speed(1.0, Tokio)]);

const fn figure(key: &'static str, unit: &'static str, target: Target) -> Figure {
    Figure {
        key,
        suffix: "",
        unit,
        more_is_better: false,
        target,
        aim: None,
    }
}

const fn each(target: Target) -> Figure {
    figure("ns_each", "ns each", target)
}

const fn time(target: Target) -> Figure {
    figure("wall_ms", "ms", target)
}

const fn percentile(key: &'static str, suffix: &'static str) -> Figure {
    Figure {
        suffix,
        ..figure(key, "µs", MATCH_GO)
    }
}

impl Figure {
    const fn then(self, aim: Target) -> Figure {
        Figure {
            aim: Some(aim),
            ..self
        }
    }
}

const fn workload(name: &'static str, figures: &'static [Figure]) -> Workload {
    Workload {
        name,
        figures,
        limit: Duration::from_secs(10),
        served: false,
        parallel: false,
    }
}

const fn server(name: &'static str) -> Workload {
    const FIGURES: &[Figure] = &[
        Figure {
            more_is_better: true,
            ..figure("requests_per_s", "requests/s", NETWORK)
        },
        percentile("p99_us", " p99"),
    ];
    Workload {
        served: true,
        ..workload(name, FIGURES)
    }
}

pub(super) static WORKLOADS: &[Workload] = &[
    workload("spawn", &[each(TWICE_BEST)]),
    workload("spawn_join", &[each(TWICE_BEST)]),
    workload("skynet", &[time(TWICE_BEST)]),
    workload("yield", &[each(TWICE_BEST)]),
    workload("pingpong", &[each(TWICE_BEST)]),
    workload(
        "ring",
        &[each(TWICE_GO).then(target("1x tokio", &[Speed(1.0, Tokio)]))],
    ),
    workload("mpmc", &[each(TWICE_BEST)]),
    workload("select", &[each(TWICE_BEST)]),
    workload("sieve", &[time(TWICE_BEST)]),
    workload("mutex", &[each(MATCH_GO)]),
    workload("sleep", &[time(MATCH_GO)]),
    workload(
        "park",
        &[each(target("0.5x Go", &[Speed(0.5, Go)])).then(MATCH_GO)],
    ),
    workload("park_warm", &[each(TWICE_GO)]),
    workload("stages", &[time(MATCH_BEST)]),
    workload(
        "memory",
        &[
            figure("bytes", "bytes each", target("11,500", &[AtMost(11_500.0)]))
                .then(target("9,000", &[AtMost(9000.0)])),
        ],
    ),
    Workload {
        limit: Duration::from_secs(2),
        ..workload(
            "hog",
            &[figure("late_ms", "ms late", TWICE_GO).then(target("5 ms", &[AtMost(5.0)]))],
        )
    },
    workload(
        "block",
        &[time(target(
            "half of Go's above 50",
            &[HalfAbove(50.0, Go)],
        ))],
    ),
    workload("echo", &[each(NETWORK)]),
    server("http"),
    server("http_block"),
    workload("strings", &[each(MATCH_GO)]),
    workload("fanout", &[each(MATCH_GO)]),
    workload("forkjoin", &[time(MATCH_GO)]),
    workload("rwlock", &[each(MATCH_GO)]),
    workload("feed", &[each(MATCH_GO)]),
    workload(
        "wake",
        &[
            percentile("p50_us", " p50"),
            percentile("p99_us", " p99"),
            percentile("p999_us", " p99.9"),
        ],
    ),
    Workload {
        limit: Duration::from_secs(60),
        parallel: true,
        ..workload(
            "cpu",
            &[time(target(
                "within 5% of threads",
                &[Speed(1.0 / 1.05, Threads)],
            ))],
        )
    },
];

#[cfg(test)]
pub(super) fn find(name: &str) -> Option<&'static Workload> {
    WORKLOADS.iter().find(|workload| workload.name == name)
}
