//! From events to slices.
//!
//! The monitor reports a hand-off just after it, when the M may have moved on. So a run ends at its
//! own end or when its P or its goroutine is next seen elsewhere, whichever comes first, and runs
//! overlap on no track and for no goroutine.

use super::json::{Track, Writer};
use super::log::{End, Record, What, Who};
use crate::sched::Site;
use gmp_proc::Event;
use gmp_timer::Tick;
use serde_json::json;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Who made a goroutine runnable: the start of an arrow.
struct Cause {
    track: Track,
    at: Tick,
    name: &'static str,
}

/// A slice that has begun.
struct Open<'a> {
    who: &'a Who,
    track: Track,
    since: Tick,
    /// What the goroutine does, if it has no P.
    off_proc: Option<&'static str>,
    cause: Option<Cause>,
}

struct Timeline<'a, W> {
    json: &'a mut Writer<W>,
    now: Tick,
    /// By M.
    open: BTreeMap<u32, Open<'a>>,
    /// The M that each track and each goroutine has an open slice of.
    by_track: BTreeMap<Track, u32>,
    by_goroutine: BTreeMap<u64, u32>,
    /// The goroutine that each M ran last, and where.
    last: BTreeMap<u32, (u64, Track)>,
    causes: BTreeMap<u64, Cause>,
    /// As JSON strings.
    sites: BTreeMap<Site, String>,
    arrows: u64,
}

/// Slices that are still open at `end` are cut there.
pub(super) fn write<W: Write>(
    json: &mut Writer<W>,
    procs: usize,
    records: &[Record],
    end: Tick,
    dropped: u64,
) -> io::Result<()> {
    (0..procs).try_for_each(|proc| json.declare(Track::Proc(proc)))?;
    let mut timeline = Timeline {
        json,
        now: Tick(0),
        open: BTreeMap::new(),
        by_track: BTreeMap::new(),
        by_goroutine: BTreeMap::new(),
        last: BTreeMap::new(),
        causes: BTreeMap::new(),
        sites: BTreeMap::new(),
        arrows: 0,
    };
    for record in records {
        timeline.now = record.at;
        timeline.apply(record)?;
    }
    if dropped == 0 {
        timeline.now = end;
    } else {
        let (name, args) = ("trace full", json!({"dropped_events": dropped}));
        timeline
            .json
            .mark(Track::Outside, timeline.now, name, &args)?;
    }
    while let Some(&machine) = timeline.open.keys().next() {
        timeline.close(machine, "end of trace")?;
    }
    Ok(())
}

impl<'a, W: Write> Timeline<'a, W> {
    fn apply(&mut self, record: &'a Record) -> io::Result<()> {
        match (&record.what, record.machine) {
            (&What::Ready { id, is_new }, by) => self.ready(by, id, is_new),
            (What::Run(who, proc), Some(machine)) => match proc {
                Some(proc) => self.begin(machine, who, Track::Proc(usize::from(*proc)), None),
                None => self.begin(machine, who, Track::Machine(machine), Some("no P")),
            },
            (What::Stop(end), Some(machine)) => {
                let why = match end {
                    End::Wait(reason) => reason.as_str(),
                    End::Yield => "yield",
                    End::Finish => "finished",
                };
                self.close(machine, why)
            }
            (&What::Sched(event), Some(machine)) => self.scheduled(machine, event),
            (_, None) => Ok(()),
        }
    }

    fn ready(&mut self, by: Option<u32>, id: u64, is_new: bool) -> io::Result<()> {
        let (name, at) = (if is_new { "spawn" } else { "wake" }, self.now);
        let track = match by.and_then(|machine| self.open.get(&machine)) {
            Some(run) => run.track,
            // A timer, a socket or another thread. An arrow needs a slice to start from.
            None => {
                let args = json!({"goroutine": id});
                self.json
                    .slice(Track::Outside, [at, at], "ready", name, &args)?;
                Track::Outside
            }
        };
        self.causes.insert(id, Cause { track, at, name });
        Ok(())
    }

    fn scheduled(&mut self, machine: u32, event: Event) -> io::Result<()> {
        let (proc, name, state) = match event {
            Event::Steal {
                proc,
                victim,
                tasks,
            } => {
                let args = json!({"from": format!("P{victim}"), "goroutines": tasks});
                return self.json.mark(Track::Proc(proc), self.now, "steal", &args);
            }
            Event::Resume { proc } => {
                let paused = self.open.get(&machine).filter(|run| run.off_proc.is_some());
                let paused = paused.map(|run| run.who);
                return paused.map_or(Ok(()), |who| {
                    self.begin(machine, who, Track::Proc(proc), None)
                });
            }
            Event::Handoff { proc } => (proc, "hand-off", "blocked"),
            Event::Preempt { proc } => (proc, "preempt", "preempted"),
            _ => return Ok(()),
        };
        let track = Track::Proc(proc);
        let goroutine = self.last.get(&machine).filter(|last| last.1 == track);
        let args = json!({"goroutine": goroutine.map(|last| last.0), "M": machine});
        self.json.mark(track, self.now, name, &args)?;
        if let Some(run) = self.open.get(&machine).filter(|run| run.track == track) {
            let who = run.who;
            self.close(machine, name)?;
            self.begin(machine, who, Track::Machine(machine), Some(state))?;
        }
        Ok(())
    }

    fn begin(
        &mut self,
        machine: u32,
        who: &'a Who,
        track: Track,
        off_proc: Option<&'static str>,
    ) -> io::Result<()> {
        let rivals = [
            Some(&machine),
            self.by_track.get(&track),
            self.by_goroutine.get(&who.id),
        ];
        for rival in rivals.map(Option::<&u32>::copied).into_iter().flatten() {
            self.close(rival, "moved")?;
        }
        // A goroutine can be woken before it has parked, and the arrow is for its next run.
        let cause = off_proc
            .is_none()
            .then(|| self.causes.remove(&who.id))
            .flatten();
        let since = self.now;
        self.open.insert(
            machine,
            Open {
                who,
                track,
                since,
                off_proc,
                cause,
            },
        );
        self.by_track.insert(track, machine);
        self.by_goroutine.insert(who.id, machine);
        self.last.insert(machine, (who.id, track));
        Ok(())
    }

    fn close(&mut self, machine: u32, why: &str) -> io::Result<()> {
        let Some(Open {
            who,
            track,
            since,
            off_proc,
            cause,
        }) = self.open.remove(&machine)
        else {
            return Ok(());
        };
        self.by_track.remove(&track);
        self.by_goroutine.remove(&who.id);
        let mut name = who
            .name()
            .map_or_else(|| format!("G{}", who.id), String::from);
        if let Some(state) = off_proc {
            name = format!("{name} ({state})");
        }
        // There are so many runs that building a `Value` for each would take most of the time.
        let site = self
            .sites
            .entry(who.site)
            .or_insert_with(|| json!(who.site.to_string()).to_string());
        let id = who.id;
        let args = format_args!(
            r#"{{"goroutine":{id},"M":{machine},"spawned_at":{site},"until":"{why}"}}"#
        );
        self.json.slice(
            track,
            [since, self.now],
            off_proc.unwrap_or("run"),
            &name,
            args,
        )?;
        let Some(cause) = cause else { return Ok(()) };
        self.arrows += 1;
        self.json.arrow(
            self.arrows,
            cause.name,
            (cause.track, cause.at),
            (track, since),
        )
    }
}
