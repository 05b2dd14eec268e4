//! Linux.

mod gate;
mod signal;
mod thread;
mod timer;

pub use gate::Gate;
pub use signal::{Interruption, allow_interruptions, install_handler};
pub use thread::{OsThread, sharpen_sleeps};
pub use timer::CpuTimer;

use std::time::Duration;

fn timespec(duration: Duration) -> libc::timespec {
    libc::timespec {
        tv_sec: duration.as_secs().min(i32::MAX as u64) as _,
        tv_nsec: duration.subsec_nanos() as _,
    }
}
