//! What the kernel tells of this process.

use super::{Flag, OnDrop, eventually, millis};
use gmp_sysmon::os::OsThread;
use std::sync::Mutex;
use std::{fs, mem, thread};

/// The threads whose names start with `prefix`.
pub(crate) fn threads_named(prefix: &str) -> Vec<OsThread> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let ids = tasks.map(|task| task.unwrap().file_name().to_str().unwrap().parse().unwrap());
    let is_named =
        |&thread: &OsThread| status(thread, "Name").is_some_and(|name| name.starts_with(prefix));
    ids.map(OsThread).filter(is_named).collect()
}

/// One field of a thread's status, unless the thread is gone.
pub(crate) fn status(thread: OsThread, field: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/self/task/{}/status", thread.0)).ok()?;
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    Some(value.unwrap().trim().to_owned())
}

/// A size from the process's status, such as `VmRSS`, in bytes.
pub(crate) fn memory(field: &str) -> usize {
    let size = status(OsThread::current(), field).unwrap();
    size.trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

/// How many of `threads` use any CPU time while `f` runs.
pub(crate) fn woken_during(threads: &[OsThread], f: impl FnOnce()) -> usize {
    let before: Vec<_> = threads.iter().map(|thread| thread.cpu_time()).collect();
    f();
    let changed = threads
        .iter()
        .zip(before)
        .filter(|(thread, time)| thread.cpu_time() != *time);
    changed.count()
}

/// Starts eight goroutines that call `first` and then compute, and checks that `count` of them
/// come to compute at once.
///
/// A thread that waits for a CPU counts, so the machine's load hides nothing. One that is on its way
/// to a pause counts too, so the number only has to hold for a few looks in a row.
pub(crate) fn assert_computing(count: usize, runtime: &gmp::Runtime, first: impl Fn() + Sync) {
    let (stop, threads) = (Flag::default(), Mutex::new(Vec::new()));
    let hog = || {
        first();
        threads.lock().unwrap().push(OsThread::current());
        stop.spin();
    };
    thread::scope(|scope| {
        let own = stop.clone();
        let _stop = OnDrop::new(move || own.set());
        scope.spawn(|| runtime.run(|| gmp::scope(|scope| (0..8).for_each(|_| _ = scope.go(hog)))));
        eventually(|| threads.lock().unwrap().len() == 8);
        let threads = threads.lock().unwrap();
        let holds = |_| {
            thread::sleep(millis(3));
            let states = threads
                .iter()
                .map(|&thread| status(thread, "State").unwrap());
            states.filter(|state| state.starts_with('R')).count() == count
        };
        eventually(|| (0..6).all(holds));
    });
}

/// Runs `f` while the address space can grow by only 1 MiB, which is less than a thread's stack.
pub(crate) fn with_no_room<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: all zeros is a valid `rlimit`, and each call gets a valid pointer.
    unsafe {
        let mut before: libc::rlimit = mem::zeroed();
        assert_eq!(libc::getrlimit(libc::RLIMIT_AS, &raw mut before), 0);
        let rlim_cur = (memory("VmSize") + (1 << 20)) as _;
        assert_eq!(
            libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur, ..before }),
            0
        );
        let result = f();
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &raw const before), 0);
        result
    }
}

/// Confines the calling thread to the CPU that it is on.
pub(crate) fn confine_to_one_cpu() {
    // SAFETY: all zeros is the empty set, and the size is the set's own.
    unsafe {
        let mut cpus: libc::cpu_set_t = mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cpus);
        let failure =
            libc::pthread_setaffinity_np(libc::pthread_self(), size_of_val(&cpus), &raw const cpus);
        assert_eq!(failure, 0);
    }
}
