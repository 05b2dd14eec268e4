//! Ends the session, naming the seed, on a hang or on a panic that no program meant.

use gmp::Runtime;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{panic, process, thread};

/// Only a hang takes this long.
pub(crate) const HANG: Duration = Duration::from_secs(40);

/// The payload of a panic that is part of the program.
pub(crate) struct Intended;

struct Running {
    seed: u64,
    since: Instant,
    runtimes: Vec<Weak<Runtime>>,
}

static RUNNING: Mutex<Option<Running>> = Mutex::new(None);

pub(crate) fn start() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !info.payload().is::<Intended>() {
            print(info);
            if let Some(running) = &*RUNNING.lock().unwrap() {
                eprintln!("FAILED: seed {}", running.seed);
            }
            process::exit(1);
        }
    }));
    thread::spawn(watch);
}

fn watch() {
    let hung = loop {
        thread::sleep(Duration::from_secs(1));
        let mut running = RUNNING.lock().unwrap();
        if let Some(hung) = running.take_if(|running| running.since.elapsed() > HANG) {
            break hung;
        }
    };
    eprintln!("HUNG: seed {}", hung.seed);
    for runtime in hung.runtimes.iter().filter_map(Weak::upgrade) {
        eprintln!("{}", runtime.dump());
    }
    process::exit(1);
}

pub(crate) fn begin(seed: u64) {
    *RUNNING.lock().unwrap() = Some(Running {
        seed,
        since: Instant::now(),
        runtimes: Vec::new(),
    });
}

/// Has `runtime` dumped if the program hangs.
pub(crate) fn include(runtime: &Arc<Runtime>) {
    if let Some(running) = &mut *RUNNING.lock().unwrap() {
        running.runtimes.push(Arc::downgrade(runtime));
    }
}

pub(crate) fn rest() {
    *RUNNING.lock().unwrap() = None;
}

/// Polls until `condition` holds. The watchdog is the time limit.
pub(crate) fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        gmp::sleep(Duration::from_micros(200));
    }
}
