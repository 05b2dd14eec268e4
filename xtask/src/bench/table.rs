//! The report of a run, in Markdown whose columns also line up in a terminal.

use std::collections::BTreeSet;

use super::record::{Cell, Failure, Run, Series};
use super::row::{Row, rows};
use super::side::Side;

const LEGEND: &str = "Figures are medians. A ratio above 1 is in gmp's favour, and \"best\" is the \
    better of Go and tokio (plain threads for cpu). \"Needs\" is the figure that meets the target, \
    and \"spread\" is the range of gmp's samples as a share of their median.";

pub(super) fn report(run: &Run, saved: Option<&Run>) -> String {
    let rows = rows(run);
    let judged: Vec<bool> = rows
        .iter()
        .filter_map(|row| row.meets(&row.figure.target))
        .collect();
    let met = judged.iter().filter(|&&met| met).count();
    let score = format!(
        "Targets: {met} met, {} missed, {} not judged.",
        judged.len() - met,
        rows.len() - judged.len()
    );
    let parts = [
        setting(run),
        "Wall time / CPU time of the process in ms, and the number of samples:".into(),
        times(run),
        LEGEND.into(),
        figures(run, &rows, saved),
        failures(run),
        score,
    ];
    let parts = parts.iter().filter(|part| !part.is_empty());
    parts
        .map(|part| format!("{part}\n"))
        .collect::<Vec<_>>()
        .join("\n")
}

fn setting(run: &Run) -> String {
    let machine = &run.machine;
    let versions = run
        .versions
        .iter()
        .filter(|&(side, _)| !matches!(side, Side::OldKernel | Side::Threads | Side::Bare));
    let versions = versions.map(|(side, version)| {
        format!(
            "{} {}",
            side.label(),
            version.as_deref().unwrap_or("absent")
        )
    });
    let mut text = format!(
        "{}, {} cores, {} GiB; {}; {}.\n{}; {}.\nRun at {} with scale {}.",
        machine.cpu,
        machine.cores,
        machine.memory_gib,
        machine.system,
        machine.libc,
        versions.collect::<Vec<_>>().join(", "),
        run.rustc,
        run.date,
        run.scale,
    );
    let series = run.cells.iter().flat_map(|cell| cell.sides.values());
    for date in BTreeSet::from_iter(series.filter_map(|series| series.reused_from.as_ref())) {
        text += &format!("\nSome peers' figures are reused from the run at {date}.");
    }
    text
}

/// The sides that get a column. Those with a single workload share the last one.
fn columns(run: &Run) -> Vec<Vec<Side>> {
    let shown = run.cells.iter().flat_map(|cell| &cell.sides);
    let shown = shown.filter(|(_, series)| series.failure != Some(Failure::Unsupported));
    let sides = BTreeSet::from_iter(shown.map(|(&side, _)| side));
    let (guests, regulars): (Vec<_>, Vec<_>) = sides
        .into_iter()
        .partition(|side| matches!(side, Side::Rayon | Side::Threads | Side::Bare));
    let regulars = regulars.into_iter().map(|side| vec![side]);
    regulars
        .chain((!guests.is_empty()).then_some(guests))
        .collect()
}

fn headings(columns: &[Vec<Side>]) -> impl Iterator<Item = String> {
    columns.iter().map(|sides| match sides[..] {
        [side] => side.label().into(),
        _ => "other".into(),
    })
}

fn entries(
    cell: &Cell,
    columns: &[Vec<Side>],
    text: impl Fn(&Series) -> Option<String>,
) -> Vec<String> {
    let entry = |sides: &Vec<Side>| {
        sides.iter().find_map(|side| {
            let text = shown(cell.sides.get(side)?, &text)?;
            Some(if sides.len() > 1 {
                format!("{} {text}", side.label())
            } else {
                text
            })
        })
    };
    columns
        .iter()
        .map(|sides| entry(sides).unwrap_or_default())
        .collect()
}

/// What `text` makes of a series, or else why it has no samples.
pub(super) fn shown(series: &Series, text: impl Fn(&Series) -> Option<String>) -> Option<String> {
    match series.failure {
        None => text(series),
        Some(Failure::Unsupported) => None,
        Some(Failure::Absent) => Some("absent".into()),
        Some(Failure::Starved(seconds)) => Some(format!("over {seconds} s")),
        Some(Failure::Crashed(_)) => Some("crashes".into()),
    }
}

fn figures(run: &Run, rows: &[Row<'_>], saved: Option<&Run>) -> String {
    let columns = columns(run);
    let mut heading = Vec::from(["workload", "Ps", "unit"].map(String::from));
    heading.extend(headings(&columns));
    heading.extend(["spread", "vs Go", "vs best"].map(String::from));
    heading.extend(saved.map(|_| "vs saved gmp".into()));
    heading.extend(["target", "needs", "result"].map(String::from));

    let times = |ratio: Option<f64>| {
        ratio
            .map(|ratio| format!("{ratio:.2}x"))
            .unwrap_or_default()
    };
    let line = |row: &Row<'_>| {
        let Row { cell, figure } = *row;
        let mut line = vec![row.name(), cell.procs.to_string(), figure.unit.into()];
        line.extend(entries(cell, &columns, |series| {
            series.median(figure.key).map(number)
        }));
        let spread = row
            .ours()
            .and_then(|_| cell.sides[&Side::Gmp].spread(figure.key));
        line.push(
            spread
                .map(|spread| format!("{:.0}%", spread * 100.0))
                .unwrap_or_default(),
        );
        line.push(times(row.over(cell, Side::Go)));
        line.push(times(row.ours().and_then(|ours| row.over_best(ours))));
        line.extend(saved.map(|saved| {
            let before = saved.cell(&cell.workload, cell.procs);
            times(before.and_then(|before| row.over(before, Side::Gmp)))
        }));
        let aim = figure.aim.as_ref();
        let then = aim
            .map(|aim| format!(", then {}", aim.text))
            .unwrap_or_default();
        line.push(format!("{}{then}", figure.target.text));
        line.push(row.needs(&figure.target).map(number).unwrap_or_default());
        let result = match (
            row.meets(&figure.target),
            aim.and_then(|aim| row.meets(aim)),
        ) {
            (None, _) => "",
            (Some(false), _) => "**missed**",
            (Some(true), None) => "met",
            (Some(true), Some(true)) => "met both",
            (Some(true), Some(false)) => "met first",
        };
        line.push(result.into());
        line
    };
    markdown(heading, rows.iter().map(line).collect())
}

fn times(run: &Run) -> String {
    let columns = columns(run);
    let heading = ["workload".into(), "Ps".into()]
        .into_iter()
        .chain(headings(&columns));
    let text = |series: &Series| {
        let (wall, cpu) = (series.median("wall_ms")?, series.median("cpu_ms")?);
        Some(format!(
            "{} / {} ({})",
            number(wall),
            number(cpu),
            series.samples.len()
        ))
    };
    let lines = run.cells.iter().map(|cell| {
        [
            vec![cell.workload.clone(), cell.procs.to_string()],
            entries(cell, &columns, text),
        ]
        .concat()
    });
    markdown(heading.collect(), lines.collect())
}

fn failures(run: &Run) -> String {
    let mut lines = Vec::new();
    for cell in &run.cells {
        for (side, series) in &cell.sides {
            if let Some(Failure::Crashed(cause)) = &series.failure {
                lines.push(format!(
                    "- {} on {}, {} P: {cause}",
                    side.label(),
                    cell.workload,
                    cell.procs
                ));
            }
        }
    }
    lines.join("\n")
}

/// At least three significant digits, down to 1.
pub(super) fn number(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}")
}

fn markdown(heading: Vec<String>, mut lines: Vec<Vec<String>>) -> String {
    let is_text: Vec<bool> = heading
        .iter()
        .map(|name| ["workload", "unit", "target", "result"].contains(&name.as_str()))
        .collect();
    lines.insert(0, heading);
    let width = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].chars().count())
            .fold(3, usize::max)
    };
    let layout: Vec<(usize, bool)> = (0..is_text.len()).map(width).zip(is_text).collect();
    let rule = layout
        .iter()
        .map(|&(width, is_text)| "-".repeat(width - 1) + if is_text { "-" } else { ":" });
    lines.insert(1, rule.collect());
    let render = |line: &Vec<String>| {
        let entries = line.iter().zip(&layout).map(|(entry, &(width, is_text))| {
            if is_text {
                format!("{entry:width$}")
            } else {
                format!("{entry:>width$}")
            }
        });
        format!("| {} |", entries.collect::<Vec<_>>().join(" | "))
    };
    lines.iter().map(render).collect::<Vec<_>>().join("\n")
}
