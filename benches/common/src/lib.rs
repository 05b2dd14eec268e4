//! What the Rust sides of the benchmarks share: the command line, the sizes, the work itself,
//! the checks and the report. Only the use of the runtime is left to each side.

pub mod echo;
pub mod hog;
pub mod http;
mod job;
pub mod parked;
pub mod probe;
pub mod shape;
pub mod work;

pub use job::Job;
