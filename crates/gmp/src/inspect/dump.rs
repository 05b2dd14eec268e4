//! Every goroutine of a runtime, and how that is printed.

use super::census::{self, GoroutineState, Row};
use super::stack::Stacks;
use crate::sched::Sched;
use crate::trace::Who;
use crate::{Stats, runtime};
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

/// A group names this many of its goroutines.
const NAMED: usize = 4;

/// Lists the goroutines of the caller's runtime, or of the default one.
///
/// It may be called from any thread or goroutine. No goroutine starts, waits or ends while the list
/// is copied; the backtraces, which take far longer, are taken afterwards.
///
/// ```
/// gmp::run(|| {
///     let dump = gmp::dump();
///     assert_eq!(dump.goroutines()[0].name(), Some("main"));
///     eprintln!("{dump}");
/// });
/// ```
#[track_caller]
pub fn dump() -> Dump {
    Dump::of(runtime::current())
}

/// A runtime's goroutines at one moment.
///
/// It prints those with the same state, spawn site and backtrace as one group, and names the first
/// few of each. `{:#}` names them all.
#[derive(Clone, Debug)]
pub struct Dump {
    goroutines: Vec<GoroutineInfo>,
    stats: Stats,
}

/// One goroutine in a [`Dump`].
#[derive(Clone)]
pub struct GoroutineInfo {
    who: Who,
    state: GoroutineState,
    waited: Option<Duration>,
    backtrace: Option<Arc<str>>,
}

impl GoroutineInfo {
    /// As [`Goroutine::id`](crate::Goroutine::id).
    pub fn id(&self) -> u64 {
        self.who.id
    }

    /// As [`Goroutine::name`](crate::Goroutine::name).
    pub fn name(&self) -> Option<&str> {
        self.who.name()
    }

    /// Where it was spawned.
    pub fn site(&self) -> &'static Location<'static> {
        self.who.site
    }

    /// What it was doing.
    pub fn state(&self) -> GoroutineState {
        self.state
    }

    /// How long it had been [`Waiting`](GoroutineState::Waiting), in steps of 10 ms.
    pub fn waited(&self) -> Option<Duration> {
        self.waited
    }

    /// Where it waits: a line for each frame, innermost first. There is none if it does not wait,
    /// was woken while the dump was taken, or has under 32 KiB of its stack left.
    pub fn backtrace(&self) -> Option<&str> {
        self.backtrace.as_deref()
    }
}

impl fmt::Debug for GoroutineInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GoroutineInfo")
            .field("id", &self.id())
            .field("name", &self.name())
            .field("site", &format_args!("{}", self.site()))
            .field("state", &self.state)
            .field("waited", &self.waited)
            .field("backtrace", &self.backtrace)
            .finish()
    }
}

/// The Ms that are in a task but not computing. This comes before the freeze, which releases those
/// that are paused and blocks those that enter the scheduler.
fn stuck_machines(sched: &Sched) -> HashMap<usize, GoroutineState> {
    let mut stuck = HashMap::new();
    for machine in sched.machines().iter().filter(|it| it.is_in_task()) {
        if machine.is_paused() {
            stuck.insert(machine.id(), GoroutineState::Preempted);
        } else if machine.os_thread().is_blocked() {
            stuck.insert(machine.id(), GoroutineState::Blocked);
        }
    }
    stuck
}

impl Dump {
    pub(crate) fn of(sched: &Sched) -> Self {
        let (stats, stuck) = (Stats::of(sched), stuck_machines(sched));
        let mut rows = sched.freeze(|frozen| census::take(sched, frozen));
        rows.sort_unstable_by_key(|row| row.who.id);
        let mut stacks = Stacks::default();
        let complete = |row: Row| GoroutineInfo {
            backtrace: (row.context.filter(|_| row.waited.is_some()))
                .and_then(|context| stacks.of(context, row.who.id)),
            state: *(row.machine.and_then(|id| stuck.get(&id))).unwrap_or(&row.state),
            waited: row.waited,
            who: row.who,
        };
        let goroutines = rows.into_iter().map(complete).collect();
        Self { goroutines, stats }
    }

    /// Every goroutine, in order of id.
    pub fn goroutines(&self) -> &[GoroutineInfo] {
        &self.goroutines
    }

    /// The runtime's figures from just before.
    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    /// The groups, in order of their first id.
    fn groups(&self) -> Vec<Vec<&GoroutineInfo>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for g in &self.goroutines {
            let key = (g.state, g.site(), g.backtrace());
            groups.entry(key).or_default().push(g);
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_unstable_by_key(|group| group[0].id());
        groups
    }
}

fn write_group(f: &mut fmt::Formatter<'_>, group: &[&GoroutineInfo]) -> fmt::Result {
    let first = group[0];
    match group.len() {
        1 => write!(f, "goroutine {} [{}", first.who, first.state)?,
        count => write!(f, "{count} goroutines [{}", first.state)?,
    }
    let waits = || group.iter().filter_map(|g| g.waited);
    if let Some((least, most)) = waits().min().zip(waits().max()) {
        write!(f, ", {:.2}s", least.as_secs_f64())?;
        if most > least {
            write!(f, " to {:.2}s", most.as_secs_f64())?;
        }
    }
    write!(f, "], spawned at {}", first.site())?;
    if group.len() > 1 {
        let named = if f.alternate() { group.len() } else { NAMED };
        write!(f, "\n  ids {}", first.who)?;
        for g in group.iter().take(named).skip(1) {
            write!(f, ", {}", g.who)?;
        }
        if group.len() > named {
            write!(f, " and {} more", group.len() - named)?;
        }
    }
    let mut frames = first.backtrace().unwrap_or_default().lines();
    frames.try_for_each(|frame| write!(f, "\n    {frame}"))
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.stats)?;
        for group in self.groups() {
            f.write_str("\n\n")?;
            write_group(f, &group)?;
        }
        Ok(())
    }
}
