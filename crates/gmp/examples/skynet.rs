//! A tree of goroutines with a fan-out of ten and a million leaves, whose numbers are summed upward.

use std::time::Instant;

fn skynet(first: u64, leaves: u64) -> u64 {
    if leaves == 1 {
        return first;
    }
    let share = leaves / 10;
    let children: [_; 10] =
        std::array::from_fn(|i| gmp::go(move || skynet(first + i as u64 * share, share)));
    children
        .into_iter()
        .map(|child| child.join().unwrap())
        .sum()
}

fn main() {
    let start = Instant::now();
    let sum = gmp::run(|| skynet(0, 1_000_000));
    println!("sum {sum} in {:?}\n{}", start.elapsed(), gmp::stats());
    assert_eq!(sum, 499_999_500_000);
}
