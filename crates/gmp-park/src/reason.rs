//! Why a task waits.

use std::fmt;

macro_rules! reasons {
    ($($name:ident => $text:literal,)*) => {
        /// Why a task waits, as a dump shows it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum Reason {
            $(#[doc = concat!("Shown as \"", $text, "\".")] $name,)*
        }

        impl Reason {
            /// The reason whose `as u8` value is `code`.
            pub fn from_code(code: u8) -> Option<Self> {
                [$(Self::$name),*].get(usize::from(code)).copied()
            }

            /// The reason in a few words.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                }
            }
        }
    };
}

reasons! {
    Park => "park",
    Sleep => "sleep",
    Join => "join",
    Scope => "scope",
    Future => "future",
    ChanSend => "chan send",
    ChanRecv => "chan receive",
    Select => "select",
    Mutex => "mutex",
    RwLockRead => "rwlock read",
    RwLockWrite => "rwlock write",
    Condvar => "condvar",
    Once => "once",
    WaitGroup => "wait group",
    Semaphore => "semaphore",
    IoRead => "io read",
    IoWrite => "io write",
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
