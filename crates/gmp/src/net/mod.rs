//! TCP, UDP and Unix sockets that park their goroutine instead of blocking its thread.
//!
//! The types mirror those of [`std::net`] and [`std::os::unix::net`], so a change of import is
//! enough. They also work from plain threads, and may be shared between runtimes.
//!
//! ```
//! use gmp::net::{TcpListener, TcpStream};
//! use std::io::{Read, Write};
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let address = listener.local_addr()?;
//! gmp::go(move || listener.accept()?.0.write_all(b"hello"));
//!
//! let mut greeting = String::new();
//! TcpStream::connect(address)?.read_to_string(&mut greeting)?;
//! assert_eq!(greeting, "hello");
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! # Beyond `std`
//!
//! - `set_read_deadline` and `set_write_deadline` also reach a call that is already waiting. An
//!   expired deadline or timeout is [`TimedOut`](std::io::ErrorKind::TimedOut).
//! - `close` ends the connection or frees the port, and fails waiting and later calls with [`Closed`].
//! - `try_clone` makes no system call. Clones share one descriptor and all of its settings.

#[macro_use]
mod methods;

mod resolve;
mod socket;
mod stream;
mod tcp;
mod udp;
pub mod unix;

#[cfg_attr(target_os = "linux", path = "sys/linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "sys/portable.rs")]
mod sys;

pub use gmp_netpoll::Closed;
pub use std::net::{
    AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6,
    ToSocketAddrs,
};
pub use tcp::{Incoming, TcpListener, TcpStream};
pub use udp::UdpSocket;
pub use unix::{UnixListener, UnixStream};
