//! How often the monitor looks, as far as that does not depend on what it sees of one P.

use crate::micros;
use std::time::Duration;

const SHORTEST_TICK: Duration = micros(20);
/// After a sleep the ticks double from this, since work that comes to an idle scheduler may block at
/// once.
const FIRST_TICK: Duration = micros(125);
const LONGEST_TICK: Duration = micros(1_000);
/// Waking the monitor costs a system call, so it lingers when the last P goes idle.
const LINGER: Duration = micros(3_000);
/// Retakes that come closer together than this are likely to go on.
const STREAM: Duration = micros(4_000);
/// Meanwhile the monitor looks this often even if no work waits, since sockets may have some.
const STREAM_TICK: Duration = micros(200);

/// The recent past.
#[derive(Debug, Default)]
pub(crate) struct Cadence {
    /// When a P was first and last seen busy since the monitor slept.
    busy: Option<(Duration, Duration)>,
    last_retake: Option<Duration>,
    /// The time between the last two retakes, if they were part of a stream.
    rhythm: Option<Duration>,
}

impl Cadence {
    pub(crate) fn note_busy(&mut self, now: Duration) {
        self.busy.get_or_insert((now, now)).1 = now;
    }

    pub(crate) fn note_retake(&mut self, now: Duration) {
        let gap = self.last_retake.replace(now).map(|last| now - last);
        self.rhythm = gap.filter(|&gap| gap < STREAM);
    }

    /// How soon to look for the next blocking call. They come in bursts or streams, so look several
    /// times before it is due, and ever less often when it fails to come.
    pub(crate) fn calm(&self, now: Duration) -> Duration {
        let since = self.last_retake.map_or(Duration::MAX, |last| now - last);
        since.max(self.rhythm.unwrap_or_default()) / 8
    }

    /// The time until the next tick, which is `wanted` by then, or `None` if the monitor may sleep.
    pub(crate) fn next_tick(&mut self, now: Duration, wanted: Duration) -> Option<Duration> {
        self.busy.take_if(|&mut (_, last)| now - last >= LINGER);
        let mut next = wanted.min(FIRST_TICK.max(now - self.busy?.0));
        if self.rhythm.is_some() {
            next = next.min(self.calm(now).max(STREAM_TICK));
        }
        Some(next.clamp(SHORTEST_TICK, LONGEST_TICK))
    }
}
