//! `select!` and `Select`.

use crate::support::{jam, limited, runtime, scaled, single_thread};
use crate::waiting::{complaint, on_one_and_two_procs, start, until_it_waits};
use gmp::chan::{self, Receiver, RecvError, Select, Sender, TrySendError};
use gmp::{select, select_biased};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

#[test]
fn ready_arms_win_equally_often_wherever_the_blocked_ones_stand() {
    const ROUNDS: usize = 9000;
    let [a, b, c] = [(); 3].map(|()| {
        let (sender, receiver) = chan::unbounded();
        (0..ROUNDS).for_each(|_| sender.send(()).unwrap());
        receiver
    });
    let idle = chan::never::<()>();
    for _ in 0..ROUNDS {
        select! {
            recv(idle) -> _ => unreachable!(),
            recv(idle) -> _ => unreachable!(),
            recv(a) -> _ => {}
            recv(b) -> _ => {}
            recv(c) -> _ => {}
        }
    }
    let wins = [a, b, c].map(|receiver| ROUNDS - receiver.len());
    assert_eq!(wins.iter().sum::<usize>(), ROUNDS);
    // The standard deviation is 45.
    assert!(
        wins.iter().all(|wins| wins.abs_diff(ROUNDS / 3) < 400),
        "{wins:?}"
    );
}

#[test]
fn a_biased_select_takes_the_first_ready_arm_and_computes_no_other_value() {
    let (sender, receiver) = chan::unbounded();
    let mut computed = 0;
    for _ in 0..100 {
        select_biased! {
            recv(receiver) -> got => assert_eq!(got, Ok(computed)),
            send(sender, { computed += 1; computed }) -> sent => sent.unwrap(),
        }
    }
    assert_eq!((computed, receiver.len()), (50, 0));
}

#[test]
fn selects_on_both_sides_lose_and_repeat_nothing() {
    on_one_and_two_procs(|| {
        let each = scaled(1000, 300);
        let ((send_a, recv_a), (send_b, recv_b)) = (chan::bounded(0), chan::bounded(1));
        let senders: Vec<_> = (vec![(send_a, send_b); 3].into_iter().enumerate())
            .map(|(id, (a, b))| {
                start(id, move || {
                    let mut next = id * each;
                    while next < (id + 1) * each {
                        select! {
                            send(a, next) -> sent => sent.unwrap(),
                            send(b, next) -> sent => sent.unwrap(),
                            default(Duration::from_micros(30)) => continue,
                        }
                        next += 1;
                    }
                })
            })
            .collect();
        let receivers: Vec<_> = (vec![(recv_a, recv_b); 3].into_iter().enumerate())
            .map(|(id, (a, b))| {
                start(id, move || {
                    let mut got = Vec::new();
                    loop {
                        let value = select! {
                            recv(a) -> value => value.or_else(|_| b.recv()),
                            recv(b) -> value => value,
                        };
                        let Ok(value) = value else { break got };
                        got.push(value);
                    }
                })
            })
            .collect();
        senders.into_iter().for_each(|join| join());
        let mut all: Vec<_> = receivers.into_iter().flat_map(|join| join()).collect();
        all.sort_unstable();
        assert!(all.into_iter().eq(0..3 * each));
    });
}

#[test]
fn a_select_does_not_pair_with_itself_but_does_with_its_twin() {
    fn either_way(id: u8, (sender, receiver): &(Sender<u8>, Receiver<u8>)) -> Option<u8> {
        select! {
            recv(receiver) -> got => got.ok(),
            send(sender, id) -> _ => None,
            recv(receiver) -> got => got.ok(),
        }
    }
    on_one_and_two_procs(|| {
        let ends = chan::bounded(0);
        select! {
            send(ends.0, 0) -> _ => panic!("it sent to itself"),
            recv(ends.1) -> _ => panic!("it received from itself"),
            default(Duration::from_millis(2)) => {}
        }
        for kind in 0..2 {
            let theirs = ends.clone();
            let twin = start(kind, move || [(); 200].map(|()| either_way(1, &theirs)));
            let ours = [(); 200].map(|()| either_way(0, &ends));
            for pair in ours.into_iter().zip(twin()) {
                assert!(
                    matches!(pair, (Some(1), None) | (None, Some(0))),
                    "{pair:?}"
                );
            }
        }
    });
}

#[test]
fn arms_may_leave_loops_and_functions_and_replace_their_channel() {
    fn sum_of_evens(mut numbers: Receiver<u32>, then: Receiver<u32>) -> Result<u32, RecvError> {
        let mut sum = 0;
        'all: loop {
            select! {
                recv(numbers) -> number => match number? {
                    0 => break 'all,
                    1 => numbers = then.clone(),
                    99 => return Ok(99),
                    odd if odd % 2 == 1 => continue,
                    even => sum += even,
                },
            }
        }
        Ok(sum)
    }
    let of = |values: &[u32]| {
        let (sender, receiver) = chan::unbounded();
        values.iter().for_each(|&value| sender.send(value).unwrap());
        receiver
    };
    assert_eq!(sum_of_evens(of(&[2, 3, 1, 50]), of(&[4, 0])), Ok(6));
    assert_eq!(sum_of_evens(of(&[2, 99]), of(&[])), Ok(99));
    assert_eq!(sum_of_evens(of(&[2]), of(&[])), Err(RecvError));
}

#[test]
fn a_send_arms_value_may_borrow_the_owner_of_its_sender() {
    struct Counter(Sender<u8>, u8);
    impl Counter {
        fn advance(&mut self) -> u8 {
            self.1 += 1;
            self.1
        }
    }
    let (sender, receiver) = chan::bounded(1);
    let mut counter = Counter(sender, 0);
    select!(send(counter.0, counter.advance()) -> sent => sent.unwrap());
    assert_eq!(receiver.try_recv(), Ok(1));
    let sent = select!(send(counter.0, { drop((counter, receiver)); 2 }) -> sent => sent);
    assert_eq!(sent, Err(chan::SendError(2)));
}

#[test]
fn every_form_of_arm_parses() {
    let (sender, receiver) = chan::bounded::<u8>(0);
    let start = Instant::now();
    let pause = Duration::from_millis(1);
    let picked = [
        select!(default => 0),
        select!(default() => { 1 }),
        select!(default(pause,) => 2,),
        select! {
            default => { 3 }
            recv(&&receiver,) -> _ => { 9 }
            send(&sender, 0,) -> (Ok(()) | Err(_)) => 9,
            recv(Some(&receiver).filter(|_| start.elapsed() < pause).unwrap_or(&chan::never())) -> _ => 9
        },
    ];
    assert_eq!(picked, [0, 1, 2, 3]);
    assert!(start.elapsed() >= pause);
}

#[test]
fn a_receiver_stays_parked_while_the_value_is_computed_and_survives_its_panic() {
    limited(|| {
        let runtime = runtime(1);
        for capacity in [0, 1] {
            let (sender, receiver) = chan::bounded(capacity);
            let waiter = until_it_waits(&runtime, move || receiver.iter().collect::<Vec<u8>>());
            let fail = || -> u8 { panic!("no value") };
            let send = AssertUnwindSafe(|| select!(send(sender, fail()) -> _ => {}));
            assert!(catch_unwind(send).is_err());
            let leave = || Some(select!(send(sender, "x".parse().ok()?) -> sent => sent));
            assert_eq!(leave(), None);
            runtime.run(|| {
                let slowly = || (gmp::sleep(Duration::from_millis(2)), 7).1;
                select!(send(sender, slowly()) -> sent => sent.unwrap());
            });
            drop(sender);
            assert_eq!(waiter.join().unwrap(), [7]);
        }
    });
}

#[test]
fn try_recv_gets_a_waiting_send_arms_value_or_is_released_by_its_panic() {
    limited(|| {
        let (runtime, (sender, receiver)) = (runtime(1), chan::bounded(0));
        for value in [Some(7), None] {
            let sender = sender.clone();
            let arm = until_it_waits(
                &runtime,
                move || select!(send(sender, value.unwrap()) -> _ => {}),
            );
            assert_eq!(receiver.try_recv().ok(), value);
            assert_eq!(arm.join().is_ok(), value.is_some());
        }
    });
}

#[test]
fn a_won_send_arm_holds_its_place_in_the_buffer() {
    let (sender, receiver) = chan::bounded(1);
    let value = || {
        assert_eq!(sender.try_send(1), Err(TrySendError::Full(1)));
        2
    };
    select!(send(sender, value()) -> sent => sent.unwrap());
    assert!(receiver.try_iter().eq([2]));
}

#[test]
fn a_forgotten_operations_receiver_is_released_by_disconnection() {
    limited(|| {
        let (runtime, (sender, receiver)) = (runtime(1), chan::bounded::<u8>(0));
        let waiter = until_it_waits(&runtime, move || receiver.recv());
        let mut set = Select::new();
        set.send(&sender);
        std::mem::forget(set.select());
        drop(sender);
        assert_eq!(waiter.join().unwrap(), Err(RecvError));
    });
}

#[test]
fn a_set_drains_many_channels_in_either_mode() {
    on_one_and_two_procs(|| {
        for commit in [true, false] {
            let receivers = Vec::from_iter((0..12).map(|id| {
                let (sender, receiver) = chan::bounded(id % 3);
                drop(start(id, move || {
                    (0..20).try_for_each(|n| sender.send(vec![id, n]))
                }));
                receiver
            }));
            let mut set = Select::new();
            receivers.iter().for_each(|receiver| _ = set.recv(receiver));
            let (mut next, mut open) = ([0; 12], 12);
            while open > 0 {
                let (index, got) = if commit {
                    let operation = set.select();
                    let index = operation.index();
                    (index, operation.recv(&receivers[index]))
                } else {
                    let index = set.ready();
                    (index, receivers[index].recv())
                };
                match got {
                    Ok(value) => assert_eq!(value, [index, next[index]]),
                    Err(RecvError) => {
                        set.remove(index);
                        open -= 1;
                    }
                }
                next[index] += 1;
            }
            assert_eq!(next, [21; 12]);
            assert!(set.try_select().is_err() && set.ready_timeout(Duration::ZERO).is_err());
        }
    });
}

#[test]
fn misuse_of_a_set_panics_with_the_cause_and_loses_no_value() {
    assert!(complaint(|| Select::new().select()).contains("no operations"));
    assert!(complaint(|| Select::new().ready()).contains("no operations"));
    assert!(complaint(|| Select::new().remove(3)).contains("no operation with index 3"));

    let (sender, receiver) = chan::unbounded();
    (1..=2).for_each(|value| sender.send(value).unwrap());
    let mut set = Select::new_biased();
    set.recv(&receiver);
    assert!(complaint(|| drop(set.select())).contains("without completing"));
    assert!(complaint(|| set.select().send(&sender, 0)).contains("sender that wasn't selected"));
    let other = chan::never::<String>();
    assert!(complaint(|| set.select().recv(&other)).contains("receiver that wasn't selected"));
    assert!(receiver.try_iter().eq([1, 2]));
}

#[test]
fn a_send_arm_that_is_abandoned_once_woken_releases_its_receiver() {
    limited(|| {
        let (doomed, other, (sender, receiver)) = (single_thread(), runtime(1), chan::bounded(0));
        until_it_waits(&doomed, move || select!(send(sender, 1) -> _ => {}));
        let release = jam(&doomed);
        let waiter = until_it_waits(&other, move || receiver.try_recv());
        drop(doomed);
        release.set();
        assert_eq!(waiter.join().unwrap(), Err(chan::TryRecvError::Empty));
    });
}

#[test]
fn a_send_arm_that_is_abandoned_once_woken_frees_its_place_in_the_buffer() {
    limited(|| {
        let (doomed, (sender, receiver)) = (single_thread(), chan::bounded(1));
        sender.send(1).unwrap();
        let own = sender.clone();
        until_it_waits(&doomed, move || select!(send(own, 2) -> _ => {}));
        let release = jam(&doomed);
        assert_eq!(receiver.recv(), Ok(1));
        drop(doomed);
        release.set();
        assert_eq!(sender.try_send(3), Ok(()));
    });
}

#[test]
fn a_slow_send_arm_holds_up_only_its_own_receiver() {
    limited(|| {
        let runtime = runtime(1);
        let ((sender, receiver), (feed, input)) = (chan::bounded(0), chan::bounded(0));
        let (slow, own) = (sender.clone(), receiver.clone());
        let first = until_it_waits(&runtime, move || own.recv());
        until_it_waits(
            &runtime,
            move || select!(send(slow, input.recv().unwrap()) -> _ => {}),
        );
        until_it_waits(&runtime, move || select!(send(sender, 2) -> _ => {}));
        assert_eq!(receiver.try_recv(), Ok(2));
        feed.send(1).unwrap();
        assert_eq!(first.join().unwrap(), Ok(1));
    });
}
