//! Learns the layout of this glibc's TCB: from the descriptions that it exports for debuggers, and
//! by looking at a thread that it made.

use std::ffi::{CStr, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{mem, ptr, slice, thread};

use gmp_stack::{Pool, Request, StackSource};

use super::list::{Lists, Node, ThreadList};
use super::{Glibc, Offsets, Tp, WORD};
use crate::OsTid;
use crate::fast::arch;
use crate::header::CACHE_LINE;
use crate::pthread::{self, Pthread, StackSpec};
use crate::threads::os_tid;

/// How long to wait for what takes microseconds. It runs out only on an unknown glibc.
const PATIENCE: Duration = Duration::from_secs(10);

fn symbol(name: &CStr) -> Result<*mut c_void, String> {
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if address.is_null() {
        return Err(format!(
            "this libc does not export {} (glibc 2.34 and later do)",
            name.to_string_lossy()
        ));
    }
    Ok(address)
}

/// The offset of a field, from its description: the width in bits, a count and the offset.
fn field(name: &CStr, size: usize) -> Result<isize, String> {
    // SAFETY: every `_thread_db_` symbol for a field is three such numbers.
    let [bits, _, offset] = unsafe { *symbol(name)?.cast::<[u32; 3]>() };
    ensure(
        bits as usize == 8 * size,
        "a field of the TCB has an unknown width",
    )?;
    Ok(offset as isize)
}

fn ensure(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// What a new thread sees of itself.
struct Sample {
    /// Its TCB as the thread starts, and again after a call to `getrandom`.
    words: Vec<usize>,
    after_random: Vec<usize>,
    tp: usize,
    tcb: usize,
    tid: OsTid,
    /// The offset of `__resp`, and its value.
    resolver_pointer: isize,
    resolver: usize,
    stack: [usize; 2],
}

extern "C" fn take_sample(sample: *mut c_void) -> *mut c_void {
    // SAFETY: the sample is lent to this thread, and its vectors are as long as the TCB. `__resp`
    // is a thread-local pointer.
    unsafe {
        let sample = &mut *sample.cast::<Sample>();
        let tp = arch::thread_pointer();
        (sample.tp, sample.tcb, sample.tid) =
            (tp.0.addr(), libc::pthread_self() as usize, os_tid());
        let tcb =
            || slice::from_raw_parts(ptr::with_exposed_provenance(sample.tcb), sample.words.len());
        let (first, len) = (tcb().as_ptr(), sample.words.len());
        sample.words.as_mut_ptr().copy_from(first, len);
        libc::getrandom([0u8].as_mut_ptr().cast(), 1, libc::GRND_NONBLOCK);
        sample.after_random.as_mut_ptr().copy_from(first, len);
        sample.resolver = *tp.at(sample.resolver_pointer);
    }
    ptr::null_mut()
}

fn sample_a_thread(tcb_size: usize, resolver_pointer: isize) -> std::io::Result<Sample> {
    let mut stacks = Vec::new();
    let pool = Pool::new();
    pool.allocate(
        Request {
            size: pthread::overhead() + (64 << 10),
            count: 1,
            prefault: 0,
        },
        &mut stacks,
    )?;
    let (bottom, size) = (stacks[0].bottom().as_ptr(), stacks[0].size());
    let words = vec![0; tcb_size / WORD];
    let stack = [bottom.addr(), size];
    let mut sample = Sample {
        after_random: words.clone(),
        words,
        tp: 0,
        tcb: 0,
        tid: 0,
        resolver_pointer,
        resolver: 0,
        stack,
    };
    // SAFETY: the stack and the sample are the thread's until the join.
    unsafe {
        let thread = stacks[0].pin_guard().and_then(|()| {
            Pthread::spawn(
                StackSpec { bottom, size },
                take_sample,
                (&raw mut sample).cast(),
            )
        });
        let joined = thread.map(Pthread::join);
        pool.release(stacks);
        joined.map(|()| sample)
    }
}

impl Sample {
    /// The offset from the thread pointer of an address.
    fn offset_of(&self, address: usize) -> isize {
        address.wrapping_sub(self.tp) as isize
    }

    fn offset_of_word(&self, index: usize) -> isize {
        self.offset_of(self.tcb + index * WORD)
    }

    fn is_in_tcb(&self, address: usize) -> bool {
        (self.tcb..self.tcb + self.words.len() * WORD).contains(&address)
    }

    /// The offset of the only place where the TCB holds these words.
    fn find(&self, pattern: &[usize]) -> Option<isize> {
        only(
            self.words
                .windows(pattern.len())
                .enumerate()
                .filter(|(_, words)| *words == pattern),
        )
        .map(|(index, _)| self.offset_of_word(index))
    }

    /// The word that `getrandom` set, if it set exactly one.
    fn random_state(&self) -> Option<isize> {
        let was_set =
            |&index: &usize| self.words[index] == 0 && self.after_random[index] > u32::MAX as usize;
        // glibc keeps it at the very end, far from the words that the kernel's rseq may change.
        only((self.words.len() - CACHE_LINE / WORD..self.words.len()).filter(was_set))
            .map(|index| self.offset_of_word(index))
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

fn thread_list() -> Result<ThreadList, String> {
    let used = field(c"_thread_db_rtld_global__dl_stack_used", size_of::<Node>())?;
    let user = field(c"_thread_db_rtld_global__dl_stack_user", size_of::<Node>())?;
    ensure(
        user == used + size_of::<Node>() as isize,
        "the lists of threads are not side by side",
    )?;
    // SAFETY: the lists are in `_rtld_global`, which is never freed. All of `Lists` is atomic.
    let list = ThreadList(unsafe { &*symbol(c"_rtld_global")?.byte_offset(used).cast::<Lists>() });
    check_lock(&list)?;
    Ok(list)
}

/// Proves that the word which we take for the list's lock is that lock: while we hold it, joining a
/// thread, which takes the thread off the list, must mark it as contended and must not finish.
fn check_lock(list: &ThreadList) -> Result<(), String> {
    extern "C" fn nothing(_: *mut c_void) -> *mut c_void {
        ptr::null_mut()
    }
    let deadline = Instant::now() + PATIENCE;
    let wait = |done: &mut dyn FnMut() -> bool| {
        while !done() && Instant::now() < deadline {
            thread::yield_now();
        }
    };
    // Relaxed: the flags carry no data.
    let (go, joined) = (AtomicBool::new(false), AtomicBool::new(false));
    let spec = StackSpec {
        bottom: ptr::null_mut(),
        size: pthread::overhead() + (64 << 10),
    };
    // SAFETY: the thread does nothing.
    let idle = unsafe { Pthread::spawn(spec, nothing, ptr::null_mut()) }
        .map_err(|error| error.to_string())?;
    let mut join = Some(|| {
        wait(&mut || go.load(Relaxed));
        idle.join();
        joined.store(true, Relaxed);
    });
    let mut run_join = || join.take().into_iter().for_each(|join| join());
    let mut job: &mut (dyn FnMut() + Send) = &mut run_join;
    extern "C" fn run(job: *mut c_void) -> *mut c_void {
        // SAFETY: the closure is lent to this thread until it is joined.
        unsafe { (*job.cast::<&mut (dyn FnMut() + Send)>())() };
        ptr::null_mut()
    }
    let spec = StackSpec {
        bottom: ptr::null_mut(),
        size: pthread::overhead() + (64 << 10),
    };
    // SAFETY: as in `run`.
    let joiner = unsafe { Pthread::spawn(spec, run, (&raw mut job).cast()) }
        .map_err(|error| error.to_string())?;

    let mut locked = None;
    wait(&mut || {
        locked = list.try_lock();
        locked.is_some()
    });
    go.store(true, Relaxed);
    let blocks = locked.is_some_and(|locked| {
        wait(&mut || locked.is_contended() || joined.load(Relaxed));
        locked.is_contended() && !joined.load(Relaxed)
    });
    joiner.join();
    ensure(
        blocks,
        "the lock of the list of threads is not where it was expected",
    )
}

pub(super) fn probe() -> Result<Glibc, String> {
    // SAFETY: each symbol has this type in every glibc that exports it.
    let (tcb_size, static_info, allocate_tls, deallocate_tls, rseq) = unsafe {
        (
            *symbol(c"_thread_db_sizeof_pthread")?.cast::<u32>() as usize,
            mem::transmute::<*mut c_void, extern "C" fn(&mut usize, &mut usize)>(symbol(
                c"_dl_get_tls_static_info",
            )?),
            mem::transmute::<*mut c_void, unsafe extern "C" fn(Tp) -> *mut c_void>(symbol(
                c"_dl_allocate_tls",
            )?),
            mem::transmute::<*mut c_void, unsafe extern "C" fn(Tp, bool)>(symbol(
                c"_dl_deallocate_tls",
            )?),
            symbol(c"__rseq_offset")
                .ok()
                .map(|offset| *offset.cast::<isize>()),
        )
    };
    let (mut static_size, mut align) = (0, 0);
    static_info(&mut static_size, &mut align);
    ensure(
        align.is_power_of_two() && tcb_size >= CACHE_LINE,
        "the size of a TCB makes no sense",
    )?;
    let (below, above) = arch::extent(static_size, tcb_size, align);

    let resolver_pointer = symbol(c"__resp")?
        .addr()
        .wrapping_sub(arch::thread_pointer().0.addr()) as isize;
    let in_block = |offset: isize| (-(below as isize)..=(above - WORD) as isize).contains(&offset);
    ensure(
        in_block(resolver_pointer) && rseq.is_none_or(in_block),
        "libc's TLS is outside the static block",
    )?;

    let sample = sample_a_thread(tcb_size, resolver_pointer).map_err(|error| error.to_string())?;
    let tcb = sample.offset_of(sample.tcb);
    ensure(
        in_block(tcb) && in_block(tcb + (tcb_size - WORD) as isize),
        "the TCB is not beside the thread pointer",
    )?;
    ensure(
        sample.is_in_tcb(sample.resolver),
        "the resolver's state is not in the TCB",
    )?;
    let offsets = Offsets {
        tcb,
        list: tcb + field(c"_thread_db_pthread_list", size_of::<Node>())?,
        tid: tcb + field(c"_thread_db_pthread_tid", size_of::<OsTid>())?,
        cancel_handling: tcb + field(c"_thread_db_pthread_cancelhandling", size_of::<i32>())?,
        start_routine: tcb + field(c"_thread_db_pthread_start_routine", WORD)?,
        dtv: tcb + field(c"_thread_db_pthread_dtvp", WORD)?,
        stack_block: sample
            .find(&sample.stack)
            .ok_or("the TCB does not record its stack")?,
        resolver_pointer,
        resolver: sample.offset_of(sample.resolver),
        rseq,
        random_state: sample.random_state(),
    };
    // SAFETY: glibc says that the field is in the TCB, of which this is a whole copy.
    let tid = unsafe {
        *sample
            .words
            .as_ptr()
            .byte_offset(offsets.tid - tcb)
            .cast::<OsTid>()
    };
    ensure(tid == sample.tid, "the TCB does not hold the thread's id")?;

    // SAFETY: glibc says that a thread's DTV pointer is here, and this is our own.
    let room = unsafe {
        let dtv = *arch::thread_pointer().at::<*const [usize; 2]>(offsets.dtv);
        ensure(!dtv.is_null(), "a thread has no DTV")?;
        (*dtv.sub(1))[0]
    };
    field(c"_thread_db_dtv_dtv", 2 * WORD)?;
    ensure(
        (1..1 << 20).contains(&room),
        "a DTV does not begin with its length",
    )?;

    // Other pointers into the sample's stack, such as the buffer to which `pthread_exit` jumps, mean
    // nothing in a context.
    let [bottom, size] = sample.stack;
    let template = sample.words.iter().map(|&word| {
        if (bottom..bottom + size).contains(&word) {
            0
        } else {
            word
        }
    });
    let self_pointers = sample
        .words
        .iter()
        .enumerate()
        .filter(|&(_, &word)| sample.is_in_tcb(word));
    Ok(Glibc {
        below,
        above,
        align: align.max(CACHE_LINE),
        offsets,
        template: template.collect(),
        self_pointers: self_pointers
            .map(|(index, &word)| (index, sample.offset_of(word)))
            .collect(),
        threads: thread_list()?,
        allocate_tls,
        deallocate_tls,
    })
}
