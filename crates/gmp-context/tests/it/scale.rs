//! Memory: what contexts take, and that it comes back.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;
use std::{fs, ptr};

use gmp_stack::page_size;

use crate::support::{Task, dive, finish, in_context, is_fast, isolated, pause, scaled, this};

/// Resident memory and page tables, in bytes.
fn memory() -> usize {
    // The first is exact, where the resident size in `status` may lag.
    let status = ["smaps_rollup", "status"]
        .map(|file| fs::read_to_string(format!("/proc/self/{file}")).unwrap())
        .concat();
    let lines = status
        .lines()
        .filter(|line| line.starts_with("Anonymous:") || line.starts_with("VmPTE:"));
    lines
        .map(|line| {
            line.split_whitespace()
                .nth(1)
                .unwrap()
                .parse::<usize>()
                .unwrap()
                << 10
        })
        .sum()
}

#[test]
fn suspended_contexts_are_small_and_their_memory_comes_back() {
    isolated(|| {
        let count = scaled(40_000, 500);
        let (before, start) = (memory(), Instant::now());
        let tasks = Task::many(count, |_| pause());
        tasks.iter().for_each(|task| task.step());
        let (taken, made) = (memory() - before, start.elapsed());
        tasks.chunks(256).for_each(finish);
        let kept = memory().saturating_sub(before);
        eprintln!(
            "{} bytes each, of which {} are kept; {:?} to make, {:?} to retire",
            taken / count,
            kept / count,
            made / count as u32,
            (start.elapsed() - made) / count as u32
        );
        assert!(kept < taken / 4);
        // Two pages, page tables, and a few allocations.
        assert!(!is_fast() || taken / count < 2 * page_size() + 3500);
    });
}

#[test]
fn trimming_gives_back_the_pages_of_a_deep_call() {
    const DEPTH: usize = 800 << 10;
    static DEEPEST: AtomicUsize = AtomicUsize::new(0);
    let resident = || {
        let mut pages = vec![0u8; DEPTH / page_size()];
        let start =
            ptr::without_provenance_mut(DEEPEST.load(Relaxed).next_multiple_of(page_size()));
        // SAFETY: there is one byte for each page.
        let status = unsafe { libc::mincore(start, DEPTH, pages.as_mut_ptr()) };
        assert_eq!(status, 0);
        100 * pages.iter().filter(|&&page| page & 1 != 0).count() / pages.len()
    };
    fn mark() {
        let local = 0u8;
        DEEPEST.store(ptr::from_ref(std::hint::black_box(&local)).addr(), Relaxed);
    }
    let task = Task::new(|| dive(DEPTH, &mut mark));
    task.step();
    assert!(resident() > 95);
    // SAFETY: it is finished last.
    let is_untrimmed = || unsafe { task.0.is_untrimmed() };
    assert!(is_untrimmed());
    task.claim().trim();
    assert!(!is_untrimmed());
    assert!(resident() < 5);
    finish(&[task]);

    in_context(move || {
        dive(DEPTH, &mut mark);
        assert!(resident() > 95);
        // SAFETY: we run in it.
        unsafe { gmp_context::trim_running(this()) };
        assert!(resident() < 5);
    });
}

/// From glibc 2.41 each thread that calls `getrandom` holds some state, which is not malloc's.
#[test]
fn retired_contexts_leave_nothing_behind() {
    isolated(|| {
        let rounds = |count| {
            for _ in 0..count {
                // SAFETY: the buffer holds one byte.
                let draw = || unsafe { libc::getrandom([0u8].as_mut_ptr().cast(), 1, 0) };
                finish(&Task::many(50, move |_| assert_eq!(draw(), 1)));
            }
            memory()
        };
        let (warm, later) = (rounds(10), rounds(100));
        // Even 100 bytes each would come to twice this.
        assert!(later < warm + 250_000, "from {warm} to {later} bytes");
    });
}
