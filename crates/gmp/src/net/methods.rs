//! The methods and trait impls that socket types share. Each type is a tuple struct of a `Socket`.

/// Methods that go straight to the `std` method of the same name.
macro_rules! forward {
    ($($(#[$doc:meta])* fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        $(#[$doc])*
        pub fn $method(&self, $($argument: $type),*) -> std::io::Result<$output> {
            self.0.call(|socket| socket.$method($($argument),*))
        }
    )*};
}

/// What every socket has.
macro_rules! socket {
    ($name:ident, $std:ty) => {
        impl $name {
            /// Another handle to this socket. The two share their descriptor, timeouts, deadlines
            /// and [`close`](Self::close).
            pub fn try_clone(&self) -> std::io::Result<Self> {
                self.0.try_clone().map(Self)
            }

            /// Makes calls return `WouldBlock` where they would wait.
            pub fn set_nonblocking(&self, nonblocking: bool) -> std::io::Result<()> {
                self.0.source().set_nonblocking(nonblocking);
                self.0.call(|socket| socket.set_nonblocking(true))
            }

            /// Ends the connection or frees the port. Waiting and later calls fail with
            /// [`Closed`](crate::net::Closed), but closing again does nothing. The descriptor's
            /// number stays reserved until the drop.
            pub fn close(&self) -> std::io::Result<()> {
                self.0.close()
            }

            crate::io::deadlines!(self => self.0.source());

            forward! {
                /// Takes the socket's pending error, `SO_ERROR`.
                fn take_error() -> Option<std::io::Error>;
            }
        }

        /// Keeps the socket's timeouts. Calls on the result wait, whatever mode the socket was in,
        /// and the descriptor and its duplicates become non-blocking.
        impl From<$std> for $name {
            fn from(socket: $std) -> Self {
                Self(crate::net::socket::Socket::from_std(socket))
            }
        }

        /// Keeps the timeouts and the mode of `set_nonblocking`, but not the deadlines.
        ///
        /// # Panics
        ///
        /// If the socket has a live clone, and no descriptor is left for a duplicate.
        impl From<$name> for $std {
            fn from(socket: $name) -> Self {
                socket.0.into_std()
            }
        }

        impl From<std::os::fd::OwnedFd> for $name {
            fn from(fd: std::os::fd::OwnedFd) -> Self {
                <$std>::from(fd).into()
            }
        }

        impl From<$name> for std::os::fd::OwnedFd {
            fn from(socket: $name) -> Self {
                socket.0.into_std().into()
            }
        }

        impl std::os::fd::AsFd for $name {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.0.source().get_ref().as_fd()
            }
        }

        impl std::os::fd::AsRawFd for $name {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                self.0.source().get_ref().as_raw_fd()
            }
        }

        impl std::os::fd::FromRawFd for $name {
            unsafe fn from_raw_fd(fd: std::os::fd::RawFd) -> Self {
                // SAFETY: the caller's promise.
                unsafe { <$std>::from_raw_fd(fd) }.into()
            }
        }

        impl std::os::fd::IntoRawFd for $name {
            fn into_raw_fd(self) -> std::os::fd::RawFd {
                self.0.into_std().into_raw_fd()
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.source().get_ref().fmt(f)
            }
        }
    };
}

/// What a connected stream has besides.
macro_rules! stream {
    ($name:ident) => {
        impl $name {
            crate::io::timeouts!(self => self.0.source());

            forward! {
                /// Shuts down one half of the connection, or both.
                fn shutdown(how: std::net::Shutdown) -> ();
            }
        }

        stream!(@io $name);
        stream!(@io &$name);
    };
    (@io $handle:ty) => {
        impl std::io::Read for $handle {
            fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
                self.0.read(buffer)
            }

            fn read_vectored(&mut self, buffers: &mut [std::io::IoSliceMut<'_>]) -> std::io::Result<usize> {
                self.0.read_vectored(buffers)
            }
        }

        impl std::io::Write for $handle {
            fn write(&mut self, buffer: &[u8]) -> std::io::Result<usize> {
                self.0.write(buffer)
            }

            fn write_vectored(&mut self, buffers: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
                self.0.write_vectored(buffers)
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
    };
}

/// The iterator over a listener's connections.
macro_rules! incoming {
    ($listener:ident, $stream:ident) => {
        impl $listener {
            /// Calls [`accept`](Self::accept) until the listener is closed.
            pub fn incoming(&self) -> Incoming<'_> {
                Incoming(Some(self))
            }
        }

        #[doc = concat!("The connections of a [`", stringify!($listener), "`]. It ends only after it has")]
        /// reported that the listener is closed.
        #[derive(Debug)]
        #[must_use = "iterators are lazy"]
        pub struct Incoming<'a>(Option<&'a $listener>);

        impl Iterator for Incoming<'_> {
            type Item = std::io::Result<$stream>;

            fn next(&mut self) -> Option<Self::Item> {
                let accepted = self.0?.accept().map(|(stream, _)| stream);
                // Or a loop that skips errors would spin.
                if accepted.as_ref().is_err_and(crate::net::Closed::caused) {
                    self.0 = None;
                }
                Some(accepted)
            }
        }

        impl std::iter::FusedIterator for Incoming<'_> {}
    };
}
