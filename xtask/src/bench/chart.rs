//! The chart of gmp's ratios: a bar for each row, from parity on a logarithmic axis.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::record::Run;
use super::row::{Row, rows};

const WIDTH: u32 = 860;
const BAR: u32 = 12;
/// The axis ends at these powers of two. A longer bar is cut, and its label tells the truth.
const REACH: f64 = 4.0;
const COLOURS: [RGBColor; 4] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
];
const GRID: RGBColor = RGBColor(225, 225, 225);

/// Draws the chart, if there is any ratio to draw.
pub(super) fn draw(run: &Run, path: &Path) -> Result<()> {
    let ratio = |row: &Row<'_>| row.over_best(row.ours()?);
    let mut rows = rows(run);
    rows.retain(|row| row.meets(&row.figure.target).is_some() || ratio(row).is_some());
    if rows.is_empty() {
        return Ok(());
    }
    let groups: Vec<_> = rows.chunk_by(|a, b| a.name() == b.name()).collect();
    let procs = Vec::from_iter(BTreeSet::from_iter(rows.iter().map(|row| row.cell.procs)));
    let colour = |count| COLOURS[procs.partition_point(|&p| p < count) % COLOURS.len()];
    // Each bar is one unit high, and a gap of one unit follows each group.
    let units = (rows.len() + groups.len()) as u32;

    let page = SVGBackend::new(path, (WIDTH, units * BAR + 110)).into_drawing_area();
    page.fill(&WHITE)?;
    let text = |size, side| {
        ("sans-serif", size)
            .into_text_style(&page)
            .pos(Pos::new(side, VPos::Center))
    };
    let title = "How many times as good gmp is as the better of Go and tokio";
    page.draw_text(title, &text(21, HPos::Left), (20, 22))?;
    let setting = format!(
        "{}, {} cores; cpu is against plain threads",
        run.machine.cpu, run.machine.cores
    );
    page.draw_text(&setting, &text(15, HPos::Right), (WIDTH as i32 - 20, 50))?;
    let mut x = 20;
    for &count in &procs {
        page.draw(&Rectangle::new(
            [(x, 45), (x + 14, 55)],
            colour(count).filled(),
        ))?;
        page.draw_text(&format!("{count} P"), &text(15, HPos::Left), (x + 19, 50))?;
        x += 62;
    }
    page.draw(&PathElement::new([(x, 43), (x, 57)], BLACK.stroke_width(2)))?;
    page.draw_text("target", &text(15, HPos::Left), (x + 7, 50))?;

    let (edge, bottom) = (REACH + 0.7, -f64::from(units));
    let plot = page.margin(70, 40, 130, 20);
    let chart = ChartBuilder::on(&plot).build_cartesian_2d(-edge..edge, bottom..0.0)?;
    let area = chart.plotting_area();
    let label = |words: &str, at, (dx, dy), style: TextStyle<'_>| {
        let (x, y) = chart.backend_coord(&at);
        page.draw_text(words, &style, (x + dx, y + dy))
    };
    for power in -REACH as i32..=REACH as i32 {
        let (x, shade) = (f64::from(power), if power == 0 { BLACK } else { GRID });
        area.draw(&PathElement::new([(x, 0.0), (x, bottom)], shade))?;
        let share = if power < 0 { "1/" } else { "" };
        label(
            &format!("{share}{}x", 1 << power.abs()),
            (x, bottom),
            (0, 14),
            text(15, HPos::Center),
        )?;
    }

    let place = |ratio: f64| ratio.log2().clamp(-REACH, REACH);
    let mut top = -0.5;
    for group in groups {
        let middle = top - group.len() as f64 / 2.0;
        label(
            &group[0].name(),
            (-edge, middle),
            (-4, 0),
            text(16, HPos::Right),
        )?;
        for row in group {
            let end = ratio(row).map_or(0.0, place);
            area.draw(&Rectangle::new(
                [(0.0, top - 0.05), (end, top - 0.95)],
                colour(row.cell.procs).filled(),
            ))?;
            let target = row
                .needs(&row.figure.target)
                .and_then(|needs| row.over_best(needs))
                .map(place);
            if let Some(x) = target {
                area.draw(&PathElement::new(
                    [(x, top), (x, top - 1.0)],
                    BLACK.stroke_width(2),
                ))?;
            }
            // The label follows the bar, or the target's mark if that is in the way.
            let words = match ratio(row) {
                Some(ratio) => format!("{ratio:.2}x"),
                None if row.ours().is_none() => "failed".into(),
                None => "no peer".into(),
            };
            let (at, dx, side) = match target.unwrap_or(0.0) {
                mark if end >= 0.0 => (
                    if mark - end < 0.6 { end.max(mark) } else { end },
                    4,
                    HPos::Left,
                ),
                mark => (
                    if end - mark < 0.6 { end.min(mark) } else { end },
                    -4,
                    HPos::Right,
                ),
            };
            label(&words, (at, top - 0.5), (dx, 0), text(13, side))?;
            top -= 1.0;
        }
        top -= 1.0;
    }
    page.present()?;
    Ok(())
}
