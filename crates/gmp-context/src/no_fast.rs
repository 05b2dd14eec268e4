//! Takes the fast backend's place on targets that lack it.

#[path = "no_fast/thread_tls.rs"]
pub(crate) mod thread_tls;

pub(crate) type Fast = crate::threads::Threads;

const WHY: &str =
    "the fast backend needs Linux on x86-64 or AArch64, with glibc linked dynamically";

pub(crate) const UNAVAILABLE: Option<&str> = Some(WHY);

pub(crate) fn self_test() -> Result<(), String> {
    Err(WHY.into())
}

pub(crate) fn prefetch(_: crate::header::Raw, _: crate::header::Raw, _: &[*const u8]) {}
