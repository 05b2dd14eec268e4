#![doc = include_str!("../README.md")]

mod global;
mod owner;
mod ring;
mod task;
mod thief;

pub use global::Global;
pub use owner::Owner;
pub use ring::CAPACITY;
pub use task::Task;
pub use thief::Thief;
