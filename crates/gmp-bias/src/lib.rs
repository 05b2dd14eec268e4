#![doc = include_str!("../README.md")]

mod bias;
pub mod fence;

pub use bias::Bias;
pub use fence::enable;
