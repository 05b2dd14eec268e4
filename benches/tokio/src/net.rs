//! Sockets on loopback.

use bench_common::shape::{CONNECTIONS, ECHO_BUFFER, MESSAGE};
use bench_common::{Job, http};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::sum_of;

/// Starts a task for each connection.
async fn accept<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        stream.set_nodelay(true).unwrap();
        tokio::spawn(serve(stream));
    }
}

pub async fn echo(trips: u64) -> u64 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(accept(listener, |mut stream| async move {
        let mut buffer = [0; ECHO_BUFFER];
        while let length @ 1.. = stream.read(&mut buffer).await.unwrap() {
            stream.write_all(&buffer[..length]).await.unwrap();
        }
    }));
    sum_of(CONNECTIONS, |_| async move {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let mut reply = [0; ECHO_BUFFER];
        let mut intact = 0;
        for trip in 0..trips {
            let message = [trip as u8; MESSAGE];
            stream.write_all(&message).await.unwrap();
            let mut filled = 0;
            while filled < MESSAGE {
                let length = stream.read(&mut reply[filled..]).await.unwrap();
                assert!(length > 0, "the server left");
                filled += length;
            }
            intact += u64::from(reply[..filled] == message);
        }
        intact
    })
    .await
}

pub async fn http(job: Job, stalls: bool) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    http::announce(job, listener.local_addr().unwrap());
    accept(listener, |mut stream| async move {
        let mut buffer = [0; http::BUFFER];
        let mut framer = http::Framer::default();
        while let Ok(length @ 1..) = stream.read(&mut buffer).await {
            for _ in 0..framer.requests(&buffer[..length]) {
                if http::count_request() && stalls {
                    let stall = tokio::task::spawn_blocking(|| std::thread::sleep(http::STALL));
                    stall.await.unwrap();
                }
                if stream.write_all(http::RESPONSE).await.is_err() {
                    return;
                }
            }
        }
    })
    .await;
}
