//! A select whose operations are chosen at run time.

use super::arm::{Arm, End};
use super::macros::{finish_recv, finish_send};
use super::{Choice, Goal, Order, Selection};
use crate::chan::{
    Permit, ReadyTimeoutError, Receiver, RecvError, SelectTimeoutError, SendError, Sender,
    TryReadyError, TrySelectError,
};
use crate::patience::Patience;
use crate::waiter::Waiter;
use gmp_park::{Park, Threads};
use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};
use std::{fmt, thread};

/// Waits for the first of a set of channel operations that is built at run time.
///
/// The `select` methods commit to one operation, which the caller must then complete. The `ready`
/// methods only name one that could go ahead, and another task may get there first. An operation
/// on a disconnected channel is ready, and fails.
///
/// ```
/// use gmp_sync::{Threads, chan};
///
/// let (senders, receivers): (Vec<_>, Vec<_>) =
///     (0..3).map(|_| chan::bounded::<_, Threads>(1)).unzip();
/// senders[2].send("last").unwrap();
///
/// let mut select = chan::Select::new();
/// for receiver in &receivers {
///     select.recv(receiver);
/// }
/// let operation = select.select();
/// let index = operation.index();
/// assert_eq!(operation.recv(&receivers[index]), Ok("last"));
/// ```
pub struct Select<'a, P: Park = Threads> {
    arms: Vec<Arm<'a, P>>,
    /// Always empty: a select uses its spare capacity.
    waiters: Vec<Waiter<P>>,
    /// Fits the slot of every arm.
    slot: Layout,
    next_index: usize,
    order: Order,
}

// SAFETY: from another thread, a select can move a value's bytes out of a channel and back, under
// the channel's lock. To see the value it needs a `Receiver<T>` there, and so `T: Send`.
unsafe impl<P: Park> Send for Select<'_, P> {}
// SAFETY: a shared select can only be cloned.
unsafe impl<P: Park> Sync for Select<'_, P> {}

impl<'a, P: Park> Select<'a, P> {
    fn with_order(order: Order) -> Self {
        let slot = Layout::new::<Option<()>>();
        Self {
            arms: Vec::new(),
            waiters: Vec::new(),
            slot,
            next_index: 0,
            order,
        }
    }

    /// An empty set that picks at random among ready operations.
    pub fn new() -> Self {
        Self::with_order(Order::Fair)
    }

    /// An empty set that picks the ready operation with the lowest index.
    pub fn new_biased() -> Self {
        Self::with_order(Order::Biased)
    }

    /// Adds a send, and returns its index.
    pub fn send<T>(&mut self, sender: &'a Sender<T, P>) -> usize {
        self.add(sender, Layout::new::<Option<Permit<T, P>>>())
    }

    /// Adds a receive, and returns its index.
    pub fn recv<T>(&mut self, receiver: &'a Receiver<T, P>) -> usize {
        self.add(receiver, Layout::new::<Option<T>>())
    }

    fn add(&mut self, end: &'a dyn End<P>, slot: Layout) -> usize {
        let (size, align) = (
            self.slot.size().max(slot.size()),
            self.slot.align().max(slot.align()),
        );
        self.slot = Layout::from_size_align(size, align).expect("a channel's value is too large");
        let index = self.next_index;
        self.next_index += 1;
        self.arms.push(Arm::without_slot(index, end));
        index
    }

    /// Removes an operation. The others keep their indices.
    ///
    /// # Panics
    ///
    /// If the set has no operation with this index.
    #[track_caller]
    pub fn remove(&mut self, index: usize) {
        let Some(position) = self.arms.iter().position(|arm| arm.index == index) else {
            panic!("`Select` has no operation with index {index}");
        };
        self.arms.remove(position);
    }

    #[track_caller]
    fn run(&mut self, goal: Goal, shared_slot: *mut (), patience: Patience) -> Option<Choice> {
        assert!(
            patience != Patience::Forever || !self.arms.is_empty(),
            "no operations have been added to `Select`, so it would wait for ever"
        );
        self.waiters.reserve(self.arms.len());
        let waiters = self.waiters.spare_capacity_mut();
        Selection {
            arms: &mut self.arms,
            waiters,
            shared_slot,
            order: self.order,
            goal,
        }
        .run(patience)
    }

    #[track_caller]
    fn perform(&mut self, patience: Patience) -> Option<SelectedOperation<'a, P>> {
        let slot = Slot::new(self.slot);
        let Choice { position, filled } = self.run(Goal::Perform, slot.as_ptr(), patience)?;
        let Arm { end, index, .. } = self.arms[position];
        Some(SelectedOperation {
            end,
            index,
            slot,
            filled,
            completed: false,
        })
    }

    #[track_caller]
    fn observe(&mut self, patience: Patience) -> Option<usize> {
        let choice = self.run(Goal::Observe, ptr::null_mut(), patience)?;
        Some(self.arms[choice.position].index)
    }

    /// Waits until an operation can go ahead, and commits to it.
    ///
    /// # Panics
    ///
    /// If the set is empty.
    #[track_caller]
    pub fn select(&mut self) -> SelectedOperation<'a, P> {
        self.perform(Patience::Forever)
            .expect("a wait with no deadline does not time out")
    }

    /// Commits to an operation that can go ahead at once.
    pub fn try_select(&mut self) -> Result<SelectedOperation<'a, P>, TrySelectError> {
        self.perform(Patience::None).ok_or(TrySelectError)
    }

    /// Like [`select`](Self::select), but gives up after `timeout`.
    pub fn select_timeout(
        &mut self,
        timeout: Duration,
    ) -> Result<SelectedOperation<'a, P>, SelectTimeoutError> {
        self.perform(Patience::For(timeout))
            .ok_or(SelectTimeoutError)
    }

    /// Like [`select`](Self::select), but gives up at `deadline`.
    pub fn select_deadline(
        &mut self,
        deadline: Instant,
    ) -> Result<SelectedOperation<'a, P>, SelectTimeoutError> {
        self.perform(Patience::Until(deadline))
            .ok_or(SelectTimeoutError)
    }

    /// Waits until an operation is ready, and returns its index.
    ///
    /// # Panics
    ///
    /// If the set is empty.
    #[track_caller]
    pub fn ready(&mut self) -> usize {
        self.observe(Patience::Forever)
            .expect("a wait with no deadline does not time out")
    }

    /// The index of an operation that is ready now.
    pub fn try_ready(&mut self) -> Result<usize, TryReadyError> {
        self.observe(Patience::None).ok_or(TryReadyError)
    }

    /// Like [`ready`](Self::ready), but gives up after `timeout`.
    pub fn ready_timeout(&mut self, timeout: Duration) -> Result<usize, ReadyTimeoutError> {
        self.observe(Patience::For(timeout))
            .ok_or(ReadyTimeoutError)
    }

    /// Like [`ready`](Self::ready), but gives up at `deadline`.
    pub fn ready_deadline(&mut self, deadline: Instant) -> Result<usize, ReadyTimeoutError> {
        self.observe(Patience::Until(deadline))
            .ok_or(ReadyTimeoutError)
    }
}

impl<P: Park> Clone for Select<'_, P> {
    fn clone(&self) -> Self {
        let arms = self
            .arms
            .iter()
            .map(|arm| Arm::without_slot(arm.index, arm.end))
            .collect();
        Self {
            arms,
            waiters: Vec::new(),
            ..*self
        }
    }
}

impl<P: Park> Default for Select<'_, P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Park> fmt::Debug for Select<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Select { .. }")
    }
}

/// Memory for the winning arm's value or permit.
struct Slot(NonNull<u8>, Layout);

impl Slot {
    fn new(layout: Layout) -> Self {
        // SAFETY: a select's layout starts at one byte and only grows.
        let memory = NonNull::new(unsafe { alloc::alloc(layout) });
        Self(
            memory.unwrap_or_else(|| alloc::handle_alloc_error(layout)),
            layout,
        )
    }

    fn as_ptr(&self) -> *mut () {
        self.0.as_ptr().cast()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr(), self.1) }
    }
}

/// The operation that a [`Select`] committed to. Complete it soon with [`send`](Self::send) or
/// [`recv`](Self::recv): a receiver may be parked until then.
///
/// A receive takes effect when it is selected. So a timer that is reset or stopped while this value
/// exists counts the tick as received, and does not withdraw it.
///
/// # Panics
///
/// Dropping it uncompleted undoes the operation, and then panics.
#[must_use = "a selected operation must be completed with `send` or `recv`"]
pub struct SelectedOperation<'a, P: Park = Threads> {
    end: &'a dyn End<P>,
    index: usize,
    slot: Slot,
    filled: bool,
    completed: bool,
}

impl<P: Park> SelectedOperation<'_, P> {
    /// The index that the operation got when it was added.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Completes a send.
    ///
    /// # Panics
    ///
    /// If the selected operation is not a send on this channel.
    #[track_caller]
    pub fn send<T>(self, sender: &Sender<T, P>, value: T) -> Result<(), SendError<T>> {
        // SAFETY: a sender's slot holds a permit.
        finish_send(
            unsafe { self.complete::<Permit<T, P>>(sender, "sender") },
            value,
        )
    }

    /// Completes a receive.
    ///
    /// # Panics
    ///
    /// If the selected operation is not a receive on this channel.
    #[track_caller]
    pub fn recv<T>(self, receiver: &Receiver<T, P>) -> Result<T, RecvError> {
        // SAFETY: a receiver's slot holds a value.
        finish_recv(unsafe { self.complete::<T>(receiver, "receiver") })
    }

    /// # Safety
    ///
    /// The slot of `end` is an `Option<S>`.
    #[track_caller]
    unsafe fn complete<S>(mut self, end: &dyn End<P>, name: &str) -> Option<S> {
        assert!(
            end.side() == self.end.side() && end.address() == self.end.address(),
            "passed a {name} that wasn't selected"
        );
        self.completed = true;
        if !self.filled {
            return None;
        }
        // SAFETY: both ends keep their channel alive, so one address means one channel and type.
        unsafe { self.slot.as_ptr().cast::<Option<S>>().read() }
    }
}

impl<P: Park> Drop for SelectedOperation<'_, P> {
    fn drop(&mut self) {
        if self.completed {
            return;
        }
        if self.filled {
            // SAFETY: this end filled the slot, which is freed next.
            unsafe { self.end.undo(self.slot.as_ptr()) };
        }
        assert!(
            thread::panicking(),
            "dropped `SelectedOperation` without completing the operation"
        );
    }
}

impl<P: Park> fmt::Debug for SelectedOperation<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("SelectedOperation { .. }")
    }
}
