//! How long an operation may wait.

use std::time::{Duration, Instant};

/// How long an operation may wait. The clock is read only once the operation has to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// Not at all.
    None,
    /// Without limit.
    Forever,
    /// For this long after it first finds that it must.
    For(Duration),
    /// Until this instant.
    Until(Instant),
}

impl Patience {
    /// Whether there is time left to wait. It turns a duration into a deadline.
    #[inline]
    pub(crate) fn remains(&mut self) -> bool {
        match *self {
            Self::None => false,
            Self::Forever => true,
            Self::For(timeout) => {
                let deadline = Instant::now().checked_add(timeout);
                *self = deadline.map_or(Self::Forever, Self::Until);
                !timeout.is_zero()
            }
            Self::Until(deadline) => Instant::now() < deadline,
        }
    }

    /// The deadline, after [`remains`](Self::remains) has said yes.
    #[inline]
    pub(crate) fn deadline(self) -> Option<Instant> {
        match self {
            Self::Until(deadline) => Some(deadline),
            _ => None,
        }
    }
}

/// The earlier of two instants, where `None` is never.
#[inline]
pub(crate) fn earlier(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}
