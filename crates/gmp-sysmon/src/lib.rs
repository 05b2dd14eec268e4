#![doc = include_str!("../README.md")]

mod cadence;
mod monitor;
pub mod os;
mod watched;

pub use monitor::Monitor;
pub use watched::{Action, Backlog, Mode, Sample, Watched};

const fn micros(count: u64) -> std::time::Duration {
    std::time::Duration::from_micros(count)
}
