//! A work-stealing thread pool that counts primes by splitting ranges until they are small.

use gmp_queue::{Global, Owner, Thief};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

type Job = Box<Range<u32>>;

struct Pool {
    global: Global<Job>,
    thieves: Vec<Thief<Job>>,
    unchecked: AtomicU32,
}

impl Pool {
    fn find(&self, local: &Owner<Job>) -> Option<Job> {
        local
            .pop()
            .or_else(|| self.global.pop_share(self.thieves.len(), local))
            .or_else(|| {
                self.thieves
                    .iter()
                    .find_map(|thief| thief.steal_into(local))
            })
    }

    fn work(&self, local: &Owner<Job>) -> usize {
        let mut primes = 0;
        while self.unchecked.load(Ordering::Relaxed) > 0 {
            match self.find(local) {
                Some(range) if range.len() > 500 => {
                    let middle = range.start.midpoint(range.end);
                    local.push(Box::new(range.start..middle), &self.global);
                    local.push(Box::new(middle..range.end), &self.global);
                }
                Some(range) => {
                    self.unchecked
                        .fetch_sub(range.end - range.start, Ordering::Relaxed);
                    primes += range
                        .filter(|n| (2..=n.isqrt()).all(|d| n % d != 0))
                        .count();
                }
                None => thread::yield_now(),
            }
        }
        primes
    }
}

fn main() {
    let numbers = 2..1_000_000;
    let locals: Vec<Owner<Job>> = (0..4).map(|_| Owner::new()).collect();
    let pool = &Pool {
        global: Global::new(),
        thieves: locals.iter().map(Owner::thief).collect(),
        unchecked: AtomicU32::new(numbers.end - numbers.start),
    };
    pool.global.push(Box::new(numbers));
    let primes: usize = thread::scope(|scope| {
        let start = |local: Owner<Job>| scope.spawn(move || pool.work(&local));
        let workers: Vec<_> = locals.into_iter().map(start).collect();
        workers
            .into_iter()
            .map(|worker| worker.join().unwrap())
            .sum()
    });
    println!("{primes} primes below a million");
    assert_eq!(primes, 78_498);
}
