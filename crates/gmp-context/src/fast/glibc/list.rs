//! glibc's list of threads, and the lock that guards it.
//!
//! A context has to be on the list, so that `dlopen` initialises its static TLS and `dlclose` waits
//! for its symbol look-ups. We change the list under glibc's own lock, as `pthread_create` does.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicUsize};

/// glibc's `list_t`. Relaxed under the lock, except as noted.
#[repr(C)]
pub(super) struct Node {
    next: AtomicPtr<Node>,
    prev: AtomicPtr<Node>,
}

/// The end of `_rtld_global`. glibc tells debuggers where the first two are; the probe checks that
/// the lock is where this says.
#[repr(C)]
pub(super) struct Lists {
    /// Threads whose stacks glibc allocated.
    used: Node,
    /// The main thread and those with stacks of their own. glibc adds at the front, we at the back.
    user: Node,
    cache: Node,
    cache_size: AtomicUsize,
    in_flight: AtomicUsize,
    lock: AtomicI32,
}

const FREE: i32 = 0;
const HELD: i32 = 1;
const CONTENDED: i32 = 2;
/// Holders are brief, and sleeping costs far more than they do.
const SPINS: usize = 200;

pub(super) struct ThreadList(pub(super) &'static Lists);

/// Holds glibc's low-level lock, a futex with the three states above.
pub(super) struct Locked<'a>(&'a AtomicI32);

fn futex(word: &AtomicI32, operation: i32, value: i32) {
    // SAFETY: the word is valid, and there is no timeout.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            operation | libc::FUTEX_PRIVATE_FLAG,
            value,
            0usize,
        )
    };
}

impl Locked<'_> {
    pub(super) fn is_contended(&self) -> bool {
        self.0.load(Relaxed) == CONTENDED
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // Release pairs with the acquire of the next holder, glibc or us.
        if self.0.swap(FREE, Release) == CONTENDED {
            futex(self.0, libc::FUTEX_WAKE, 1);
        }
    }
}

impl ThreadList {
    pub(super) fn try_lock(&self) -> Option<Locked<'_>> {
        // Acquire pairs with the release of the last holder.
        self.0
            .lock
            .compare_exchange(FREE, HELD, Acquire, Relaxed)
            .ok()
            .map(|_| Locked(&self.0.lock))
    }

    fn lock(&self) -> Locked<'_> {
        for _ in 0..SPINS {
            match self.try_lock() {
                Some(locked) => return locked,
                None => std::hint::spin_loop(),
            }
        }
        // Acquire as in `try_lock`.
        while self.0.lock.swap(CONTENDED, Acquire) != FREE {
            futex(&self.0.lock, libc::FUTEX_WAIT, CONTENDED);
        }
        Locked(&self.0.lock)
    }

    /// # Safety
    /// The nodes are in valid TCBs, are on no list, and stay until they are removed.
    pub(super) unsafe fn append(&self, nodes: impl Iterator<Item = *mut Node>) {
        let head = &self.0.user;
        let _locked = self.lock();
        for node in nodes {
            let last = head.prev.load(Relaxed);
            // SAFETY: by the contract, and we hold the lock.
            unsafe {
                (*node).next.store(ptr::from_ref(head).cast_mut(), Relaxed);
                (*node).prev.store(last, Relaxed);
                // `fork` takes no lock, and its child walks forwards over whatever it caught.
                // Release: the node is whole before it can be reached.
                (*last).next.store(node, Release);
            }
            head.prev.store(node, Relaxed);
        }
    }

    /// # Safety
    /// The nodes were appended.
    pub(super) unsafe fn remove(&self, nodes: impl Iterator<Item = *mut Node>) {
        let _locked = self.lock();
        for node in nodes {
            // SAFETY: by the contract, and we hold the lock. One store takes a node off the forward
            // chain, so that is whole at every moment.
            unsafe {
                let (next, prev) = ((*node).next.load(Relaxed), (*node).prev.load(Relaxed));
                (*next).prev.store(prev, Relaxed);
                (*prev).next.store(next, Relaxed);
            }
        }
    }

    /// Every thread's node, and then every context's.
    ///
    /// # Safety
    /// Some thread holds the lock while the iterator is used.
    pub(super) unsafe fn nodes(&self) -> impl Iterator<Item = *mut Node> {
        [&self.0.used, &self.0.user].into_iter().flat_map(|head| {
            // SAFETY: by the contract.
            let next = |&node: &*mut Node| Some(unsafe { (*node).next.load(Relaxed) });
            std::iter::successors(Some(head.next.load(Relaxed)), next)
                .take_while(move |&node| !ptr::eq(node, head))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::thread;

    fn pointer(node: &Node) -> *mut Node {
        ptr::from_ref(node).cast_mut()
    }

    #[test]
    fn the_list_changes_only_under_its_lock() {
        // SAFETY: zeroes are valid for atomics.
        let (lists, node): (&Lists, Node) =
            unsafe { (Box::leak(Box::new(std::mem::zeroed())), std::mem::zeroed()) };
        for head in [&lists.used, &lists.user] {
            head.next.store(pointer(head), Relaxed);
            head.prev.store(pointer(head), Relaxed);
        }
        let list = ThreadList(lists);
        // SAFETY: the node outlives its time on the list, which is counted only while it is still.
        let (append, remove, count) = unsafe {
            (
                || list.append([pointer(&node)].into_iter()),
                || list.remove([pointer(&node)].into_iter()),
                || list.nodes().count(),
            )
        };
        let changes: [&(dyn Fn() + Sync); 2] = [&append, &remove];
        for (before, change) in changes.into_iter().enumerate() {
            thread::scope(|scope| {
                let locked = list.lock();
                let changer = scope.spawn(change);
                while !locked.is_contended() && !changer.is_finished() {
                    thread::yield_now();
                }
                assert_eq!(count(), before);
            });
            assert_eq!(count(), 1 - before);
        }
    }
}
