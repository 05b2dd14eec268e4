//! Made-up thread ids. glibc names a lock's owner by id, so each live context needs its own.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, PoisonError};

use crate::OsTid;

/// The kernel's ids are below this (`PID_MAX_LIMIT`), so it takes ours for no thread at all.
pub(super) const FIRST: OsTid = 1 << 22;
/// A CPU clock's id holds 28 bits of a thread id; a larger one could wrap round to a real thread.
const END: OsTid = 1 << 28;

struct Tids {
    /// Zero until the first use.
    next: OsTid,
    free: Vec<OsTid>,
}

static TIDS: Mutex<Tids> = Mutex::new(Tids {
    next: 0,
    free: Vec::new(),
});

/// Freed ids are used first, so `next` would come full circle only with 264 million contexts alive,
/// for which no address space has room.
pub(super) fn take(count: usize) -> Vec<OsTid> {
    let mut tids = TIDS.lock().unwrap_or_else(PoisonError::into_inner);
    if tids.next == 0 {
        // A random start makes a clash unlikely on a mutex that is shared between processes.
        tids.next = FIRST + (RandomState::new().hash_one(()) % (END - FIRST) as u64) as OsTid;
    }
    let mut one = || {
        tids.free.pop().unwrap_or_else(|| {
            tids.next = if tids.next + 1 == END {
                FIRST
            } else {
                tids.next + 1
            };
            tids.next
        })
    };
    (0..count).map(|_| one()).collect()
}

pub(super) fn give_back(freed: impl Iterator<Item = OsTid>) {
    TIDS.lock()
        .unwrap_or_else(PoisonError::into_inner)
        .free
        .extend(freed);
}
