//! Values that belong to one goroutine.
//!
//! A goroutine has its own TLS already, so each value is a thread-local that is emptied at the end.

use crate::sched::{Current, contain};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::{error, fmt, ptr, thread};

thread_local! {
    static HAS_VALUES: Cell<bool> = const { Cell::new(false) };
    static IN_USE: RefCell<Vec<&'static dyn Clear>> = const { RefCell::new(Vec::new()) };
    /// The keys whose values the goroutine has dropped, while it ends.
    static DROPPED: RefCell<Vec<*const ()>> = const { RefCell::new(Vec::new()) };
}

/// Declares values of which each goroutine has its own, with the syntax of [`thread_local!`].
///
/// Unlike a thread-local, which a later goroutine may inherit, each starts fresh and is dropped
/// before its goroutine can be joined. On a plain thread it is a thread-local.
///
/// ```
/// gmp::goroutine_local! {
///     static DEPTH: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
/// }
/// gmp::go(|| DEPTH.set(7)).join().unwrap();
/// assert_eq!(gmp::go(|| DEPTH.get()).join().unwrap(), 0);
/// ```
#[macro_export]
macro_rules! goroutine_local {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $init:expr);* $(;)?) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::LocalKey<$type> = {
            ::std::thread_local! {
                static __GMP_VALUE: ::std::cell::RefCell<::std::option::Option<::std::rc::Rc<$type>>> =
                    const { ::std::cell::RefCell::new(::std::option::Option::None) };
            }
            $crate::LocalKey::new(__GMP_VALUE, || $init)
        };
    )*};
}

/// A value from [`goroutine_local!`], with the methods of [`std::thread::LocalKey`].
pub struct LocalKey<T: 'static> {
    value: thread::LocalKey<RefCell<Option<Rc<T>>>>,
    init: fn() -> T,
}

/// The goroutine or thread is ending, and has dropped the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AccessError;

impl fmt::Display for AccessError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the goroutine-local value has been dropped")
    }
}

impl error::Error for AccessError {}

trait Clear {
    fn clear(&'static self);
}

impl<T> Clear for LocalKey<T> {
    fn clear(&'static self) {
        drop(self.value.take());
    }
}

/// At a goroutine's end.
#[inline]
pub(crate) fn drop_values() {
    #[cold]
    fn drop_all() {
        // A destructor may use other values, and they then join the list.
        while let Some(key) = IN_USE.with_borrow_mut(Vec::pop) {
            DROPPED.with_borrow_mut(|keys| keys.push(ptr::from_ref(key).cast()));
            contain(|| key.clear());
        }
        DROPPED.with_borrow_mut(Vec::clear);
        HAS_VALUES.set(false);
    }
    if HAS_VALUES.get() {
        drop_all();
    }
}

impl<T> LocalKey<T> {
    #[doc(hidden)]
    pub const fn new(value: thread::LocalKey<RefCell<Option<Rc<T>>>>, init: fn() -> T) -> Self {
        Self { value, init }
    }

    /// Lends this goroutine's value, which is made on first use.
    ///
    /// # Panics
    ///
    /// If the goroutine or thread is ending and has dropped the value.
    pub fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        self.try_with(f)
            .expect("a goroutine-local value is used after it has been dropped")
    }

    /// As [`with`](Self::with).
    ///
    /// # Errors
    ///
    /// If the goroutine or thread is ending and has dropped the value.
    pub fn try_with<R>(&'static self, f: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
        let value = self.value.try_with(|value| value.borrow().clone());
        let value = value.map_err(|_| AccessError)?;
        Ok(f(&*value.map_or_else(|| self.initialize(), Ok)?))
    }

    #[cold]
    fn initialize(&'static self) -> Result<Rc<T>, AccessError> {
        // Making it again for its own destructor would never end.
        let key = ptr::from_ref(self).cast();
        if HAS_VALUES.get() && DROPPED.with_borrow(|keys| keys.contains(&key)) {
            return Err(AccessError);
        }
        let value = Rc::new((self.init)());
        drop(self.value.replace(Some(Rc::clone(&value))));
        if Current::get().is_some() {
            HAS_VALUES.set(true);
            IN_USE.with_borrow_mut(|keys| keys.push(self));
        }
        Ok(value)
    }
}

impl<T> LocalKey<Cell<T>> {
    /// Sets the value.
    pub fn set(&'static self, value: T) {
        self.with(|cell| cell.set(value));
    }

    /// A copy of the value.
    pub fn get(&'static self) -> T
    where
        T: Copy,
    {
        self.with(Cell::get)
    }

    /// Takes the value, and leaves the default.
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(Cell::take)
    }

    /// Sets the value, and returns the previous one.
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

impl<T> LocalKey<RefCell<T>> {
    /// Lends the value.
    pub fn with_borrow<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        self.with(|cell| f(&cell.borrow()))
    }

    /// Lends the value for changing.
    pub fn with_borrow_mut<R>(&'static self, f: impl FnOnce(&mut T) -> R) -> R {
        self.with(|cell| f(&mut cell.borrow_mut()))
    }

    /// Sets the value.
    pub fn set(&'static self, value: T) {
        drop(self.replace(value));
    }

    /// Takes the value, and leaves the default.
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(RefCell::take)
    }

    /// Sets the value, and returns the previous one.
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

impl<T> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}
