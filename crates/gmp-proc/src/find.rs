//! Queueing tasks, and picking the next.

use crate::machine::attention;
use crate::proc::{Pace, Proc};
use crate::sched::Preempted;
use crate::{Entry, Event, Host, Poll};
use gmp_park::shim::atomic::Ordering;
use gmp_queue::{CAPACITY, Owner};
use std::ptr::NonNull;

/// Every so many slices start with the global queue. A prime falls in step with no program.
const GLOBAL_INTERVAL: u32 = 61;

/// A quick P serves its ring at least once in so many picks, since no thief will.
const QUICK_TURNS: u32 = 32;

impl<H: Host> Entry<'_, H> {
    /// Adds a new task at the tail of the local queue.
    #[inline]
    pub fn spawn(&mut self, task: H::Task) {
        self.enqueue(task, |queue, task| queue.push(task, &self.0.sched.global));
    }

    /// Puts a task that the current one has woken in the run-next slot.
    #[inline]
    pub fn ready(&mut self, task: H::Task) {
        self.enqueue(task, |queue, task| {
            queue.push_next(task, &self.0.sched.global)
        });
    }

    /// Like [`ready`](Self::ready), for a caller that picks next: no other M is woken for `task`.
    #[inline]
    pub fn ready_now(&mut self, task: H::Task) {
        match self.held() {
            Some((_, queue)) => queue.push_next(task, &self.0.sched.global),
            None => self.submit(task),
        }
    }

    /// Adds a task that an event has woken, from [`Host::poll`].
    #[inline]
    pub fn ready_later(&mut self, task: H::Task) {
        match self.held() {
            Some((_, queue)) if queue.is_empty() => queue.push(task, &self.0.sched.global),
            Some(_) => self.spawn(task),
            None => self.0.sched.submit_urgent([task]),
        }
    }

    /// Moves the task whose pointer is `raw` to the run-next slot, if it is in the local queue.
    #[inline]
    pub fn promote(&mut self, raw: NonNull<()>) {
        if let Some(task) = self.held().and_then(|(_, queue)| queue.remove(raw)) {
            self.ready_now(task);
        }
    }

    /// The pointer of a task that is `skip` places down the local queue, for prefetching.
    #[inline]
    pub fn peek(&self, skip: u32) -> Option<NonNull<()>> {
        self.held()?.1.peek(skip)
    }

    #[inline]
    fn enqueue(&self, task: H::Task, push: impl FnOnce(&Owner<H::Task>, H::Task)) {
        let Some((proc, queue)) = self.held() else {
            return self.submit(task);
        };
        push(queue, task);
        self.announce(proc);
    }

    /// For an M that has lost its P.
    #[cold]
    #[inline(never)]
    fn submit(&self, task: H::Task) {
        self.0.sched.submit(task);
    }

    /// Wakes an M for the local queue if that pays. There is no fence, so it can miss an M that is
    /// just going to sleep; then this M runs the task, or the monitor's next tick wakes another.
    #[inline]
    fn announce(&self, proc: &Proc<H>) {
        if self.0.sched.lacks_spinner() && proc.invites_thieves() {
            self.0.sched.wake(None);
        }
    }

    /// The next task from the local or the global queue. After `None` the host should return from
    /// [`Host::run`], which lets the M look further.
    #[inline(always)]
    pub fn next_task(&mut self) -> Option<H::Task> {
        let pick = self.0.machine.picks.bump();
        if self.0.machine.is_requested(u8::MAX)
            && let Some(task) = self.attend()
        {
            return Some(task);
        }
        let (proc, queue) = self.held()?;
        // Tasks that wake each other share a slice, so that a pair cannot starve the queue.
        let ring_first = pick.is_multiple_of(QUICK_TURNS) && proc.keeps_tasks_waiting();
        if !ring_first && let Some(task) = queue.pop_next() {
            return Some(task);
        }
        let (sched, slice) = (&*self.0.sched, proc.slices.bump());
        if slice.is_multiple_of(GLOBAL_INTERVAL)
            || !sched.urgent.is_empty()
            || self.0.stopwatch.is_running()
        {
            return self.out_of_turn(slice);
        }
        self.pop(queue)
    }

    #[inline(always)]
    fn pop(&self, queue: &Owner<H::Task>) -> Option<H::Task> {
        match queue.pop() {
            None => queue.pop_next().or_else(|| self.share_of_global(queue)),
            task => task,
        }
    }

    /// Keeps a busy local queue from starving timers and the shared queues.
    #[cold]
    #[inline(never)]
    fn out_of_turn(&mut self, slice: u32) -> Option<H::Task> {
        if self.0.stopwatch.slices_are_long(slice) {
            H::poll(self, Poll::Late);
        }
        let task = if slice.is_multiple_of(GLOBAL_INTERVAL) {
            H::poll(self, Poll::Timers);
            self.0.sched.global.pop()
        } else {
            slice
                .is_multiple_of(2)
                .then(|| self.0.sched.urgent.pop())
                .flatten()
        };
        // The host may have given the P away.
        task.or_else(|| self.pop(self.held()?.1))
    }

    #[inline(never)]
    fn share_of_global(&self, queue: &Owner<H::Task>) -> Option<H::Task> {
        let sched = &*self.0.sched;
        let share =
            |global: &gmp_queue::Global<H::Task>| global.pop_share(sched.max_procs(), queue);
        let task = share(&sched.urgent).or_else(|| share(&sched.global))?;
        // A sleeping M may have missed these tasks as they moved.
        self.announce(self.held()?.0);
        Some(task)
    }

    /// Answers the monitor's requests.
    #[cold]
    #[inline(never)]
    fn attend(&mut self) -> Option<H::Task> {
        let requests = self.0.machine.take_requests(u8::MAX);
        self.shed_retired_proc();
        let (proc, queue) = self.held()?;
        let mut task = None;
        if requests & attention::YIELD != 0 {
            queue
                .pop_next()
                .into_iter()
                .for_each(|next| self.0.sched.submit(next));
            task = self.0.sched.urgent.pop();
        }
        if requests & attention::RESUME != 0 && task.is_none() {
            return self.resume_preempted();
        }
        task.inspect(|_| _ = proc.slices.bump())
    }

    fn shed_retired_proc(&mut self) {
        if self
            .held()
            .is_some_and(|(proc, _)| self.0.sched.is_retired(proc.id))
        {
            self.hand_off();
        }
    }

    /// Looks for a task in the order of the model, and sleeps until there is one. `None` tells the
    /// M to exit.
    pub(crate) fn find_task(&mut self) -> Option<H::Task> {
        loop {
            let task = self
                .next_task()
                .or_else(|| self.poll())
                .or_else(|| self.steal_once())
                .or_else(|| self.resume_preempted())
                .or_else(|| self.spin());
            if task.is_some() {
                self.stop_spinning();
                return task;
            }
            if !self.sleep() {
                return None;
            }
            if !self.0.machine.is_requested(attention::RESUME)
                && let Some(task) = self.0.sched.urgent.pop()
            {
                self.stop_spinning();
                return Some(task);
            }
        }
    }

    pub(crate) fn poll(&mut self) -> Option<H::Task> {
        self.held()?;
        H::poll(self, Poll::All);
        self.pop(self.held()?.1)
    }

    /// Queues the current task behind every other, and picks the next, which may be the same one.
    ///
    /// The local queue stands in for the global one, to keep its lock off this path: only when
    /// every task here has had its turn do they trade places with those that wait there.
    #[inline]
    pub fn yield_now(&mut self, task: H::Task) -> Option<H::Task> {
        if self.0.sched.global_work() > 0 {
            return self.yield_to_global(task);
        }
        let next = self.next_task();
        match self.held() {
            Some(_) if next.is_none() => return Some(task),
            // Tasks that yield are not talking to each other.
            Some((proc, _)) if !proc.has_pace(Pace::Shared) => proc.set_pace(Pace::Shared),
            _ => {}
        }
        self.spawn(task);
        next
    }

    #[inline(never)]
    fn yield_to_global(&mut self, task: H::Task) -> Option<H::Task> {
        self.spawn(task);
        let (sched, (_, queue)) = (&*self.0.sched, self.held()?);
        self.0.yields.update(|yields| yields + 1);
        if self.0.yields.get() >= queue.len() {
            self.0.yields.set(0);
            if !sched.preempted.is_empty() {
                self.0.machine.request(attention::RESUME);
            }
            if sched.global.len() + sched.urgent.len() > 0 {
                queue.spill(CAPACITY, &sched.global);
            }
        }
        self.next_task()
    }

    /// Answers [`Worker::should_yield`](crate::Worker::should_yield): queues the current task if it
    /// has no P or its slice is over, and returns the task to run, which may be the same one.
    pub fn preempt(&mut self, task: H::Task) -> Option<H::Task> {
        let (sched, machine) = (&*self.0.sched, &*self.0.machine);
        let requests =
            machine.take_requests(attention::CHECK | attention::YIELD | attention::PAUSE);
        self.shed_retired_proc();
        let Some((proc, _)) = self.held() else {
            sched.submit(task);
            return None;
        };
        if requests & attention::YIELD == 0 {
            return Some(task);
        }
        sched.preemptions.fetch_add(1, Ordering::Relaxed);
        sched
            .host()
            .observe(machine, Event::Preempt { proc: proc.id });
        sched.preempted.push(Preempted::Task(task));
        sched.wake_for_global_work();
        proc.slices.bump();
        sched.urgent.pop().or_else(|| self.next_task())
    }
}
