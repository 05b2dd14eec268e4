//! Sockets and `Polled`. Every peer is on loopback, and made by the test.

mod closing;
mod failures;
mod parity;
mod polled;
mod scheduling;
mod streams;
mod tls;

use crate::support::{HANG, limited, run_on, runtime};
use gmp::net::{TcpListener, TcpStream};
use std::fmt::Debug;
use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

const BRIEF: Duration = Duration::from_millis(10);

/// Runs `test` as the main goroutine of a new runtime, and fails if it hangs.
fn on(procs: usize, test: impl FnOnce() + Send + 'static) {
    limited(move || run_on(procs, test));
}

/// Gives other goroutines time to start waiting. Each test is right even if they have not.
fn settle() {
    gmp::sleep(BRIEF);
}

fn soon() -> Option<Instant> {
    Some(Instant::now() + BRIEF)
}

fn listen() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

fn connect(listener: &TcpListener) -> TcpStream {
    TcpStream::connect(listener.local_addr().unwrap()).unwrap()
}

fn pair() -> (TcpStream, TcpStream) {
    let listener = listen();
    (connect(&listener), listener.accept().unwrap().0)
}

fn read_byte(mut reader: impl Read) -> io::Result<u8> {
    let mut byte = [0];
    reader.read_exact(&mut byte).map(|()| byte[0])
}

/// Writes until that fails.
fn flood(mut writer: impl Write) -> io::Error {
    loop {
        if let Err(error) = writer.write(&[0; 1 << 16]) {
            return error;
        }
    }
}

#[track_caller]
fn kind<T: Debug>(result: io::Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

#[track_caller]
fn assert_closed<T: Debug>(result: io::Result<T>) {
    let error = result.unwrap_err();
    assert!(gmp::net::Closed::caused(&error), "{error:?}");
}

/// Sets this process's soft limit on open descriptors.
fn limit_descriptors(count: usize) {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` outlives both calls.
    let status = unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        limit.rlim_cur = count as _;
        libc::setrlimit(libc::RLIMIT_NOFILE, &limit)
    };
    assert_eq!(
        status, 0,
        "{count} descriptors are needed, and the hard limit is {}",
        limit.rlim_max
    );
}
