#![doc = include_str!("../README.md")]

mod poller;
mod queue;
mod readiness;
mod registration;
mod source;
mod table;

#[cfg_attr(target_os = "linux", path = "sys/epoll.rs")]
#[cfg_attr(not(target_os = "linux"), path = "sys/kqueue.rs")]
mod sys;

pub use poller::{PollGuard, Poller, Wait};
pub use readiness::Direction;
pub use source::{Closed, LARGEST_TRANSFER, Source};
