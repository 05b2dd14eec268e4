//! The Chrome trace format, written one event to a line.

use gmp_timer::Tick;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};

/// A row of the timeline.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Track {
    Proc(usize),
    /// An M while it has no P.
    Machine(u32),
    /// The monitor, and threads that are not this runtime's.
    Outside,
}

impl Track {
    /// Viewers sort tracks by this. Zero would name the kernel's idle thread.
    fn tid(self) -> usize {
        match self {
            Self::Proc(proc) => 1_000 + proc,
            Self::Outside => 9_999,
            Self::Machine(machine) => 10_000 + machine as usize,
        }
    }
}

/// Nanoseconds, printed as the format's microseconds with no rounding.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1_000, self.0 % 1_000)
    }
}

pub(super) struct Writer<W> {
    out: W,
    origin: Tick,
    tracks: BTreeSet<Track>,
}

impl<W: Write> Writer<W> {
    pub(super) fn new(mut out: W, origin: Tick) -> io::Result<Self> {
        let process = json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "gmp"}});
        write!(
            out,
            "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{process}"
        )?;
        let tracks = BTreeSet::new();
        Ok(Self {
            out,
            origin,
            tracks,
        })
    }

    /// Names the track, the first time.
    pub(super) fn declare(&mut self, track: Track) -> io::Result<()> {
        if !self.tracks.insert(track) {
            return Ok(());
        }
        let name = match track {
            Track::Proc(proc) => format!("P{proc}"),
            Track::Machine(machine) => format!("M{machine}, no P"),
            Track::Outside => "other threads".into(),
        };
        let event = json!({"ph": "M", "pid": 1, "tid": track.tid(), "name": "thread_name", "args": {"name": name}});
        write!(self.out, ",\n{event}")
    }

    /// `rest` is the event's other fields, as JSON.
    fn event(
        &mut self,
        track: Track,
        at: Tick,
        name: &str,
        rest: fmt::Arguments<'_>,
    ) -> io::Result<()> {
        self.declare(track)?;
        let (tid, ts) = (track.tid(), Micros(at.0.saturating_sub(self.origin.0)));
        write!(
            self.out,
            ",\n{{\"pid\":1,\"tid\":{tid},\"ts\":{ts},\"name\":"
        )?;
        serde_json::to_writer(&mut self.out, name)?;
        write!(self.out, ",{rest}}}")
    }

    pub(super) fn slice(
        &mut self,
        track: Track,
        [from, to]: [Tick; 2],
        category: &str,
        name: &str,
        args: impl fmt::Display,
    ) -> io::Result<()> {
        let dur = Micros(to.0 - from.0);
        self.event(
            track,
            from,
            name,
            format_args!(r#""ph":"X","dur":{dur},"cat":"{category}","args":{args}"#),
        )
    }

    pub(super) fn mark(
        &mut self,
        track: Track,
        at: Tick,
        name: &str,
        args: &Value,
    ) -> io::Result<()> {
        self.event(
            track,
            at,
            name,
            format_args!(r#""ph":"i","s":"t","cat":"sched","args":{args}"#),
        )
    }

    /// An arrow between the slices at two points, which may be written later.
    pub(super) fn arrow(
        &mut self,
        id: u64,
        name: &str,
        from: (Track, Tick),
        to: (Track, Tick),
    ) -> io::Result<()> {
        self.event(
            from.0,
            from.1,
            name,
            format_args!(r#""ph":"s","cat":"wake","id":{id}"#),
        )?;
        self.event(
            to.0,
            to.1,
            name,
            format_args!(r#""ph":"f","bp":"e","cat":"wake","id":{id}"#),
        )
    }

    pub(super) fn finish(mut self, dropped: u64) -> io::Result<()> {
        writeln!(
            self.out,
            "\n],\"otherData\":{}}}",
            json!({"dropped_events": dropped})
        )?;
        self.out.flush()
    }
}
