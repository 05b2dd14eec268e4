//! Cancellation and deadlines.

use crate::support::limited;
use crate::waiting::{on_one_and_two_procs, start};
use gmp::chan::{RecvError, TryRecvError};
use gmp::context::{Context, Error};
use std::pin::pin;
use std::sync::{Arc, Barrier};
use std::task::{self, Wake, Waker};
use std::time::{Duration, Instant};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn cancelling_wakes_descendants_and_spares_the_parent_and_siblings() {
    on_one_and_two_procs(|| {
        let (root, _keep) = Context::background().with_cancel();
        let ((branch, cancel), (sibling, _keep)) = (root.with_cancel(), root.with_cancel());
        let waiters: Vec<_> = (0..4)
            .map(|id| {
                let (leaf, keep) = branch.with_timeout(HOUR);
                start(id, move || (leaf.done().recv(), leaf.err(), drop(keep)))
            })
            .collect();
        gmp::yield_now();
        drop(cancel);
        for join in waiters {
            assert_eq!(join(), (Err(RecvError), Some(Error::Canceled), ()));
        }
        assert_eq!((root.err(), sibling.err()), (None, None));
        assert_eq!(
            branch.with_timeout(Duration::ZERO).0.err(),
            Some(Error::Canceled)
        );
    });
}

#[test]
fn a_deadline_reaches_children_and_every_way_of_waiting() {
    on_one_and_two_procs(|| {
        let waits: [fn(&Context) -> _; 3] = [
            |context| context.done().recv(),
            |context| gmp::select!(recv(context.done()) -> ended => ended),
            |context| gmp::block_on(context.done().recv_async()),
        ];
        for wait in waits {
            let deadline = Instant::now() + Duration::from_millis(2);
            let (parent, cancel) = Context::background().with_deadline(deadline);
            let (child, _keep) = parent.with_timeout(HOUR);
            assert_eq!(child.deadline(), Some(deadline));
            assert_eq!(wait(&child), Err(RecvError));
            assert!(Instant::now() >= deadline);
            cancel.cancel();
            assert_eq!(
                [parent.err(), child.err()],
                [Some(Error::DeadlineExceeded); 2]
            );
        }
    });
}

#[test]
fn the_first_cause_stays() {
    let (context, cancel) = Context::background().with_timeout(Duration::from_millis(5));
    cancel.cancel();
    let first = context.err();
    gmp::sleep(Duration::from_millis(6));
    assert!(first.is_some() && context.err() == first);
}

#[test]
fn only_its_cancel_or_its_deadline_ends_a_context() {
    let background = Context::background();
    let (endless, _keep) = background.with_timeout(Duration::MAX);
    for context in [background, endless] {
        assert!(!context.done().close());
        assert_eq!(context.done().try_recv(), Err(TryRecvError::Empty));
        assert_eq!((context.err(), context.deadline()), (None, None));
    }
}

#[test]
fn a_child_made_while_its_parent_is_cancelled_follows_it() {
    on_one_and_two_procs(|| {
        for round in 0..200 {
            let (parent, cancel) = Context::background().with_cancel();
            let cancelling = start(round, move || drop(cancel));
            let children = [(); 20].map(|()| parent.with_cancel());
            cancelling();
            assert!(
                children
                    .iter()
                    .all(|(child, _)| child.err() == Some(Error::Canceled))
            );
        }
    });
}

#[test]
fn a_deep_chain_is_cancelled_and_dropped_on_a_small_stack() {
    limited(|| {
        let chain = || {
            let (mut leaf, cancel) = Context::background().with_cancel();
            let mut cancels = vec![cancel];
            for _ in 0..50_000 {
                let (child, cancel) = leaf.with_cancel();
                leaf = child;
                cancels.push(cancel);
            }
            cancels[0].cancel();
            leaf.err()
        };
        let handle = gmp::Builder::new().stack_size(128 << 10).go(chain).unwrap();
        assert_eq!(handle.join().unwrap(), Some(Error::Canceled));
    });
}

#[test]
fn a_cancel_that_overlaps_another_returns_with_every_descendant_cancelled() {
    /// Holds up the cancel that wakes it, between two meetings.
    struct Stall(Barrier);
    impl Wake for Stall {
        fn wake(self: Arc<Self>) {
            self.0.wait();
            self.0.wait();
        }
    }
    limited(|| {
        // The stalled cancel is that of the same context, or of one below it.
        for stalled in [0, 1] {
            let (root, cancel_root) = Context::background().with_cancel();
            let (branch, cancel_branch) = root.with_cancel();
            let (twig, _keep) = branch.with_cancel();
            let (leaf, _keep) = twig.with_cancel();
            let stall = Arc::new(Stall(Barrier::new(2)));
            let (waker, mut done) = (Waker::from(stall.clone()), pin!(twig.done().recv_async()));
            assert!(
                done.as_mut()
                    .poll(&mut task::Context::from_waker(&waker))
                    .is_pending()
            );
            let seen = std::thread::scope(|scope| {
                scope.spawn(|| [&cancel_root, &cancel_branch][stalled].cancel());
                stall.0.wait();
                cancel_root.cancel();
                let seen = leaf.err();
                stall.0.wait();
                seen
            });
            assert_eq!(seen, Some(Error::Canceled));
        }
    });
}
