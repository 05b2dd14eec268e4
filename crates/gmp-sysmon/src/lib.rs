#![doc = include_str!("../README.md")]

mod monitor;
pub mod os;
mod watched;

pub use monitor::Monitor;
pub use watched::{Action, Backlog, Mode, Sample, Watched};
