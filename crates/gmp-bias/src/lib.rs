#![doc = include_str!("../README.md")]

mod barrier;
mod bias;

pub use barrier::enable;
pub use bias::Bias;
