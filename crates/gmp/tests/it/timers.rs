//! Sleeping, and channels that deliver the time.

use crate::support::{limited, run_on, runtime};
use crate::waiting::{complaint, on_one_and_two_procs, start, until_it_waits};
use gmp::chan::{self, RecvTimeoutError, TryRecvError};
use gmp::time::{self, Ticker, Timer};
use std::time::{Duration, Instant};

const BRIEF: Duration = Duration::from_micros(100);
const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn short_waits_are_never_early_and_can_take_well_under_a_millisecond() {
    on_one_and_two_procs(|| {
        let waits: [fn(); 4] = [
            || gmp::sleep(BRIEF),
            || _ = time::after(BRIEF).recv(),
            || gmp::select!(recv(time::at(Instant::now() + BRIEF)) -> _ => {}),
            || gmp::select!(default(BRIEF) => {}),
        ];
        for wait in waits {
            // Load makes any one wait late, but only a coarse timer makes them all late.
            let mut precise = 0;
            while precise < 20 {
                let start = Instant::now();
                wait();
                let took = start.elapsed();
                assert!(took >= BRIEF, "{took:?}");
                precise += u32::from(took < 6 * BRIEF);
            }
        }
    });
}

#[test]
fn a_wait_of_zero_returns_and_one_of_the_longest_duration_does_not_overflow() {
    limited(|| {
        let runtime = runtime(1);
        runtime.run(|| gmp::sleep(Duration::ZERO));
        assert!(time::after(Duration::ZERO).try_recv().is_ok());
        let (sender, receiver) = chan::bounded(0);
        let sleeper = until_it_waits(&runtime, || gmp::sleep(Duration::MAX));
        let selecting = until_it_waits(&runtime, move || {
            gmp::select! {
                recv(time::after(Duration::MAX)) -> _ => None,
                recv(time::tick(Duration::MAX)) -> _ => None,
                recv(receiver) -> got => got.ok(),
                default(Duration::MAX) => None,
            }
        });
        sender.send_timeout(7, Duration::MAX).unwrap();
        assert_eq!(selecting.join().unwrap(), Some(7));
        assert!(!sleeper.is_finished());
    });
}

#[test]
fn one_of_several_receivers_gets_the_one_tick() {
    on_one_and_two_procs(|| {
        let due = Instant::now() + 10 * BRIEF;
        let receivers: Vec<_> = (vec![time::at(due); 4].into_iter().enumerate())
            .map(|(id, timer)| start(id, move || timer.recv_deadline(due + 50 * BRIEF)))
            .collect();
        let mut got: Vec<_> = receivers.into_iter().map(|join| join()).collect();
        got.retain(|got| *got != Err(RecvTimeoutError::Timeout));
        assert_eq!(got, [Ok(due)]);
    });
}

#[test]
fn no_stale_tick_follows_a_reset_or_a_stop() {
    on_one_and_two_procs(|| {
        let (timer, ticker) = (Timer::new(HOUR), Ticker::new(HOUR));
        for round in 0..200 {
            timer.reset(BRIEF);
            ticker.reset(BRIEF);
            gmp::sleep(BRIEF * (round % 20) / 10);
            if round % 2 == 0 {
                assert!(timer.stop() && !timer.stop());
                ticker.stop();
            } else {
                assert!(timer.reset(HOUR));
                ticker.reset(HOUR);
            }
            assert_eq!(
                timer.receiver().recv_timeout(BRIEF),
                Err(RecvTimeoutError::Timeout)
            );
            assert_eq!(ticker.receiver().try_recv(), Err(TryRecvError::Empty));
        }
    });
}

#[test]
fn a_reset_or_a_stop_withdraws_a_tick_that_a_select_has_put_back() {
    let withdrawals: [fn(&Timer) -> bool; 2] = [Timer::stop, |timer| timer.reset(HOUR)];
    for withdraw in withdrawals {
        let (timer, mut set) = (Timer::new(Duration::ZERO), chan::Select::new());
        set.recv(timer.receiver());
        assert!(complaint(|| drop(set.select())).contains("without completing"));
        let was_pending = withdraw(&timer);
        assert_eq!(timer.receiver().try_recv(), Err(TryRecvError::Empty));
        assert!(was_pending);
    }
}

#[test]
fn a_reset_reaches_a_receiver_that_already_waits() {
    limited(|| {
        let (runtime, timer) = (runtime(1), Timer::new(HOUR));
        let waits: [fn(chan::Receiver<Instant>) -> Instant; 3] = [
            |ticks| ticks.recv().unwrap(),
            |ticks| gmp::select!(recv(ticks) -> tick => tick.unwrap()),
            |ticks| gmp::block_on(ticks.recv_async()).unwrap(),
        ];
        for wait in waits {
            let ticks = timer.receiver().clone();
            let waiter = until_it_waits(&runtime, move || (wait(ticks), Instant::now()));
            let before = Instant::now();
            timer.reset(10 * BRIEF);
            let (tick, received) = waiter.join().unwrap();
            assert!(before + 10 * BRIEF <= tick && tick <= received);
            assert!(!timer.reset(HOUR));
        }
    });
}

#[test]
fn a_ticker_keeps_its_phase_and_drops_the_ticks_that_were_missed() {
    on_one_and_two_procs(|| {
        let period = 10 * BRIEF;
        let ticks = time::tick(period);
        let first = ticks.recv().unwrap();
        gmp::sleep(5 * period);
        let before = Instant::now();
        let (late, next) = (ticks.recv().unwrap(), ticks.recv().unwrap());
        assert!(late < before && before < next);
        assert_eq!((next - first).as_nanos() % period.as_nanos(), 0);
    });
    assert!(complaint(|| Ticker::new(Duration::ZERO)).contains("period must not be zero"));
    assert!(complaint(|| Ticker::new(HOUR).reset(Duration::ZERO)).contains("must not be zero"));
}

#[test]
fn a_timer_fires_while_its_proc_is_stuck_in_a_call() {
    const LONG_CALL: Duration = Duration::from_secs(1);
    /// Says whether the timer was still to fire when the call began.
    fn fires_during_the_call() -> bool {
        let (report, fired) = std::sync::mpsc::channel();
        let (set, is_set) = chan::bounded(1);
        gmp::go(move || {
            set.send(()).unwrap();
            report.send(time::after(100 * BRIEF).recv().unwrap())
        });
        is_set.recv().unwrap();
        let began = Instant::now();
        // This blocks the thread without telling the scheduler.
        let due = fired.recv_timeout(LONG_CALL);
        began < due.expect("the call ended before the timer fired")
    }
    on_one_and_two_procs(|| while !fires_during_the_call() {});
}

#[test]
#[cfg(target_os = "linux")]
fn memory_stays_flat_over_a_million_cancelled_timeouts() {
    use crate::memory::memory;
    use crate::support::{isolated, scaled};

    /// One side of each transfer waits, and so sets and cancels one of the runtime's timers.
    fn churn(rounds: usize) {
        let (parent, _cancel) = gmp::context::Context::background().with_cancel();
        let (sender, receiver) = chan::bounded(0);
        gmp::go(move || while sender.send_timeout((), HOUR).is_ok() {});
        for _ in 0..rounds {
            let (child, _cancel) = parent.with_timeout(HOUR);
            let timer = Timer::new(HOUR);
            gmp::select! {
                recv(receiver) -> got => got.unwrap(),
                recv(child.done()) -> _ => unreachable!(),
                recv(timer.receiver()) -> _ => unreachable!(),
            }
        }
    }
    isolated(|| {
        run_on(1, || {
            churn(1000);
            let before = memory();
            // A timer takes at least 24 bytes, so even the smaller count would leak twice the limit.
            churn(scaled(1_000_000, 100_000));
            let grown = memory().saturating_sub(before);
            assert!(grown < 1 << 20, "{grown} bytes");
        });
    });
}
