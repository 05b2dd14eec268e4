//! Sockets on loopback.

use bench_common::shape::CONNECTIONS;
use bench_common::{Job, echo, http};
use gmp::net::{TcpListener, TcpStream};

use crate::results;

/// Starts a goroutine for each connection.
fn accept(listener: &TcpListener, serve: impl Fn(TcpStream) + Copy + Send + 'static) -> ! {
    loop {
        let (stream, _) = listener.accept().unwrap();
        stream.set_nodelay(true).unwrap();
        gmp::go(move || serve(stream));
    }
}

pub fn echo(trips: u64) -> u64 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    gmp::go(move || accept(&listener, echo::serve));
    let client = move |_| {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        echo::call(stream, trips)
    };
    results(CONNECTIONS, client).sum()
}

pub fn http(job: Job, stalls: bool) -> ! {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    http::announce(job, listener.local_addr().unwrap());
    accept(&listener, move |stream| http::serve(stream, stalls))
}
