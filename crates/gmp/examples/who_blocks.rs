//! Three kinds of goroutine: one waits politely, one blocks its thread, and one hogs its P. The
//! figures by spawn site tell which is which.

use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(20);

fn wait_for_reply() {
    gmp::sleep(PAUSE);
}

fn query_database() {
    std::thread::sleep(PAUSE);
}

fn render_report() {
    let start = Instant::now();
    while start.elapsed() < 5 * PAUSE {}
}

fn main() -> Result<(), gmp::ConfigError> {
    let runtime = gmp::Runtime::builder().procs(1).build()?;
    runtime.run(|| {
        gmp::scope(|s| {
            for _ in 0..20 {
                s.go(wait_for_reply);
                s.go(query_database);
            }
            for _ in 0..2 {
                s.go(render_report);
            }
        });
    });
    println!("{:#}", runtime.stats());
    Ok(())
}
