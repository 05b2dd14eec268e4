//! Why a channel operation failed.

use std::error::Error;
use std::fmt;

const NO_RECEIVER: &str = "sending on a disconnected channel";
const NO_SENDER: &str = "receiving on an empty and disconnected channel";

macro_rules! plain_errors {
    ($($(#[$doc:meta])* $name:ident => $text:expr,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name;

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad($text)
            }
        }

        impl Error for $name {}
    )*};
}

plain_errors! {
    /// The channel is empty and disconnected.
    RecvError => NO_SENDER,
    /// No operation of a `Select` could go ahead at once.
    TrySelectError => "all operations in select would block",
    /// No operation of a `Select` could go ahead in time.
    SelectTimeoutError => "timed out waiting on select",
    /// No operation of a `Select` was ready.
    TryReadyError => "no operation in select is ready",
    /// No operation of a `Select` became ready in time.
    ReadyTimeoutError => "timed out waiting for an operation in select to be ready",
}

/// The channel is disconnected. This holds the value that was not sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SendError<T>(pub T);

impl<T> SendError<T> {
    /// The value that was not sent.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("SendError(..)")
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NO_RECEIVER)
    }
}

impl<T: Send> Error for SendError<T> {}

/// An error of a send or a receive that may give up, and so has two causes.
macro_rules! impatient_error {
    (
        $(#[$doc:meta])* $name:ident $(<$value:ident>)?,
        $(#[$cause_doc:meta])* $cause:ident, $is_cause:ident, $text:expr, $disconnected:expr
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum $name $(<$value>)? {
            $(#[$cause_doc])*
            $cause $(($value))?,
            /// The channel is disconnected.
            Disconnected $(($value))?,
        }

        impl $(<$value>)? $name $(<$value>)? {
            #[doc = concat!("Whether this is [`Self::", stringify!($cause), "`].")]
            pub fn $is_cause(&self) -> bool {
                !self.is_disconnected()
            }

            /// Whether this is [`Self::Disconnected`].
            pub fn is_disconnected(&self) -> bool {
                matches!(self, Self::Disconnected { .. })
            }

            $(
                /// The value that was not sent.
                pub fn into_inner(self) -> $value {
                    let (Self::$cause(value) | Self::Disconnected(value)) = self;
                    value
                }
            )?
        }

        impl $(<$value>)? fmt::Debug for $name $(<$value>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let cause = if self.$is_cause() { stringify!($cause) } else { "Disconnected" };
                let holds_value = !stringify!($($value)?).is_empty();
                write!(f, "{cause}{}", if holds_value { "(..)" } else { "" })
            }
        }

        impl $(<$value>)? fmt::Display for $name $(<$value>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(if self.$is_cause() { $text } else { $disconnected })
            }
        }

        impl $(<$value: Send>)? Error for $name $(<$value>)? {}
    };
}

impatient_error! {
    /// Why `try_send` failed, with the value that was not sent.
    TrySendError<T>,
    /// There is no room and no waiting receiver.
    Full, is_full, "sending on a full channel", NO_RECEIVER
}

impatient_error! {
    /// Why `send_timeout` or `send_deadline` failed, with the value that was not sent.
    SendTimeoutError<T>,
    /// Neither room nor a receiver came in time.
    Timeout, is_timeout, "timed out waiting on send operation", NO_RECEIVER
}

impatient_error! {
    /// Why `try_recv` failed.
    TryRecvError,
    /// There is no value and no waiting sender.
    Empty, is_empty, "receiving on an empty channel", NO_SENDER
}

impatient_error! {
    /// Why `recv_timeout` or `recv_deadline` failed.
    RecvTimeoutError,
    /// No value came in time.
    Timeout, is_timeout, "timed out waiting on receive operation", NO_SENDER
}

impl<T> From<SendError<T>> for TrySendError<T> {
    fn from(error: SendError<T>) -> Self {
        Self::Disconnected(error.0)
    }
}

impl<T> From<SendError<T>> for SendTimeoutError<T> {
    fn from(error: SendError<T>) -> Self {
        Self::Disconnected(error.0)
    }
}

impl From<RecvError> for TryRecvError {
    fn from(_: RecvError) -> Self {
        Self::Disconnected
    }
}

impl From<RecvError> for RecvTimeoutError {
    fn from(_: RecvError) -> Self {
        Self::Disconnected
    }
}
