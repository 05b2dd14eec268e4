//! Threads and signals, as the kernel sees them.

use super::overlap;
use crate::support::linux::{assert_computing, threads_named, with_no_room};
use crate::support::{
    Count, Flag, eventually, is_fast, isolated, limited_on, millis, runtime, scaled,
};
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{ptr, thread};

#[test]
fn the_threads_of_a_burst_of_blocking_calls_exit_within_ten_seconds() {
    isolated(|| {
        let (runtime, count) = (runtime(2), scaled(2_000, 200));
        assert!(overlap(&runtime, count).threads >= count);
        // A trickle of work must not keep them all in use.
        let start = Instant::now();
        while runtime.stats().threads > 4 {
            assert!(
                start.elapsed() < Duration::from_secs(10),
                "{}",
                runtime.stats()
            );
            runtime.run(|| gmp::sleep(millis(20)));
        }
        // The portable backend's pool of contexts has threads of its own.
        eventually(|| !is_fast() || threads_named("gmp-worker").len() <= 4);
        assert!(overlap(&runtime, 16).threads >= 16);
    });
}

#[test]
fn a_paused_lock_holder_resumes_before_everybody_who_wants_the_lock_has_a_thread() {
    isolated(|| {
        let (runtime, count) = (runtime(1), scaled(6_000, 2_000));
        let (sum, taken, wanted) = (std::sync::Mutex::new(0), Flag::default(), Flag::default());
        let add = || {
            while !taken.is_set() {
                gmp::yield_now();
            }
            wanted.set();
            *sum.lock().unwrap() += 1;
        };
        runtime.run(|| {
            gmp::scope(|scope| {
                (0..count).for_each(|_| _ = scope.go(add));
                let _held = sum.lock().unwrap();
                taken.set();
                wanted.spin();
            });
        });
        assert_eq!(sum.into_inner().unwrap(), count);
        let stats = runtime.stats();
        assert!(stats.threads_started < count as u64 / 2, "{stats}");
    });
}

#[test]
fn when_the_system_refuses_a_thread_work_waits_until_it_relents() {
    isolated(|| {
        let (runtime, release, started) = (runtime(1), Flag::default(), Count::default());
        let start = |_| {
            let (release, started) = (release.clone(), started.clone());
            runtime.go(move || {
                started.bump();
                gmp::park();
                started.bump();
                release.block();
            })
        };
        let calls: Vec<_> = (0..32).map(start).collect();
        eventually(|| started.get() == 32);
        with_no_room(|| {
            calls.iter().for_each(|call| call.goroutine().ready());
            eventually(|| started.get() > 32);
            thread::sleep(millis(100));
            assert!(started.get() < 64, "{}", runtime.stats());
        });
        eventually(|| started.get() == 64);
        release.set();
        calls.into_iter().for_each(|call| call.join().unwrap());
    });
}

#[test]
fn preemption_interrupts_no_system_call() {
    limited_on(2, || {
        let stop = &Flag::default();
        let call_between_bursts = move |seed| {
            // With a timeout, the kernel does not restart an interrupted read.
            let (mut socket, _peer) = UnixStream::pair().unwrap();
            socket.set_read_timeout(Some(millis(1))).unwrap();
            let mut random = fastrand::Rng::with_seed(seed);
            while !stop.is_set() {
                let until = Instant::now() + Duration::from_micros(random.u64(..15_000));
                while Instant::now() < until {}
                let nap = libc::timespec {
                    tv_sec: 0,
                    tv_nsec: 300_000,
                };
                // SAFETY: `nap` is valid, and the null pointers are allowed.
                let results = unsafe {
                    (
                        libc::nanosleep(&raw const nap, ptr::null_mut()),
                        libc::poll(ptr::null_mut(), 0, 1),
                    )
                };
                assert_eq!(results, (0, 0), "{}", io::Error::last_os_error());
                assert_eq!(
                    socket.read(&mut [0]).unwrap_err().kind(),
                    io::ErrorKind::WouldBlock
                );
            }
        };
        gmp::scope(|scope| {
            (0..8).for_each(|seed| _ = scope.go(move || call_between_bursts(seed)));
            scope.go(|| stop.spin());
            eventually(|| gmp::stats().preemptions >= 100 && gmp::stats().handoffs >= 100);
            stop.set();
        });
    });
}

static CAUGHT: AtomicUsize = AtomicUsize::new(0);

fn catch(signal: libc::c_int) {
    extern "C" fn count(_: libc::c_int) {
        CAUGHT.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: the handler only touches an atomic.
    let previous = unsafe { libc::signal(signal, count as *const () as _) };
    assert_ne!(previous, libc::SIG_ERR);
}

/// Runs `f` in a goroutine that has been preempted, while another computes.
fn amid_preemption(runtime: &gmp::Runtime, f: impl FnOnce() + Send) {
    let (started, stop) = (Flag::default(), Flag::default());
    runtime.run(|| {
        gmp::scope(|scope| {
            scope.go(|| {
                started.set();
                stop.spin();
            });
            started.spin();
            f();
            stop.set();
        });
    });
}

fn raise(signal: libc::c_int) {
    // SAFETY: it takes no pointer.
    assert_eq!(unsafe { libc::raise(signal) }, 0);
}

#[test]
fn the_programs_own_handlers_get_its_signals_and_none_of_ours() {
    isolated(|| {
        let signals = [libc::SIGURG, libc::SIGUSR1, libc::SIGALRM, libc::SIGPROF];
        signals.into_iter().for_each(catch);
        amid_preemption(&runtime(1), || {
            while gmp::stats().preemptions < 5 {}
            assert_eq!(CAUGHT.load(Ordering::Relaxed), 0);
            signals.into_iter().for_each(raise);
            assert_eq!(CAUGHT.load(Ordering::Relaxed), signals.len());
        });
    });
}

#[test]
fn a_program_that_takes_sigurg_over_later_gets_it_and_does_not_stall() {
    isolated(|| {
        let runtime = runtime(1);
        catch(libc::SIGURG);
        amid_preemption(&runtime, || {
            raise(libc::SIGURG);
            assert_eq!(CAUGHT.load(Ordering::Relaxed), 1);
        });
    });
}

#[test]
fn goroutines_are_paused_though_the_program_has_blocked_every_signal() {
    isolated(|| {
        // SAFETY: the set is filled before it is used.
        unsafe {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&raw mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const all, ptr::null_mut());
        }
        assert_computing(1, &runtime(1), || ());
    });
}
