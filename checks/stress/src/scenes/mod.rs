//! Small programs that check themselves. Each runs in a goroutine, and may use a second runtime.
//!
//! Under a cap any goroutine may fail to start, so no scene waits for one except by a join or through
//! something that its closure releases when it is dropped.

mod channels;
mod locks;
mod sockets;
mod tasks;
mod timers;

use crate::actor::Actor;
use gmp::Runtime;

pub(crate) const SCENES: [fn(&mut Actor, &Runtime); 13] = [
    channels::traffic,
    channels::traffic,
    locks::exclusion,
    locks::turns,
    sockets::echo,
    sockets::close,
    tasks::tree,
    tasks::group,
    tasks::baton,
    tasks::stalls,
    timers::alarms,
    timers::resets,
    timers::deadlines,
];
