//! Idleness and quotas, as the kernel sees them.

use crate::support::linux::{threads_named, woken_during};
use crate::support::{eventually, is_fast, isolated, isolated_with, millis, runtime};
use gmp_sysmon::os::OsThread;
use std::os::unix::process::CommandExt;
use std::sync::Barrier;
use std::time::Duration;
use std::{fs, io, ptr, thread};

#[test]
fn an_idle_runtime_never_wakes_even_with_a_timer_an_hour_away() {
    isolated(|| {
        let (idle, timed) = (runtime(4), runtime(4));
        for runtime in [&idle, &timed] {
            runtime.run(|| {
                gmp::scope(|scope| (0..8).for_each(|_| _ = scope.go(|| gmp::sleep(millis(1)))))
            });
        }
        timed.go(|| gmp::sleep(Duration::from_secs(3600)));
        thread::sleep(millis(50));
        let threads = threads_named("gmp-");
        assert!(threads.len() >= 4, "{threads:?}");
        eventually(|| woken_during(&threads, || thread::sleep(millis(1_100))) == 0);
    });
}

#[test]
fn one_goroutine_that_wakes_every_millisecond_leaves_the_other_ms_asleep() {
    isolated(|| {
        let (runtime, barrier) = (runtime(64), Barrier::new(64));
        let meet = || (barrier.wait(), OsThread::current()).1;
        let met = runtime.run(|| {
            gmp::scope(|scope| {
                [(); 64]
                    .map(|()| scope.go(meet))
                    .map(|met| met.join().unwrap())
            })
        });
        eventually(|| runtime.stats().idle_procs == 64);
        let mut workers = threads_named("gmp-worker");
        workers.retain(|thread| is_fast() || !met.contains(thread));
        assert!(workers.len() >= 64);
        eventually(|| woken_during(&workers, || thread::sleep(millis(20))) == 0);
        let woken = woken_during(&workers, || {
            runtime.run(|| (0..200).for_each(|_| gmp::sleep(millis(1))))
        });
        assert!(woken <= 8, "{woken} threads woke");
    });
}

/// Gives a child process a user and a mount namespace, with an empty file system over its cgroups.
fn hide_cgroups() -> io::Result<()> {
    let check = |result| {
        (result == 0)
            .then_some(())
            .ok_or_else(io::Error::last_os_error)
    };
    // SAFETY: these take no pointer.
    let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
    // SAFETY: as above.
    check(unsafe { libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS) })?;
    fs::write("/proc/self/setgroups", "deny")?;
    for (map, id) in [("/proc/self/uid_map", user), ("/proc/self/gid_map", group)] {
        let mut line = io::Cursor::new([b' '; 32]);
        io::Write::write_fmt(&mut line, format_args!("0 {id} 1"))?;
        fs::write(map, line.get_ref())?;
    }
    let (kind, place) = (c"tmpfs".as_ptr(), c"/sys/fs/cgroup".as_ptr());
    // SAFETY: the strings end in a zero. A new user namespace passes no mount to its parent.
    check(unsafe { libc::mount(kind, place, kind, 0, ptr::null()) })
}

/// Makes up a quota, in microseconds per 100 ms, for both versions of cgroups.
fn set_quota(quota: usize) {
    for line in fs::read_to_string("/proc/self/cgroup").unwrap().lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let directory = format!("/sys/fs/cgroup/{controllers}{group}");
        fs::create_dir_all(&directory).unwrap();
        for (file, text) in [
            ("cgroup.controllers", "cpu".into()),
            ("cpu.max", format!("{quota} 100000")),
            ("cpu.cfs_quota_us", quota.to_string()),
            ("cpu.cfs_period_us", "100000".into()),
        ] {
            fs::write(format!("{directory}/{file}"), text).unwrap();
        }
    }
}

/// It needs two CPUs, and a kernel that lets this user make a user namespace.
#[test]
fn the_number_of_ps_follows_the_cgroup_quota() {
    isolated_with(
        // SAFETY: `hide_cgroups` makes only system calls, and does not allocate.
        |command| _ = unsafe { command.env_remove("GOMAXPROCS").pre_exec(hide_cgroups) },
        || {
            for (quota, procs) in [(200_000, 2), (150_000, 1), (20_000, 1)] {
                set_quota(quota);
                let runtime = gmp::Runtime::builder().build().unwrap();
                assert_eq!(runtime.stats().procs, procs, "with a quota of {quota}");
            }
        },
    );
}
