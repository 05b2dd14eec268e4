//! Cancellation and deadlines that spread down a tree of tasks.
//!
//! A context's state is that of its channel: closed is cancelled, and past its due time is expired.
//! A child takes the earlier of its parent's deadline and its own, so expiry needs no messenger.

use crate::chan::{Chan, Clock, Receiver, never};
use crate::patience::earlier;
use crate::spin::Spin;
use gmp_park::{Park, Threads};
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Why a context has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Error {
    /// It or an ancestor was cancelled.
    Canceled,
    /// Its deadline passed.
    DeadlineExceeded,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Canceled => "context canceled",
            Self::DeadlineExceeded => "context deadline exceeded",
        })
    }
}

impl std::error::Error for Error {}

/// A node points only to its children, and loses them when it is cancelled, which it is before it
/// can be dropped. So dropping a deep chain does not recurse.
struct Node<P: Park> {
    done: Receiver<(), P>,
    deadline: Option<Instant>,
    /// By address. `None` once the node and all of its descendants have been cancelled.
    children: Spin<Option<BTreeMap<usize, Arc<Self>>>, P>,
}

impl<P: Park> Node<P> {
    fn new(done: Receiver<(), P>, deadline: Option<Instant>) -> Arc<Self> {
        Arc::new(Self {
            done,
            deadline,
            children: Spin::new(Some(BTreeMap::new())),
        })
    }

    fn key(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn close_if(&self, decide: impl FnOnce(&Clock<()>) -> bool) {
        if let Some(chan) = &self.done.chan {
            chan.close_if(decide);
        }
    }

    /// Cancels this node alone, and adds its children to `found`. It keeps them, so that a cancel
    /// that overlaps this one finds them too.
    fn end(&self, found: &mut Vec<Arc<Self>>) {
        self.close_if(|clock| !clock.is_due());
        if let Some(children) = &*self.children.lock() {
            found.extend(children.values().cloned());
        }
    }
}

/// Tells a tree of tasks when to stop. Clones share one state.
///
/// ```
/// use gmp_sync::context::{Context, Error};
/// use std::time::Duration;
///
/// let (request, cancel) = <Context>::background().with_cancel();
/// let (query, _cancel) = request.with_timeout(Duration::from_secs(60));
/// cancel.cancel();
/// assert!(query.done().recv().is_err());
/// assert_eq!(query.err(), Some(Error::Canceled));
/// ```
pub struct Context<P: Park = Threads>(Arc<Node<P>>);

impl<P: Park> Context<P> {
    /// A root, which never ends.
    pub fn background() -> Self {
        Self(Node::new(never(), None))
    }

    /// A child that ends when this context does, or when its [`Cancel`] is used or dropped.
    pub fn with_cancel(&self) -> (Self, Cancel<P>) {
        self.child(None)
    }

    /// Like [`with_cancel`](Self::with_cancel), and the child also ends after `timeout`.
    pub fn with_timeout(&self, timeout: Duration) -> (Self, Cancel<P>) {
        self.child(Instant::now().checked_add(timeout))
    }

    /// Like [`with_cancel`](Self::with_cancel), and the child also ends at `deadline`.
    pub fn with_deadline(&self, deadline: Instant) -> (Self, Cancel<P>) {
        self.child(Some(deadline))
    }

    fn child(&self, deadline: Option<Instant>) -> (Self, Cancel<P>) {
        let due = earlier(deadline, self.deadline());
        let node = Node::new(
            Chan::timed(Clock {
                due,
                period: None,
                tick: None,
            }),
            due,
        );
        // A root cannot be cancelled, so it need not know its children.
        let parent = self.0.done.chan.is_some().then(|| Arc::clone(&self.0));
        if let Some(parent) = &parent {
            if let Some(children) = &mut *parent.children.lock() {
                children.insert(node.key(), Arc::clone(&node));
            }
            // A parent closes its channel before it looks at its children, so it cannot be missed.
            if self.err() == Some(Error::Canceled) {
                node.close_if(|_| true);
            }
        }
        (Self(Arc::clone(&node)), Cancel { node, parent })
    }

    /// A channel that carries nothing, and disconnects when the context ends.
    pub fn done(&self) -> &Receiver<(), P> {
        &self.0.done
    }

    /// Why the context has ended, if it has. The first answer stays.
    pub fn err(&self) -> Option<Error> {
        P::checkpoint();
        match self.0.done.chan?.read_clock(Clock::is_due) {
            None => Some(Error::Canceled),
            Some(expired) => expired.then_some(Error::DeadlineExceeded),
        }
    }

    /// The earliest deadline of this context and its ancestors.
    pub fn deadline(&self) -> Option<Instant> {
        self.0.deadline
    }
}

impl<P: Park> Clone for Context<P> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<P: Park> Default for Context<P> {
    fn default() -> Self {
        Self::background()
    }
}

impl<P: Park> fmt::Debug for Context<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("deadline", &self.deadline())
            .field("err", &self.err())
            .finish()
    }
}

/// Ends a [`Context`] and its descendants, at the latest when it is dropped.
#[must_use = "dropping this cancels the context"]
pub struct Cancel<P: Park = Threads> {
    node: Arc<Node<P>>,
    parent: Option<Arc<Node<P>>>,
}

impl<P: Park> Cancel<P> {
    /// Ends the context and its descendants, if they have not ended yet. All have ended when it
    /// returns, even if another call began first.
    pub fn cancel(&self) {
        let (mut descendants, mut ended) = (Vec::new(), 0);
        self.node.end(&mut descendants);
        while let Some(node) = descendants.get(ended).cloned() {
            node.end(&mut descendants);
            ended += 1;
        }
        for node in descendants.iter().chain([&self.node]) {
            // Bound to a name, so that they are dropped after the unlock.
            let _children = node.children.lock().take();
        }
        if let Some(parent) = &self.parent
            && let Some(siblings) = &mut *parent.children.lock()
        {
            siblings.remove(&self.node.key());
        }
    }
}

impl<P: Park> Drop for Cancel<P> {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl<P: Park> fmt::Debug for Cancel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Cancel { .. }")
    }
}
