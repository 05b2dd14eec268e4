#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod clock;
mod heap;
mod slots;
mod timers;

pub use clock::{Clock, Monotonic, Tick};
pub use heap::Key;
pub use timers::Timers;
