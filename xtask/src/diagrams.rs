//! `cargo xtask diagrams`: draws the timelines of `docs/scheduler.md` from real traces.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use serde::Deserialize;
use serde_json::Value;
use xshell::{Shell, cmd};

/// Each program of the `timelines` example, the mark that its trace must have, and a title.
const DIAGRAMS: [(&str, &str, &str); 3] = [
    (
        "stealing",
        "steal",
        "An idle P steals half of another's queue",
    ),
    (
        "handoff",
        "hand-off",
        "A goroutine blocks its M, and the P goes on with another",
    ),
    (
        "preemption",
        "preempt",
        "A goroutine that never waits is paused for one that a timer woke",
    ),
];
/// The shortest of this many traces is drawn, as the one that other processes disturbed least.
const TRIES: usize = 25;

const WIDTH: u32 = 860;
const ROW: u32 = 66;
const COLOURS: [RGBColor; 4] = [
    RGBColor(134, 197, 236),
    RGBColor(244, 196, 96),
    RGBColor(126, 211, 176),
    RGBColor(226, 170, 203),
];
const OFF_PROC: RGBColor = RGBColor(228, 228, 228);
const MARK: RGBColor = RGBColor(190, 40, 30);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Trace {
    trace_events: Vec<Event>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    ph: String,
    cat: String,
    name: String,
    tid: u32,
    ts: f64,
    dur: f64,
    args: Value,
}

impl Event {
    /// In milliseconds.
    fn span(&self) -> (f64, f64) {
        (self.ts / 1e3, (self.ts + self.dur) / 1e3)
    }
}

impl Trace {
    fn of_phase(&self, phase: &str) -> impl Iterator<Item = &Event> {
        self.trace_events.iter().filter(move |it| it.ph == phase)
    }

    fn slices(&self) -> impl Iterator<Item = &Event> {
        self.of_phase("X").filter(|slice| slice.cat != "ready")
    }

    fn end(&self) -> f64 {
        self.slices().map(|it| it.span().1).fold(0.0, f64::max)
    }
}

pub(crate) fn run(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo build --quiet -p gmp --example timelines").run()?;
    // It is built with the same profile as this program, and so beside it.
    let example = std::env::current_exe()?.with_file_name("examples/timelines");
    sh.create_dir("docs/images")?;
    for (program, mark, title) in DIAGRAMS {
        let mut traces = Vec::new();
        for _ in 0..TRIES {
            let json = cmd!(sh, "{example} {program}").read()?;
            traces.push(serde_json::from_str::<Trace>(&json)?);
        }
        let trace = (traces.iter())
            .filter(|trace| trace.of_phase("i").any(|event| event.name == mark))
            .min_by(|a, b| a.end().total_cmp(&b.end()))
            .with_context(|| format!("no trace of {program} has a {mark}"))?;
        let path = format!("docs/images/{program}.svg");
        draw(trace, title, &sh.current_dir().join(&path))?;
        eprintln!("Wrote {path}");
    }
    Ok(())
}

fn draw(trace: &Trace, title: &str, path: &Path) -> Result<()> {
    let tracks = Vec::from_iter(BTreeSet::from_iter(trace.slices().map(|slice| slice.tid)));
    // A row reaches from its number down to the next, with room for marks above its slices.
    let top = |tid| -(tracks.partition_point(|&other| other < tid) as f64);
    let rows = tracks.len() as u32;

    let page = SVGBackend::new(path, (WIDTH, rows * ROW + 100)).into_drawing_area();
    page.fill(&WHITE)?;
    let font = |size, side| TextStyle::from(("sans-serif", size)).pos(Pos::new(side, VPos::Center));
    page.draw_text(title, &font(21, HPos::Left), (20, 22))?;
    let mut chart = ChartBuilder::on(&page)
        .margin_top(44)
        .margin_left(100)
        .margin_right(24)
        .x_label_area_size(50)
        .build_cartesian_2d(0.0..trace.end(), -f64::from(rows) - 0.1..0.0)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .disable_y_axis()
        .x_desc("milliseconds")
        .label_style(("sans-serif", 16))
        .draw()?;
    let pixel = |time, level| chart.backend_coord(&(time, level));

    for track in trace.of_phase("M").filter(|it| tracks.contains(&it.tid)) {
        let (name, (x, y)) = (
            track.args["name"].as_str(),
            pixel(0.0, top(track.tid) - 0.68),
        );
        page.draw_text(
            name.unwrap_or_default(),
            &font(18, HPos::Right),
            (x - 12, y),
        )?;
    }
    let mut colours = BTreeMap::new();
    for slice in trace.slices() {
        let ((from, to), top) = (slice.span(), top(slice.tid));
        let corners = [pixel(from, top - 0.4), pixel(to, top - 0.96)];
        let (machine, next) = (slice.args["M"].as_u64().unwrap_or_default(), colours.len());
        let colour = COLOURS[*colours.entry(machine).or_insert(next) % COLOURS.len()];
        let (colour, labels) = match slice.cat.as_str() {
            "run" => (
                colour,
                [format!("{} on M{machine}", slice.name), slice.name.clone()],
            ),
            state => (
                OFF_PROC,
                [
                    slice.name.clone(),
                    slice.name.replace(&format!(" ({state})"), ""),
                ],
            ),
        };
        page.draw(&Rectangle::new(corners, colour.filled()))?;
        page.draw(&Rectangle::new(corners, BLACK.mix(0.5)))?;
        let fits = |label: &&String| label.len() as i32 * 7 < corners[1].0 - corners[0].0;
        if let Some(label) = labels.iter().find(fits) {
            page.draw_text(
                label,
                &font(16, HPos::Center),
                pixel((from + to) / 2.0, top - 0.68),
            )?;
        }
    }
    for mark in trace.of_phase("i").filter(|it| tracks.contains(&it.tid)) {
        let (x, y) = pixel(mark.span().0, top(mark.tid) - 0.4);
        let arrow = [(x, y), (x - 5, y - 10), (x + 5, y - 10)];
        page.draw(&Polygon::new(arrow, MARK.filled()))?;
        let label = match (mark.args["goroutines"].as_u64(), mark.args["from"].as_str()) {
            (Some(count), Some(victim)) => format!("steals {count} from {victim}"),
            _ => mark.name.clone(),
        };
        let (side, gap) = match x < WIDTH as i32 - 120 {
            true => (HPos::Left, 8),
            false => (HPos::Right, -8),
        };
        page.draw_text(&label, &font(16, side).color(&MARK), (x + gap, y - 10))?;
    }
    Ok(page.present()?)
}
