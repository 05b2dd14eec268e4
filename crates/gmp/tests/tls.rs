//! Each goroutine owns its TLS. This binary also runs with fat LTO, where the compiler is freest to
//! keep a thread-local's address across a call.

use gmp_sysmon::os::OsThread;
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

thread_local! {
    static MINE: Cell<usize> = const { Cell::new(0) };
}

#[test]
fn goroutines_that_yield_and_migrate_keep_their_thread_locals_and_errno() {
    let runtime = gmp::Runtime::builder().procs(4).build().unwrap();
    let fast = runtime.stats().backend == gmp::Backend::Fast;
    let (count, migrations) = (if fast { 10_000 } else { 200 }, &AtomicUsize::new(0));
    let goroutine = |id: usize| {
        MINE.set(id);
        let (thread, mut os_thread) = (std::thread::current().id(), OsThread::current());
        for round in 0.. {
            errno::set_errno(errno::Errno(id as i32));
            if round % 4 == 3 {
                gmp::sleep(Duration::from_micros(10))
            } else {
                gmp::yield_now()
            }
            assert_eq!((MINE.get(), errno::errno().0), (id, id as i32));
            assert_eq!(std::thread::current().id(), thread);
            if std::mem::replace(&mut os_thread, OsThread::current()) != os_thread {
                migrations.fetch_add(1, Ordering::Relaxed);
            }
            // On the portable backend a context is its thread, and never migrates.
            if round >= 8 && (!fast || migrations.load(Ordering::Relaxed) >= count) {
                break;
            }
        }
    };
    runtime
        .run(|| gmp::scope(|scope| (1..=count).for_each(|id| _ = scope.go(move || goroutine(id)))));
    assert_eq!(migrations.load(Ordering::Relaxed) >= count, fast);
}
