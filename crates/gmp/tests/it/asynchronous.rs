//! Goroutines beside a real tokio runtime, in both directions.

use crate::support::{limited, runtime};
use gmp::chan;
use std::io::{Read, Write};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .unwrap()
}

/// Runs `test` on a single tokio thread, so that an await that blocked it would hang.
fn in_tokio<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(test)
}

#[test]
fn a_task_awaits_a_goroutine_that_waits_for_another_task() {
    limited(|| {
        let answer = in_tokio(async {
            let (sender, receiver) = chan::bounded(0);
            let goroutine = gmp::go(move || receiver.recv().unwrap() * 2);
            tokio::spawn(async move { sender.send_async(21).await.unwrap() });
            goroutine.await.unwrap()
        });
        assert_eq!(answer, 42);
    });
}

#[test]
fn a_task_gets_a_goroutines_panic() {
    limited(|| {
        let panic = in_tokio(gmp::go(|| std::panic::resume_unwind(Box::new(7u8)))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&7u8));
    });
}

#[test]
fn goroutines_on_one_p_await_tasks_without_holding_each_other_up() {
    limited(|| {
        let (tokio, runtime) = (tokio(), runtime(1));
        // No task passes the barrier until every goroutine has started its own.
        let barrier = std::sync::Arc::new(tokio::sync::Barrier::new(100));
        let goroutines = Vec::from_iter((0..100).map(|id| {
            let (tokio, barrier) = (tokio.handle().clone(), barrier.clone());
            runtime.go(move || {
                gmp::block_on(tokio.spawn(async move { (barrier.wait().await, id).1 })).unwrap()
            })
        }));
        assert!(
            goroutines
                .into_iter()
                .map(|goroutine| goroutine.join().unwrap())
                .eq(0..100)
        );
        assert!(runtime.stats().threads < 20, "{:?}", runtime.stats());
    });
}

#[test]
fn a_goroutine_keeps_its_tokio_context_across_waits() {
    limited(|| {
        let tokio = tokio();
        gmp::scope(|scope| {
            scope.go(|| {
                let _entered = tokio.enter();
                for _ in 0..5 {
                    gmp::block_on(tokio::time::sleep(Duration::from_millis(1)));
                    let bystander = gmp::go(|| tokio::runtime::Handle::try_current().is_err());
                    assert!(bystander.join().unwrap());
                }
            });
        });
    });
}

#[test]
fn values_pass_in_order_from_a_task_through_a_goroutine_and_back() {
    limited(|| {
        let tokio = tokio();
        for capacity in [0, 1, 16] {
            let ((requests, inbox), (outbox, replies)) =
                (chan::bounded(capacity), chan::bounded(capacity));
            gmp::go(move || inbox.iter().for_each(|n: u32| outbox.send(n + 1).unwrap()));
            tokio.spawn(async move {
                for n in 0..1000 {
                    requests.send_async(n).await.unwrap();
                }
            });
            tokio.block_on(async {
                for n in 1..=1000 {
                    assert_eq!(replies.recv_async().await, Ok(n));
                }
                assert!(replies.recv_async().await.is_err());
            });
        }
    });
}

#[test]
fn a_receive_that_loses_a_tokio_select_loses_no_value() {
    limited(|| {
        for capacity in [0, 1] {
            let (sender, receiver) = chan::bounded(capacity);
            gmp::go(move || (0..1000).for_each(|n| sender.send(n).unwrap()));
            let mut received = Vec::new();
            in_tokio(async {
                loop {
                    tokio::select! {
                        value = receiver.recv_async() => match value {
                            Ok(value) => received.push(value),
                            Err(_) => break,
                        },
                        () = tokio::task::yield_now() => {}
                    }
                }
            });
            assert_eq!(received, Vec::from_iter(0..1000));
        }
    });
}

#[test]
fn a_send_that_times_out_delivers_nothing() {
    limited(|| {
        let (sender, receiver) = chan::bounded(0);
        in_tokio(async {
            tokio::time::timeout(Duration::from_millis(1), sender.send_async(1)).await
        })
        .unwrap_err();
        gmp::go(move || sender.send(2));
        assert_eq!(Vec::from_iter(receiver), [2]);
    });
}

#[test]
fn a_tokio_client_talks_to_a_goroutine_server() {
    limited(|| {
        let listener = gmp::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        gmp::go(move || {
            let (mut stream, mut word) = (listener.accept()?.0, [0; 4]);
            stream.read_exact(&mut word)?;
            stream.write_all(&word.to_ascii_uppercase())
        });
        let mut reply = String::new();
        in_tokio(async {
            let mut stream = tokio::net::TcpStream::connect(address).await?;
            stream.write_all(b"ping").await?;
            stream.read_to_string(&mut reply).await
        })
        .unwrap();
        assert_eq!(reply, "PING");
    });
}
