//! Decides whether the fast backend works in this process, by trying it.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fmt, mem, ptr};

use gmp_stack::Pool;

use super::glibc::Glibc;
use super::{arch, setxid, tids};
use crate::header::Raw;
use crate::life::create_on;
use crate::{BackendKind, Body, Context, leave, retire};

const CONTEXTS: usize = 2;
const FRESH: usize = 0x5eed;

/// Relaxed: `retire` joins the threads that count.
static DESTRUCTORS_RUN: AtomicUsize = AtomicUsize::new(0);
static FAILURE: Mutex<Option<&str>> = Mutex::new(None);

struct Marked(Cell<usize>);

impl Drop for Marked {
    fn drop(&mut self) {
        DESTRUCTORS_RUN.fetch_add(1, Relaxed);
    }
}

thread_local! {
    static MARK: Marked = const { Marked(Cell::new(FRESH)) };
}

unsafe extern "C" {
    fn __res_state() -> *mut c_void;
}

fn expect(holds: bool, otherwise: &'static str) {
    if let (false, Ok(mut failure)) = (holds, FAILURE.lock()) {
        failure.get_or_insert(otherwise);
    }
}

/// The id that glibc records as the owner of a mutex which the caller locks.
fn owner_id() -> c_int {
    let mut mutex = libc::PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    // SAFETY: the mutex is local. The public header has `__owner` as its third `int`.
    unsafe {
        libc::pthread_mutex_lock(&mut mutex);
        let [_, _, owner] = mem::transmute_copy::<_, [c_int; 3]>(&mutex);
        expect(
            libc::pthread_mutex_unlock(&mut mutex) == 0,
            "a context cannot unlock its own mutex",
        );
        owner
    }
}

struct Trial {
    number: usize,
}

impl Body for Trial {
    const STACK_SETTING: &'static str = "GMP_BACKEND=threads";

    fn run(this: Context<Self>) {
        // SAFETY: we run in `this`, and the libc calls have no preconditions.
        unsafe {
            let number = this.body().number;
            let stack = Raw::current().map_or(0..0, |raw| raw.cold().stack.range());
            let near = |address: usize| stack.contains(&address);
            expect(
                near(libc::pthread_self() as usize),
                "a context is not a thread of its own",
            );
            expect(
                near(libc::__errno_location().addr()),
                "a context shares errno",
            );
            expect(
                near(__res_state().addr()),
                "a context shares the resolver's state",
            );
            expect(owner_id() >= tids::FIRST, "a context has no id of its own");
            expect(
                libc::toupper(c_int::from(b'a')) == c_int::from(b'A'),
                "a context has no locale",
            );
            expect(
                MARK.with(|mark| mark.0.replace(number)) == FRESH,
                "a context's TLS is not fresh",
            );
            libc::free(std::hint::black_box(libc::malloc(1)));
            leave(this);
            expect(
                MARK.with(|mark| mark.0.get()) == number,
                "contexts share TLS",
            );
        }
    }

    fn describe(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        out.write_str("the self-test")
    }
}

pub(crate) fn self_test() -> Result<(), String> {
    arch::detect();
    Glibc::init()?;
    setxid::wrap_handler()?;

    let mut contexts = Vec::new();
    let mut number = 0;
    let make = || {
        number += 1;
        Trial { number }
    };
    create_on(
        BackendKind::Fast,
        Pool::global(),
        256 << 10,
        CONTEXTS,
        make,
        &mut contexts,
    )
    .map_err(|error| error.to_string())?;
    let home = arch::thread_pointer();
    // SAFETY: the contexts are ours alone, and each returns when it is resumed the second time.
    unsafe {
        contexts.iter().for_each(|context| context.claim().enter());
        retire(contexts.iter().map(|context| context.claim()).collect());
    }
    expect(
        ptr::eq(arch::thread_pointer().0, home.0),
        "the thread pointer was not restored",
    );
    expect(
        DESTRUCTORS_RUN.load(Relaxed) == contexts.len(),
        "a context's destructors do not run",
    );
    FAILURE
        .lock()
        .map_or(None, |failure| *failure)
        .map_or(Ok(()), |why| Err(why.into()))
}
