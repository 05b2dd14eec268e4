//! Traces.
#![allow(dead_code)]

mod log;

pub(crate) use log::{End, Log, What, Who};
