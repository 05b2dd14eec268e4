//! Stacks are disjoint, guarded and reused.

use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};
use std::{env, thread};

use gmp_stack::{
    Latch, MAX_SIZE, MIN_SIZE, Pool, Request, Stack, StackSource, check_size, page_size,
};

fn allocate(pool: &Pool, size: usize, count: usize) -> Vec<Stack> {
    let mut stacks = Vec::new();
    pool.allocate(
        Request {
            size,
            count,
            prefault: 1,
        },
        &mut stacks,
    )
    .unwrap();
    assert_eq!(stacks.len(), count);
    stacks
}

/// Has the kernel read an address, so that a fault is an error and not a signal.
struct Prober(io::PipeReader, io::PipeWriter);

impl Prober {
    fn new() -> Self {
        let (reader, writer) = io::pipe().unwrap();
        Self(reader, writer)
    }

    fn faults(&self, address: usize) -> bool {
        // SAFETY: `write` checks the address.
        let faults =
            unsafe { libc::write(self.1.as_raw_fd(), ptr::without_provenance(address), 1) } < 0;
        if !faults {
            (&self.0).read_exact(&mut [0]).unwrap();
        }
        faults
    }

    fn is_guarded(&self, stack: &Stack) -> bool {
        self.faults(stack.guard().start)
            && self.faults(stack.guard().end - 1)
            && !self.faults(stack.range().start)
    }
}

#[test]
fn guard_markers_are_claimed_exactly_where_they_work() {
    let stack = &allocate(Pool::global(), MIN_SIZE, 1)[0];
    assert_eq!(stack.is_guarded(), gmp_stack::has_guard_markers());
    assert_eq!(stack.is_guarded(), Prober::new().is_guarded(stack));
    assert!(
        !stack.is_guarded() || env::var_os("GMP_TEST_OLD_KERNEL").is_none(),
        "the filter is in force"
    );
}

#[test]
fn a_size_out_of_range_is_an_error_that_names_it() {
    assert!(check_size(MIN_SIZE).is_ok() && check_size(MAX_SIZE).is_ok());
    assert!(check_size(MIN_SIZE - 1).is_err() && check_size(MAX_SIZE + 1).is_err());
    for size in [0, 1 << 50, usize::MAX] {
        let error = Pool::new()
            .allocate(
                Request {
                    size,
                    count: 1,
                    prefault: 0,
                },
                &mut Vec::new(),
            )
            .unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
        assert!(
            error.to_string().contains(&format!(" {size} bytes")),
            "{error}"
        );
    }
}

#[test]
fn any_mix_of_allocations_and_releases_keeps_stacks_apart_and_intact() {
    let (pool, prober, mut random) = (Pool::new(), Prober::new(), fastrand::Rng::with_seed(2));
    let ends = |stack: &Stack| -> [NonNull<usize>; 2] {
        // SAFETY: a stack is longer than a word.
        [stack.bottom().cast(), unsafe { stack.top().cast().sub(1) }]
    };
    let mut live: Vec<Stack> = Vec::new();
    for _ in 0..200 {
        let size = random.choice([1, 5000, 64 << 10, (1 << 20) + 1]).unwrap();
        for mut stack in allocate(&pool, size, random.usize(0..40)) {
            stack.pin_guard().unwrap();
            assert!(stack.size() >= size && prober.is_guarded(&stack));
            // SAFETY: both ends are in the stack.
            ends(&stack)
                .iter()
                .for_each(|end| unsafe { end.write(end.addr().get()) });
            live.push(stack);
        }
        random.shuffle(&mut live);
        // SAFETY: they are this pool's, and unused.
        unsafe { pool.release(live.split_off(random.usize(live.len() / 2..=live.len()))) };
        live.sort_by_key(Stack::bottom);
        assert!(
            live.windows(2)
                .all(|pair| pair[0].range().end <= pair[1].guard().start)
        );
        // SAFETY: as above.
        let intact = |end: NonNull<usize>| unsafe { end.read() } == end.addr().get();
        assert!(live.iter().flat_map(ends).all(intact));
    }
}

#[test]
fn a_released_stack_is_used_again() {
    let pool = Pool::new();
    let stacks = allocate(&pool, 1 << 20, 1);
    let range = stacks[0].range();
    // SAFETY: it is this pool's, and unused.
    unsafe { pool.release(stacks) };
    assert_eq!(allocate(&pool, 1 << 20, 1)[0].range(), range);
}

#[test]
fn trimming_spares_the_live_page_and_ignores_a_foreign_address() {
    let stack = &allocate(Pool::global(), 1 << 20, 1)[0];
    // SAFETY: the stack is ours, and nothing runs on it.
    unsafe {
        let (low, live) = (stack.bottom(), stack.top().sub(page_size()));
        low.write(1);
        live.write(2);
        stack.trim(stack.range().end + page_size());
        stack.trim(stack.range().start - 1);
        assert_eq!(low.read(), 1);
        stack.trim(stack.range().end - 1);
        assert_eq!(live.read(), 2);
        assert!(cfg!(target_os = "macos") || low.read() == 0);
    }
}

#[test]
fn a_held_stack_is_guarded_however_many_others_are_armed() {
    // More than the default limit on mappings could guard at once.
    let stacks = allocate(Pool::global(), MIN_SIZE, 40_000);
    let latches: Vec<_> = stacks.iter().map(Latch::new).collect();
    let hold = |index: usize, meanwhile: &dyn Fn(&Stack)| {
        while !latches[index].try_acquire() {
            thread::yield_now();
        }
        // SAFETY: we hold the stack's latch, which is disarmed below before it goes.
        unsafe {
            latches[index].arm(&stacks[index]).unwrap();
            meanwhile(&stacks[index]);
            Latch::release(&latches[index]);
        }
    };
    let sweep = |first: usize| {
        let prober = Prober::new();
        for index in (first..stacks.len()).step_by(2) {
            hold(index, &|stack| {
                assert!(prober.faults(stack.guard().end - 1))
            });
        }
    };
    hold(0, &|first| {
        thread::scope(|scope| {
            scope.spawn(|| sweep(1));
            sweep(2);
        });
        assert!(Prober::new().is_guarded(first));
    });
    for latch in &latches {
        assert!(latch.try_acquire());
        // SAFETY: we hold it.
        unsafe { latch.disarm() };
    }
    // SAFETY: they are this pool's, unused and disarmed.
    unsafe { Pool::global().release(stacks) };
}
