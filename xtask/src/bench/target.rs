//! What a target asks of gmp, given the peers' figures.

use super::side::Side;

pub(super) struct Target {
    pub(super) text: &'static str,
    /// All of these must hold.
    pub(super) bounds: &'static [Bound],
}

pub(super) enum Bound {
    /// At least so many times as good as the peer.
    Speed(f64, Side),
    /// At most half as far above a floor as the peer is.
    HalfAbove(f64, Side),
    /// At most this figure.
    AtMost(f64),
}

/// How a side did in one cell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    Figure(f64),
    /// It crashed or ran out of time.
    Failed,
    /// It was not run.
    Unknown,
}

impl Standing {
    pub(super) fn figure(self) -> Option<f64> {
        match self {
            Standing::Figure(figure) => Some(figure),
            _ => None,
        }
    }
}

/// How many times as good `ours` is as `theirs`.
pub(super) fn ratio(ours: f64, theirs: f64, more_is_better: bool) -> f64 {
    if more_is_better {
        ours / theirs
    } else {
        theirs / ours
    }
}

/// The best of `figures`.
pub(super) fn best(figures: impl Iterator<Item = f64>, more_is_better: bool) -> Option<f64> {
    figures.reduce(if more_is_better { f64::max } else { f64::min })
}

impl Target {
    /// The figure that gmp must reach. A peer that failed sets no bound, but one that was not run
    /// leaves the answer open.
    pub(super) fn needs(
        &self,
        more_is_better: bool,
        standing: impl Fn(Side) -> Standing,
    ) -> Option<f64> {
        let mut limits = Vec::new();
        for bound in self.bounds {
            let peer = match *bound {
                Bound::Speed(_, side) | Bound::HalfAbove(_, side) => standing(side),
                Bound::AtMost(limit) => Standing::Figure(limit),
            };
            match (peer, bound) {
                (Standing::Unknown, _) => return None,
                (Standing::Failed, _) => {}
                (Standing::Figure(f), Bound::Speed(times, _)) if more_is_better => {
                    limits.push(f * times)
                }
                (Standing::Figure(f), Bound::Speed(times, _)) => limits.push(f / times),
                (Standing::Figure(f), Bound::HalfAbove(floor, _)) => {
                    limits.push(f.midpoint(*floor))
                }
                (Standing::Figure(f), Bound::AtMost(_)) => limits.push(f),
            }
        }
        best(limits.into_iter(), more_is_better)
    }
}

#[cfg(test)]
mod tests {
    use super::Standing::{Failed, Figure, Unknown};
    use super::*;
    use crate::bench::catalog;

    fn needs(workload: &str, go: Standing, tokio: Standing) -> Option<f64> {
        let figure = &catalog::find(workload).unwrap().figures[0];
        let standing = |side| if side == Side::Go { go } else { tokio };
        figure.target.needs(figure.more_is_better, standing)
    }

    #[test]
    fn each_kind_of_target_gives_its_figure() {
        for (workload, go, tokio, right) in [
            ("spawn", 1200.0, 700.0, 350.0),
            ("spawn", 200.0, 700.0, 100.0),
            ("ring", 600.0, 170.0, 300.0),
            ("park", 3000.0, 900.0, 6000.0),
            ("memory", 2770.0, 440.0, 11_500.0),
            ("block", 70.0, 3200.0, 60.0),
            ("echo", 15_000.0, 11_000.0, 11_000.0),
            ("echo", 10_000.0, 11_000.0, 8000.0),
            ("http", 80_000.0, 90_000.0, 100_000.0),
            ("http", 80_000.0, 120_000.0, 120_000.0),
        ] {
            assert_eq!(
                needs(workload, Figure(go), Figure(tokio)),
                Some(right),
                "{workload}"
            );
        }
    }

    #[test]
    fn a_failed_peer_sets_no_bound() {
        assert_eq!(needs("spawn", Figure(200.0), Failed), Some(100.0));
    }

    #[test]
    fn an_absent_peer_leaves_the_target_open() {
        assert_eq!(needs("spawn", Unknown, Figure(700.0)), None);
    }
}
