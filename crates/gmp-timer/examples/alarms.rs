//! Rings three alarms from a plain thread, and cancels a fourth.

use gmp_timer::{Clock, Monotonic, Timers};
use std::time::{Duration, Instant};

fn main() {
    let (timers, start) = (Timers::new(), Monotonic.now());
    let set =
        |micros, name| timers.insert(start.saturating_add(Duration::from_micros(micros)), name);
    set(300, "first");
    set(20_000, "third");
    set(1_500, "second");
    let (unwanted, _) = set(3_600_000_000, "in an hour");
    println!("cancelled: {:?}", timers.cancel(unwanted));

    while let Some(next) = Monotonic::instant(timers.next()) {
        std::thread::sleep(next.saturating_duration_since(Instant::now()));
        let now = Monotonic.now();
        timers.fire(now, usize::MAX, |name| {
            println!("{name} after {:?}", now.saturating_duration_since(start));
        });
    }
}
