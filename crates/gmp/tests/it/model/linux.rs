//! The rules that only the kernel can witness.

use crate::support::linux::{assert_computing, confine_to_one_cpu, threads_named};
use crate::support::{eventually, isolated, isolated_with, limited, millis, runtime};
use std::thread;

#[test]
fn start_up_leaves_every_p_idle_beside_sysmon_and_then_runs_main() {
    isolated(|| {
        let runtime = runtime(3);
        eventually(|| threads_named("gmp-sysmon").len() == 1 && runtime.stats().idle_procs == 3);
        assert_eq!(runtime.stats().spawned, 0);
        let (main, stats) = runtime.run(|| (gmp::current(), gmp::stats()));
        assert_eq!((main.name(), stats.goroutines), (Some("main"), 1));
        assert!(stats.idle_procs < 3);
    });
}

#[test]
fn with_gomaxprocs_empty_the_number_of_ps_follows_the_affinity() {
    isolated_with(
        |command| _ = command.env("GOMAXPROCS", ""),
        || {
            let procs = || gmp::Runtime::builder().build().unwrap().stats().procs;
            assert_eq!(procs(), thread::available_parallelism().unwrap().get());
            confine_to_one_cpu();
            assert_eq!(procs(), 1);
        },
    );
}

#[test]
fn as_many_goroutines_compute_at_once_as_there_are_ps() {
    limited(|| {
        for procs in [1, 3] {
            assert_computing(procs, &runtime(procs), || ());
        }
    });
}

#[test]
fn goroutines_that_return_from_undeclared_calls_soon_stop_computing_without_a_p() {
    limited(|| assert_computing(1, &runtime(1), || thread::sleep(millis(30))));
}

#[test]
fn fewer_goroutines_compute_once_the_number_of_ps_has_shrunk() {
    limited(|| {
        let all = std::sync::Barrier::new(8);
        let shrink = || {
            if all.wait().is_leader() {
                gmp::set_max_procs(2).unwrap();
            }
        };
        assert_computing(2, &runtime(8), shrink);
    });
}
