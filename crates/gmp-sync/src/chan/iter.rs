//! Iterators over received values.

use super::Receiver;
use gmp_park::{Park, Threads};
use std::fmt;
use std::iter::FusedIterator;

/// Waits for each value, and ends when the channel is both disconnected and empty.
pub struct Iter<'a, T, P: Park = Threads>(pub(super) &'a Receiver<T, P>);

/// Yields the values that can be had without waiting.
pub struct TryIter<'a, T, P: Park = Threads>(pub(super) &'a Receiver<T, P>);

/// An [`Iter`] that owns its receiver.
pub struct IntoIter<T, P: Park = Threads>(Receiver<T, P>);

macro_rules! iterator {
    ($name:ident $(<$lifetime:lifetime>)?, $receive:ident) => {
        impl<T, P: Park> Iterator for $name<$($lifetime,)? T, P> {
            type Item = T;

            #[inline]
            fn next(&mut self) -> Option<T> {
                self.0.$receive().ok()
            }
        }

        impl<T, P: Park> fmt::Debug for $name<$($lifetime,)? T, P> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(concat!(stringify!($name), " { .. }"))
            }
        }
    };
}

iterator!(Iter<'_>, recv);
iterator!(TryIter<'_>, try_recv);
iterator!(IntoIter, recv);

impl<T, P: Park> FusedIterator for Iter<'_, T, P> {}
impl<T, P: Park> FusedIterator for IntoIter<T, P> {}

impl<'a, T, P: Park> IntoIterator for &'a Receiver<T, P> {
    type Item = T;
    type IntoIter = Iter<'a, T, P>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T, P: Park> IntoIterator for Receiver<T, P> {
    type Item = T;
    type IntoIter = IntoIter<T, P>;

    fn into_iter(self) -> Self::IntoIter {
        IntoIter(self)
    }
}
