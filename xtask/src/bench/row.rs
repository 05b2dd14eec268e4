//! One figure in one cell, judged against its target.

use super::catalog::{self, Figure};
use super::record::{Cell, Run};
use super::side::Side;
use super::target::{Standing, Target, best, ratio};

pub(super) struct Row<'run> {
    pub(super) cell: &'run Cell,
    pub(super) figure: &'static Figure,
}

pub(super) fn rows(run: &Run) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for workload in catalog::WORKLOADS {
        for figure in workload.figures {
            let cells = run
                .cells
                .iter()
                .filter(|cell| cell.workload == workload.name);
            rows.extend(cells.map(|cell| Row { cell, figure }));
        }
    }
    rows
}

impl Row<'_> {
    pub(super) fn name(&self) -> String {
        format!("{}{}", self.cell.workload, self.figure.suffix)
    }

    fn standing(&self, side: Side) -> Standing {
        self.cell.standing(side, self.figure.key)
    }

    /// How many times as good `figure` is as the best of Go, tokio and plain threads.
    pub(super) fn over_best(&self, figure: f64) -> Option<f64> {
        let rivals = self.cell.sides.keys().filter(|side| side.is_rival());
        let figures = rivals.filter_map(|&side| self.standing(side).figure());
        let more_is_better = self.figure.more_is_better;
        Some(ratio(
            figure,
            best(figures, more_is_better)?,
            more_is_better,
        ))
    }

    pub(super) fn ours(&self) -> Option<f64> {
        self.standing(Side::Gmp).figure()
    }

    /// How many times as good gmp is as `side` is in `cell`, which may be of another run.
    pub(super) fn over(&self, cell: &Cell, side: Side) -> Option<f64> {
        let theirs = cell.standing(side, self.figure.key).figure()?;
        Some(ratio(self.ours()?, theirs, self.figure.more_is_better))
    }

    pub(super) fn needs(&self, target: &Target) -> Option<f64> {
        target.needs(self.figure.more_is_better, |side| self.standing(side))
    }

    /// `None` if gmp or a peer that the target names was not run.
    pub(super) fn meets(&self, target: &Target) -> Option<bool> {
        if self.standing(Side::Gmp) == Standing::Failed {
            return Some(false);
        }
        Some(
            ratio(
                self.ours()?,
                self.needs(target)?,
                self.figure.more_is_better,
            ) >= 1.0,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::record::Series;

    fn judge(workload: &str, gmp: f64, go: f64, tokio: f64) -> (Option<f64>, Option<bool>) {
        let figure = &catalog::find(workload).unwrap().figures[0];
        let sides = [
            (Side::Gmp, gmp),
            (Side::Go, go),
            (Side::Tokio, tokio),
            (Side::May, 1.0),
        ];
        let sides = sides.map(|(side, value)| (side, Series::of(figure.key, &[value])));
        let cell = Cell {
            workload: workload.into(),
            procs: 1,
            sides: sides.into(),
        };
        let row = Row {
            cell: &cell,
            figure,
        };
        (row.over_best(gmp), row.meets(&figure.target))
    }

    #[test]
    fn a_cost_is_judged_against_the_cheaper_of_go_and_tokio() {
        assert_eq!(judge("spawn", 100.0, 400.0, 200.0), (Some(2.0), Some(true)));
        assert_eq!(
            judge("spawn", 160.0, 400.0, 200.0),
            (Some(1.25), Some(false))
        );
    }

    #[test]
    fn a_rate_is_judged_against_the_higher() {
        assert_eq!(judge("http", 150.0, 100.0, 120.0), (Some(1.25), Some(true)));
        assert_eq!(judge("http", 120.0, 100.0, 60.0), (Some(1.2), Some(false)));
    }
}
