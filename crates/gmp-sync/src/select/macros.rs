//! `select!`, and the functions that it expands to.

use super::{Arm, Goal, Order, Selection};
use crate::chan::{Permit, RecvError, SendError};
use crate::patience::Patience;
use gmp_park::Park;
use std::mem::MaybeUninit;
use std::ptr;

/// Carries out one of `arms`, and returns its index.
#[inline]
pub fn select<P: Park, const N: usize>(
    mut arms: [Arm<'_, P>; N],
    order: Order,
    patience: Patience,
) -> Option<usize> {
    let selection = Selection {
        arms: &mut arms,
        waiters: &mut [const { MaybeUninit::uninit() }; N],
        shared_slot: ptr::null_mut(),
        order,
        goal: Goal::Perform,
    };
    let choice = selection.run(patience)?;
    Some(arms[choice.position].index)
}

/// The result of the receive arm that won.
#[inline]
pub fn finish_recv<T>(slot: Option<T>) -> Result<T, RecvError> {
    slot.ok_or(RecvError)
}

/// The result of the send arm that won.
#[inline]
pub fn finish_send<T, P: Park>(slot: Option<Permit<T, P>>, value: T) -> Result<(), SendError<T>> {
    match slot {
        Some(permit) => permit.send(value),
        None => Err(SendError(value)),
    }
}

/// Waits until one of several channel operations can go ahead, carries it out and runs its arm.
///
/// | arm | wins when |
/// | --- | --- |
/// | `recv(receiver) -> result => body` | there is a value, or the channel is disconnected |
/// | `send(sender, value) -> result => body` | there is room or a receiver, or the channel is disconnected |
/// | `default => body` | no other arm is ready |
/// | `default(timeout) => body` | no other arm becomes ready in time |
///
/// Exactly one arm takes effect, picked at random among those that are ready. A send arm's value is
/// computed only if that arm wins. A receiver that it has been paired with stays parked meanwhile,
/// and goes back to waiting if the expression panics or returns.
///
/// ```
/// use gmp_sync::{Threads, chan, select};
/// use std::time::Duration;
///
/// let (sender, receiver) = chan::bounded::<_, Threads>(1);
/// let mut log = Vec::new();
/// for number in 0..3 {
///     select! {
///         send(sender, number) -> sent => sent.unwrap(),
///         recv(receiver) -> got => log.push(got.unwrap()),
///         default(Duration::from_secs(1)) => break,
///     }
/// }
/// assert_eq!(log, [0]);
/// ```
#[macro_export]
macro_rules! select {
    ($($arms:tt)*) => {
        $crate::__select!((Fair, _, $crate::Threads) [] (0) () $($arms)*)
    };
}

/// Like [`select!`], but of several ready arms the first one wins.
#[macro_export]
macro_rules! select_biased {
    ($($arms:tt)*) => {
        $crate::__select!((Biased, _, $crate::Threads) [] (0) () $($arms)*)
    };
}

/// Parses one arm per step. Its state is `(order, park, park if there is no channel)`, the channel
/// arms so far, the next index and the default arm. Hygiene gives each arm its own variables.
#[doc(hidden)]
#[macro_export]
macro_rules! __select {
    (@arm $how:tt [$($arms:tt)*] ($index:expr) $default:tt
        recv($end:expr $(,)?) [$result:pat] $body:tt $($rest:tt)*
    ) => {
        $crate::__select!(
            $how [$($arms)* ($index, recv, $end, end, slot, finish_recv(), $result, $body)]
            ($index + 1) $default $($rest)*
        )
    };
    (@arm $how:tt [$($arms:tt)*] ($index:expr) $default:tt
        send($end:expr, $value:expr $(,)?) [$result:pat] $body:tt $($rest:tt)*
    ) => {
        $crate::__select!(
            $how [$($arms)* ($index, send, $end, end, slot, finish_send($value), $result, $body)]
            ($index + 1) $default $($rest)*
        )
    };
    (@arm $how:tt $arms:tt $index:tt () default $(())? [] $body:tt $($rest:tt)*) => {
        $crate::__select!($how $arms $index ($crate::__private::Patience::None, $body) $($rest)*)
    };
    (@arm $how:tt $arms:tt $index:tt () default($timeout:expr $(,)?) [] $body:tt $($rest:tt)*) => {
        $crate::__select!(
            $how $arms $index ($crate::__private::Patience::For($timeout), $body) $($rest)*
        )
    };
    (@arm $how:tt $arms:tt $index:tt ($($default:tt)+) default $($rest:tt)*) => {
        ::core::compile_error!("`select!` can have only one `default` arm")
    };
    (@arm $how:tt $arms:tt $index:tt $default:tt $($rest:tt)*) => {
        $crate::__select!(@expected $($rest)*)
    };

    (@expected recv $($rest:tt)*) => {
        ::core::compile_error!("expected `recv(receiver) -> result => expression,` in `select!`")
    };
    (@expected send $($rest:tt)*) => {
        ::core::compile_error!(
            "expected `send(sender, value) -> result => expression,` in `select!`"
        )
    };
    (@expected default $($rest:tt)*) => {
        ::core::compile_error!(
            "expected `default => expression,` or `default(timeout) => expression,` in `select!`"
        )
    };
    (@expected $other:tt $($rest:tt)*) => {
        ::core::compile_error!(::core::concat!(
            "expected `recv`, `send` or `default` in `select!`, found `",
            ::core::stringify!($other),
            "`",
        ))
    };

    (@expand $order:ident $park:ty [$((
        $index:expr, $kind:ident, $channel:expr, $end:ident, $slot:ident,
        $finish:ident($($value:expr)?), $result:pat, $body:expr
    ))*] ($patience:expr, $otherwise:expr)) => {
        // The `match` keeps temporaries in the channel expressions alive.
        match ($(&$channel,)*) {
            ($($end,)*) => {
                $(let mut $slot = ::core::option::Option::None;)*
                match $crate::__private::select::<$park, _>(
                    [$($crate::__private::Arm::$kind($index, $end, &mut $slot),)*],
                    $crate::__private::Order::$order,
                    $patience,
                ) {
                    $(::core::option::Option::Some(winner) if winner == $index => {
                        let $result = $crate::__private::$finish($slot $(, $value)?);
                        $body
                    })*
                    _ => $otherwise,
                }
            }
        }
    };

    // Nothing is left to parse.
    ($how:tt [] $index:tt ()) => {
        ::core::compile_error!("`select!` needs at least one arm")
    };
    (($order:ident, $park:ty, $alone:ty) [] $index:tt $default:tt) => {
        $crate::__select!(@expand $order $alone [] $default)
    };
    (($order:ident, $park:ty, $alone:ty) $arms:tt $index:tt ()) => {
        $crate::__select!(
            @expand $order $park $arms
            ($crate::__private::Patience::Forever, ::core::unreachable!())
        )
    };
    (($order:ident, $park:ty, $alone:ty) $arms:tt $index:tt $default:tt) => {
        $crate::__select!(@expand $order $park $arms $default)
    };

    // An arm ends at a comma, at the end, or after a block.
    ($how:tt $arms:tt $index:tt $default:tt
        $kind:ident $(($($args:tt)*))? $(-> $result:pat)? => $body:expr $(, $($rest:tt)*)?
    ) => {
        $crate::__select!(
            @arm $how $arms $index $default
            $kind $(($($args)*))? [$($result)?] $body $($($rest)*)?
        )
    };
    ($how:tt $arms:tt $index:tt $default:tt
        $kind:ident $(($($args:tt)*))? $(-> $result:pat)? => $body:block $($rest:tt)*
    ) => {
        $crate::__select!(
            @arm $how $arms $index $default $kind $(($($args)*))? [$($result)?] $body $($rest)*
        )
    };
    ($how:tt $arms:tt $index:tt $default:tt $($rest:tt)*) => {
        $crate::__select!(@expected $($rest)*)
    };
}
