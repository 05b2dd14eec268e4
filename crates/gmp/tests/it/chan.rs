//! Channels between goroutines, threads and async tasks.

use crate::support::{HANG, eventually, limited, runtime, scaled};
use crate::waiting::{on_one_and_two_procs, start, until_it_waits};
use gmp::chan::{self, Receiver, RecvTimeoutError, SendTimeoutError, Sender};
use gmp::chan::{TryRecvError, TrySendError};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

fn poll<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn the_ends_have_the_auto_traits_that_users_rely_on() {
    fn shared<T: Send + Sync + Unpin>() {}
    fn unwind_safe<T: UnwindSafe + RefUnwindSafe>() {}
    type Value = std::cell::Cell<std::marker::PhantomPinned>;
    static NEVER: Receiver<u8> = chan::never();
    shared::<(
        Sender<Value>,
        Receiver<Value>,
        chan::Select<'_>,
        chan::RecvFuture<'_, Value>,
    )>();
    unwind_safe::<(Sender<Value>, Receiver<Value>)>();
    assert_eq!(
        NEVER.recv_timeout(Duration::from_micros(50)),
        Err(RecvTimeoutError::Timeout)
    );
    assert_eq!((NEVER.capacity(), NEVER.close()), (Some(0), false));
}

#[test]
fn goroutines_and_threads_share_a_channel_and_each_senders_order_holds() {
    on_one_and_two_procs(|| {
        for capacity in [Some(0), Some(1), Some(64), None] {
            let each = scaled(500, 200);
            let (sender, receiver) = capacity.map_or_else(chan::unbounded, chan::bounded);
            let senders: Vec<_> = (vec![sender; 4].into_iter().enumerate())
                .map(|(id, end)| start(id, move || (0..each).try_for_each(|n| end.send((id, n)))))
                .collect();
            let receivers: Vec<_> = (vec![receiver; 4].into_iter().enumerate())
                .map(|(id, end)| start(id, move || end.iter().collect::<Vec<_>>()))
                .collect();
            senders.into_iter().for_each(|join| join().unwrap());
            let mut all = Vec::new();
            for got in receivers.into_iter().map(|join| join()) {
                assert!((0..4).all(|id| got.iter().filter(|value| value.0 == id).is_sorted()));
                all.extend(got);
            }
            all.sort_unstable();
            assert!(
                all.into_iter()
                    .eq((0..4).flat_map(|id| (0..each).map(move |n| (id, n))))
            );
        }
    });
}

#[test]
fn zero_sized_and_large_values_pass_and_a_huge_capacity_is_free() {
    on_one_and_two_procs(|| {
        for capacity in [0, 3, usize::MAX] {
            let (units, got_units) = chan::bounded(capacity);
            let (pages, got_pages) = chan::bounded(capacity);
            gmp::go(move || (0..100).try_for_each(|_| units.send(())));
            gmp::go(move || (0..100).all(|byte| pages.send([byte; 4096]).is_ok()));
            assert_eq!(got_units.iter().count(), 100);
            assert!(got_pages.iter().eq((0..100u8).map(|byte| [byte; 4096])));
            assert_eq!(got_pages.capacity(), Some(capacity));
        }
    });
}

#[test]
fn a_value_that_races_with_timeouts_is_received_or_stays_with_its_sender() {
    on_one_and_two_procs(|| {
        for kind in 0..2 {
            let brief = |round: u64| Duration::from_micros(round % 60);
            let (sender, receiver) = chan::bounded(0);
            let sending = start(kind, move || {
                let sent = |&value: &u64| match sender.send_timeout(value, brief(value)) {
                    Ok(()) => true,
                    Err(error) => {
                        assert_eq!(error, SendTimeoutError::Timeout(value));
                        false
                    }
                };
                (0..).filter(sent).take(300).collect::<Vec<_>>()
            });
            let mut got = Vec::new();
            for round in 0.. {
                match receiver.recv_timeout(brief(round * 7)) {
                    Ok(value) => got.push(value),
                    Err(RecvTimeoutError::Timeout) => gmp::sleep(brief(round)),
                    Err(RecvTimeoutError::Disconnected) => break,
                }
            }
            assert_eq!(got, sending());
        }
    });
}

#[test]
fn closing_wakes_both_sides_and_the_buffer_still_drains() {
    limited(|| {
        let (runtime, token) = (runtime(1), Arc::new(()));
        let (sender, receiver) = chan::bounded(1);
        sender.send(token.clone()).unwrap();
        let senders = [(); 3].map(|()| {
            let (sender, token) = (sender.clone(), token.clone());
            until_it_waits(&runtime, move || sender.send(token).is_err())
        });
        assert!(receiver.close() && !sender.close());
        assert!(senders.into_iter().all(|refused| refused.join().unwrap()));
        assert!(
            sender
                .try_send(token.clone())
                .unwrap_err()
                .is_disconnected()
        );
        assert_eq!(Arc::strong_count(&token), 2);
        assert_eq!(receiver.iter().count(), 1);
        assert_eq!(Arc::strong_count(&token), 1);

        let (sender, receiver) = chan::bounded::<()>(0);
        let receivers = [receiver.clone(), receiver]
            .map(|receiver| until_it_waits(&runtime, move || receiver.recv()));
        assert!(sender.close());
        assert!(
            receivers
                .into_iter()
                .all(|woken| woken.join().unwrap().is_err())
        );
    });
}

#[test]
fn dropping_the_last_receiver_wakes_senders_and_drops_each_value_once() {
    on_one_and_two_procs(|| {
        let token = Arc::new(());
        let (sender, receiver) = chan::bounded(2);
        let senders: Vec<_> = (vec![(sender.clone(), token.clone()); 6]
            .into_iter()
            .enumerate())
        .map(|(id, (sender, token))| start(id, move || sender.send(token).is_ok()))
        .collect();
        eventually(|| receiver.is_full());
        drop(receiver);
        assert_eq!(
            senders
                .into_iter()
                .map(|join| usize::from(join()))
                .sum::<usize>(),
            2
        );
        assert_eq!(Arc::strong_count(&token), 1);
    });
}

#[test]
fn dropping_the_last_sender_releases_a_crowd() {
    on_one_and_two_procs(|| {
        let (sender, receiver) = chan::bounded::<()>(0);
        let crowd: Vec<_> = (vec![receiver; scaled(3000, 100)].into_iter())
            .map(|receiver| gmp::go(move || receiver.recv()))
            .collect();
        gmp::sleep(Duration::from_millis(20));
        drop(sender);
        assert!(
            crowd
                .into_iter()
                .all(|woken| woken.join().unwrap().is_err())
        );
    });
}

#[test]
fn a_buffered_values_destructor_may_use_its_own_channel() {
    struct Echo(Sender<Option<Echo>>);
    impl Drop for Echo {
        fn drop(&mut self) {
            assert!(self.0.send(None).is_err());
        }
    }
    limited(|| {
        let (sender, receiver) = chan::unbounded();
        assert!(sender.send(Some(Echo(sender.clone()))).is_ok());
        drop(receiver);
        assert!(sender.is_empty());
    });
}

#[test]
fn ready_leaves_a_receiver_waiting_and_ends_its_next_park() {
    limited(|| {
        let (runtime, (sender, receiver)) = (runtime(1), chan::bounded(0));
        let waiter = until_it_waits(&runtime, move || (receiver.recv(), gmp::park()).0);
        waiter.goroutine().ready();
        runtime.run(gmp::yield_now);
        assert_eq!(sender.try_send(7), Ok(()));
        assert_eq!(waiter.join().unwrap(), Ok(7));
    });
}

#[test]
fn the_goroutines_of_a_dropped_runtime_neither_get_nor_give_a_value() {
    limited(|| {
        let doomed = runtime(1);
        let ((to_them, theirs), (from_them, ours)) = (chan::bounded(0), chan::bounded(0));
        let (plain, selecting, also_from_them) =
            (theirs.clone(), theirs.clone(), from_them.clone());
        until_it_waits(&doomed, move || plain.recv());
        until_it_waits(&doomed, move || from_them.send(1));
        until_it_waits(&doomed, move || {
            gmp::select! {
                recv(selecting) -> _ => {}
                send(also_from_them, 2) -> _ => {}
            }
        });
        drop(doomed);
        assert_eq!(to_them.try_send(3), Err(TrySendError::Full(3)));
        assert_eq!(ours.try_recv(), Err(TryRecvError::Empty));
        let heir = gmp::go(move || theirs.recv());
        to_them.send(4).unwrap();
        assert_eq!(heir.join().unwrap(), Ok(4));
    });
}

#[test]
fn values_go_from_tokio_to_goroutines_and_back_although_futures_are_dropped() {
    limited(|| {
        let tokio = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .build()
            .unwrap();
        for capacity in [0, 1, 16] {
            let [
                (to_task, from_task),
                (to_gmp, from_tokio),
                (to_tokio, from_gmp),
            ] = [(); 3].map(|()| chan::bounded(capacity));
            tokio.spawn(async move {
                for value in 0..1000 {
                    to_task.send_async(value).await.unwrap();
                }
            });
            tokio.spawn(async move {
                while let Ok(value) = from_task.recv_async().await {
                    to_gmp.send_async(value).await.unwrap();
                }
            });
            gmp::go(move || {
                for value in from_tokio {
                    match value % 2 {
                        0 => to_tokio.send(value).unwrap(),
                        _ => gmp::select!(send(to_tokio, value) -> sent => sent.unwrap()),
                    }
                }
            });
            let got = tokio.block_on(async {
                let mut got = Vec::new();
                loop {
                    // Every other future is dropped, wherever it has got to.
                    let hasty = poll(&mut from_gmp.recv_async());
                    let result = match hasty {
                        Poll::Ready(result) => result,
                        Poll::Pending => from_gmp.recv_async().await,
                    };
                    let Ok(value) = result else { break got };
                    got.push(value);
                }
            });
            assert!(got.into_iter().eq(0..1000));
        }
    });
}

#[test]
fn a_value_meant_for_a_dropped_future_goes_to_the_next_receiver() {
    limited(|| {
        let (runtime, (sender, receiver)) = (runtime(1), chan::bounded(0));
        let mut future = receiver.recv_async();
        assert_eq!(poll(&mut future), Poll::Pending);
        let heir = receiver.clone();
        let heir = until_it_waits(&runtime, move || heir.recv());
        assert_eq!(sender.try_send(7), Ok(()));
        drop(future);
        assert_eq!(heir.join().unwrap(), Ok(7));
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
    });
}

#[test]
fn forgotten_futures_leave_the_channel_in_order() {
    let (sender, receiver) = chan::bounded(0);
    let mut sending = sender.send_async(1);
    assert_eq!(poll(&mut sending), Poll::Pending);
    std::mem::forget(sending);
    assert_eq!(receiver.recv_timeout(HANG), Ok(1));

    let mut receiving = receiver.recv_async();
    assert_eq!(poll(&mut receiving), Poll::Pending);
    std::mem::forget(receiving);
    assert_eq!(sender.try_send(2), Ok(()));
    assert!(receiver.try_iter().eq([2]));
}

#[test]
fn a_waker_may_use_the_channel_that_wakes_it() {
    struct Greedy(Receiver<u8>, Sender<u8>);
    impl std::task::Wake for Greedy {
        fn wake(self: Arc<Self>) {
            self.1.send(self.0.try_recv().unwrap()).unwrap();
        }
    }
    limited(|| {
        let ((sender, receiver), (report, stolen)) = (chan::bounded(1), chan::unbounded());
        let waker = Waker::from(Arc::new(Greedy(receiver.clone(), report)));
        let mut future = receiver.recv_async();
        assert!(
            Pin::new(&mut future)
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        );
        sender.send(7).unwrap();
        assert_eq!(
            (stolen.try_recv(), poll(&mut future)),
            (Ok(7), Poll::Pending)
        );
    });
}
