//! From a name to addresses.

use std::any::type_name;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

/// Asks the system's resolver, under [`blocking`](crate::blocking) if `name` may need a look-up.
pub(super) fn resolve<A: ToSocketAddrs>(name: A) -> io::Result<A::Iter> {
    // Of std's types, only numeric addresses have this iterator, and `send_to` should not pay for
    // them. A wrong guess is harmless, since the scheduler notices undeclared blocking too.
    if type_name::<A::Iter>() == type_name::<std::option::IntoIter<SocketAddr>>() {
        name.to_socket_addrs()
    } else {
        crate::blocking(|| name.to_socket_addrs())
    }
}

/// Tries each address of `name` in turn. Returns the first success or the last error.
pub(super) fn try_each<R>(
    name: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<R>,
) -> io::Result<R> {
    let mut last = None;
    for address in resolve(name)? {
        match attempt(address) {
            Ok(done) => return Ok(done),
            Err(error) => last = Some(error),
        }
    }
    Err(last.unwrap_or_else(no_address))
}

pub(super) fn no_address() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidInput,
        "the name resolves to no address",
    )
}
