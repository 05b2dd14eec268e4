//! The minimal HTTP server, apart from its sockets. It answers requests that have no body.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::Job;

/// The answer to every request.
pub const RESPONSE: &[u8] =
    b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 13\r\n\r\nHello, world!";
/// The size of a connection's read buffer.
pub const BUFFER: usize = 1024;
/// How long a slow request blocks its thread.
pub const STALL: Duration = Duration::from_millis(10);
const SLOW_EVERY: u64 = 100;

/// A plain count, which publishes no other data.
static SERVED: AtomicU64 = AtomicU64::new(0);

/// Prints the server's address, and finishes the job when standard input ends.
pub fn announce(job: Job, address: SocketAddr) {
    println!("http://{address}/");
    thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut io::sink()).expect("read standard input");
        job.finish(SERVED.load(Relaxed))
    });
}

/// Counts a request, and says whether it is the one in a hundred that blocks in `http_block`.
pub fn count_request() -> bool {
    SERVED.fetch_add(1, Relaxed) % SLOW_EVERY == SLOW_EVERY - 1
}

/// Finds the ends of requests in a stream that arrives in arbitrary pieces.
#[derive(Default)]
pub struct Framer {
    line_has_text: bool,
}

impl Framer {
    /// The number of requests that end in `bytes`.
    pub fn requests(&mut self, bytes: &[u8]) -> usize {
        let mut ended = 0;
        for &byte in bytes {
            match byte {
                b'\n' if self.line_has_text => self.line_has_text = false,
                b'\n' => ended += 1,
                b'\r' => {}
                _ => self.line_has_text = true,
            }
        }
        ended
    }
}

/// Serves one connection for a runtime whose sockets look blocking, until the client leaves.
pub fn serve(mut stream: impl Read + Write, stalls: bool) {
    let mut buffer = [0; BUFFER];
    let mut framer = Framer::default();
    while let Ok(length @ 1..) = stream.read(&mut buffer) {
        for _ in 0..framer.requests(&buffer[..length]) {
            if count_request() && stalls {
                thread::sleep(STALL);
            }
            if stream.write_all(RESPONSE).is_err() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_found_wherever_the_stream_is_cut() {
        let stream = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(3);
        for piece in 1..=stream.len() {
            let mut framer = Framer::default();
            let found: usize = stream
                .chunks(piece)
                .map(|bytes| framer.requests(bytes))
                .sum();
            assert_eq!(found, 3, "in pieces of {piece}");
        }
    }
}
