//! Deadlock and stall reports: that they come when they should, and never otherwise.
#![cfg(target_os = "linux")]

use crate::support::{Ended, HANG, child, eventually, listening, runtime, scaled};
use gmp::chan::bounded;
use std::io::Read;
use std::process::{self, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

const REPORT: &str = "gmp: deadlock";
const STALL: &str = "gmp: stall";
/// Several times as long as the inspector takes to look.
const LULL: Duration = Duration::from_millis(150);

/// Runs `main` as the only thread of a process. The harness's own would keep any deadlock unproven.
fn program(main: impl FnOnce()) -> Ended {
    let forked = || {
        // SAFETY: the one other thread only waits for this test, so the copy finds no lock held.
        unsafe {
            let (pid, mut status) = (libc::fork(), 0);
            if pid == 0 {
                libc::alarm(HANG.as_secs() as u32 / 2);
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(main));
                process::exit(if outcome.is_ok() { 0 } else { 101 });
            }
            assert_eq!(libc::waitpid(pid, &raw mut status, 0), pid);
            assert!(libc::WIFEXITED(status), "it hung or crashed: {status}");
            process::exit(libc::WEXITSTATUS(status));
        }
    };
    child(|_| (), forked)
}

#[track_caller]
fn deadlocks(main: impl FnOnce()) -> Ended {
    let ended = program(main);
    assert_eq!(ended.status.code(), Some(2), "{ended:#?}");
    assert_eq!(ended.stderr.matches(REPORT).count(), 1, "{ended:#?}");
    ended
}

/// `main` must be left alone. A real deadlock follows, to show that the detector was at work.
#[track_caller]
fn is_left_alone(main: impl FnOnce()) {
    let ended = deadlocks(|| {
        main();
        println!("it got through");
        gmp::run(gmp::park);
    });
    assert!(ended.stdout.contains("it got through"), "{ended:#?}");
}

/// Waits, in the main goroutine, for a wake-up that `arrange` sees to.
fn wait_for(arrange: impl FnOnce(Box<dyn FnOnce() + Send>) + Send) {
    gmp::run(|| {
        let (tx, rx) = bounded(1);
        arrange(Box::new(move || tx.send(()).unwrap()));
        rx.recv().unwrap();
    });
}

#[test]
fn a_deadlock_is_reported_with_reasons_and_places() {
    #[inline(never)]
    fn send_to_nobody() {
        let (tx, _rx) = bounded(0);
        tx.send(()).unwrap();
    }
    let ended = deadlocks(|| {
        let sender = gmp::Builder::new().name("sender").go(send_to_nobody);
        gmp::run(|| sender.unwrap().join().unwrap());
    });
    for part in [
        "\"sender\" [chan send, ",
        "\"main\" [join, ",
        "send_to_nobody",
        file!(),
        "\nthread ",
    ] {
        assert!(ended.stderr.contains(part), "{part}: {}", ended.stderr);
    }
}

#[test]
fn a_deadlock_across_runtimes_and_threads_is_reported() {
    let ended = deadlocks(|| {
        let (first, second) = (runtime(1), runtime(2));
        let locked = first.go(|| {
            let _thread = gmp::lock_os_thread();
            gmp::park();
        });
        let named = thread::Builder::new().name("bystander".into());
        named.spawn(gmp::park).unwrap();
        second.run(|| locked.join().unwrap());
    });
    assert_eq!(ended.stderr.matches("\nprocs=").count(), 2);
    assert!(ended.stderr.contains("\"bystander\" [park]"), "{ended:#?}");
}

#[test]
fn a_deadlock_that_holds_the_locks_of_stdout_and_stderr_is_reported() {
    deadlocks(|| {
        gmp::run(|| {
            let _locks = (std::io::stdout().lock(), std::io::stderr().lock());
            gmp::park();
        });
    });
}

#[test]
fn a_deadlock_is_reported_once_the_last_timer_is_stopped() {
    let ended = deadlocks(|| {
        let alarm = gmp::time::after_func(100 * HANG, || ());
        let parked = gmp::go(gmp::park);
        thread::sleep(LULL);
        alarm.stop();
        parked.join().unwrap();
    });
    assert!(ended.stderr.contains("[park, "), "{ended:#?}");
}

#[test]
fn a_deadlock_is_reported_when_the_last_other_thread_exits() {
    // SAFETY: the call takes two numbers. The process is short-lived, and the descriptor harmless.
    let exits_can_be_watched =
        unsafe { libc::syscall(libc::SYS_pidfd_open, process::id(), libc::PIDFD_THREAD) } >= 0;
    let ended = deadlocks(|| {
        thread::spawn(move || {
            if !exits_can_be_watched {
                // Before Linux 6.9, only the exit of a thread that has waited in gmp is noticed.
                gmp::go(|| gmp::sleep(LULL)).join().unwrap();
            }
            thread::sleep(LULL);
            println!("the thread is done");
        });
        gmp::run(gmp::park);
    });
    assert!(ended.stdout.contains("the thread is done"), "{ended:#?}");
}

#[test]
fn the_trace_is_written_before_a_deadlock_ends_the_process() {
    let ended = deadlocks(|| {
        // SAFETY: there is no other thread.
        unsafe { std::env::set_var("GMP_TRACE", "/dev/stdout") };
        gmp::run(gmp::park);
    });
    assert!(ended.stdout.contains(r#""until":"park""#), "{ended:#?}");
}

#[test]
fn timers_are_no_deadlock() {
    is_left_alone(|| {
        gmp::run(|| gmp::sleep(LULL));
        gmp::run(|| gmp::park_timeout(LULL));
        gmp::run(|| gmp::time::after(LULL).recv().unwrap());
        wait_for(|wake| _ = gmp::time::after_func(LULL, wake));
        let other = runtime(1);
        wait_for(|wake| _ = other.go(|| (gmp::sleep(LULL), wake())));
    });
}

#[test]
fn waiting_for_a_descriptor_is_no_deadlock() {
    let read_from_a_slow_child = || {
        let mut command = Command::new("sleep");
        let mut slow = command.arg("0.15").stdout(Stdio::piped()).spawn().unwrap();
        let mut output = gmp::io::Polled::new(slow.stdout.take().unwrap()).unwrap();
        assert_eq!(output.read(&mut [0]).unwrap(), 0);
        slow.wait().unwrap();
    };
    is_left_alone(|| {
        gmp::run(read_from_a_slow_child);
        read_from_a_slow_child();
    });
}

#[test]
fn blocking_calls_are_no_deadlock() {
    is_left_alone(|| {
        gmp::run(|| thread::sleep(LULL));
        gmp::run(|| gmp::blocking(|| thread::sleep(LULL)));
    });
}

#[test]
fn a_thread_that_a_dropped_runtime_left_in_a_call_is_no_deadlock() {
    is_left_alone(|| {
        gmp::run(|| {
            let (doomed, (started, start), main) = (runtime(1), mpsc::channel(), gmp::current());
            doomed.go(move || (started.send(()), thread::sleep(LULL), main.ready()));
            start.recv().unwrap();
            drop(doomed);
            gmp::park();
        });
    });
}

#[test]
fn threads_that_may_still_act_are_no_deadlock() {
    is_left_alone(|| {
        // These inherit the name of the M that starts them.
        wait_for(|wake| _ = thread::spawn(|| (thread::sleep(LULL), wake())));
        wait_for(|wake| _ = thread::spawn(|| (gmp::park_timeout(LULL), wake())));
        let mut polled = false;
        gmp::run(|| {
            gmp::block_on(std::future::poll_fn(|cx| {
                if std::mem::replace(&mut polled, true) {
                    return std::task::Poll::Ready(());
                }
                let waker = cx.waker().clone();
                thread::spawn(|| (thread::sleep(LULL), waker.wake()));
                std::task::Poll::Pending
            }));
        });
    });
}

/// The scheduler is quiet throughout, and both threads nearly always look as if they wait.
#[test]
fn a_thread_that_has_been_woken_and_has_not_yet_run_is_no_deadlock() {
    is_left_alone(|| {
        gmp::run(|| ());
        let ((ping, pings), (pong, pongs)) = (bounded(0), bounded(0));
        let partner = thread::spawn(move || pings.iter().for_each(|()| pong.send(()).unwrap()));
        let start = std::time::Instant::now();
        while start.elapsed() < 10 * LULL {
            ping.send(()).unwrap();
            pongs.recv().unwrap();
        }
        drop(ping);
        partner.join().unwrap();
    });
}

#[test]
fn the_inspector_sleeps_while_a_deadlock_stays_unproven() {
    fn inspectors_sleeps() -> String {
        let status = |entry: std::io::Result<fs::DirEntry>| {
            fs::read_to_string(entry.ok()?.path().join("status")).ok()
        };
        let mut statuses = fs::read_dir("/proc/self/task").unwrap().filter_map(status);
        let status = statuses
            .find(|status| status.contains("gmp-inspect"))
            .unwrap();
        status
            .lines()
            .find(|line| line.starts_with("voluntary"))
            .unwrap()
            .into()
    }
    is_left_alone(|| {
        wait_for(|wake| {
            thread::spawn(|| {
                eventually(|| {
                    thread::sleep(LULL);
                    let before = inspectors_sleeps();
                    thread::sleep(7 * LULL);
                    inspectors_sleeps() == before
                });
                wake();
            });
        });
    });
}

#[test]
fn each_stall_is_reported_once_and_the_program_goes_on() {
    let ended = child(
        |command| _ = command.env("GMP_STALL", " 50ms "),
        || {
            listening(|hear| {
                let (runtime, (tx, rx)) = (runtime(2), mpsc::channel());
                let parked = runtime.go(move || (gmp::park(), rx.recv()));
                hear("[park, ");
                thread::sleep(2 * LULL);
                parked.goroutine().ready();
                hear("[blocked in a call]");
                tx.send(()).unwrap();
                parked.join().unwrap().1.unwrap();
                // With no goroutine left, there is nothing to report.
                thread::sleep(LULL);
            });
        },
    );
    assert!(ended.status.success(), "{ended:#?}");
    assert_eq!(ended.stderr.matches(STALL).count(), 2, "{}", ended.stderr);
}

#[test]
fn a_goroutine_that_computes_is_no_stall() {
    let ended = child(
        |command| _ = command.env("GMP_STALL", "0.02"),
        || {
            gmp::run(|| {
                (0..scaled(100, 10)).for_each(|_| _ = gmp::go(gmp::park));
                let start = std::time::Instant::now();
                while start.elapsed() < 2 * LULL {}
                process::exit(0);
            });
        },
    );
    assert!(
        ended.status.success() && !ended.stderr.contains(STALL),
        "{ended:#?}"
    );
}
