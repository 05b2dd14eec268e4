//! The real barrier, on real threads.
#![cfg(not(loom))]

use gmp_bias::Bias;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

#[test]
fn the_owner_is_alone_after_its_patience_and_until_a_visit() {
    let (enabled, bias) = (gmp_bias::enable(), Bias::<2>::new());
    let is_denied = std::env::var_os("GMP_TEST_OLD_KERNEL").is_some();
    assert_eq!(enabled, cfg!(target_os = "linux") && !is_denied);
    let first_alone = || (0..u32::MAX).position(|_| bias.own(|| true, || false) || !enabled);
    // After a heavy fence, the other test's too, it takes longer.
    for _ in 0..2 {
        assert!(first_alone().unwrap() >= 64 || !enabled);
        assert_eq!(bias.visit(|| bias.visit(|| ())), Some(None));
    }
}

#[test]
fn no_count_is_lost_to_a_visitor() {
    gmp_bias::enable();
    let (bias, count, stop) = (Bias::<1>::new(), AtomicU64::new(0), AtomicBool::new(false));
    let (steps, taken) = thread::scope(|scope| {
        let owner = scope.spawn(|| {
            let step = || {
                bias.own(
                    || count.store(count.load(Relaxed) + 1, Relaxed),
                    || _ = count.fetch_add(1, Relaxed),
                )
            };
            (0u64..)
                .map(|_| step())
                .take_while(|()| !stop.load(Relaxed))
                .count() as u64
                + 1
        });
        let visit = |_| {
            (0..100).for_each(|_| std::hint::spin_loop());
            bias.visit(|| count.swap(0, Relaxed))
        };
        let taken: u64 = (0..20_000).filter_map(visit).sum();
        stop.store(true, Relaxed);
        (owner.join().unwrap(), taken)
    });
    assert_eq!(taken + count.into_inner(), steps);
}
