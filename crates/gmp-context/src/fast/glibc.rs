//! Everything that relies on glibc's private parts is in this module and its two children.
//!
//! A context's TCB (glibc's `struct pthread`) is a copy of one that glibc made for a real thread.
//! [`probe`] takes that template and finds the few fields that differ from thread to thread.

mod list;
mod probe;

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;

use self::list::{Node, ThreadList};
use super::arch;
use crate::OsTid;
use crate::header::CACHE_LINE;

const WORD: usize = size_of::<usize>();
/// About what a context takes from malloc.
const DTV_BYTES: usize = 160;
/// In `cancelhandling`. `setuid` and its kin send no signal for a TCB that has it, and
/// `pthread_cancel` has no effect on one.
const EXITING: c_int = 1 << 4;
/// In the rseq area's `cpu_id`: the kernel does not update this area, so ask it for the CPU.
const RSEQ_UNREGISTERED: i32 = -2;

/// A value of the thread pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Tp(pub(super) *mut u8);

impl Tp {
    fn at<T>(self, offset: isize) -> *mut T {
        self.0.wrapping_offset(offset).cast()
    }
}

/// Where things are, in bytes from the thread pointer.
struct Offsets {
    tcb: isize,
    list: isize,
    tid: isize,
    cancel_handling: isize,
    start_routine: isize,
    /// The pointer to the DTV, which says where each library's TLS is.
    dtv: isize,
    /// The stack's lowest address, and in the next word its size.
    stack_block: isize,
    /// The thread-local `__resp`, and the resolver state in the TCB to which it points.
    resolver_pointer: isize,
    resolver: isize,
    /// From glibc 2.35.
    rseq: Option<isize>,
    /// From glibc 2.41, where the kernel has `getrandom` in its vDSO.
    random_state: Option<isize>,
}

/// What this process's glibc needs in order to take a context for a thread.
pub(super) struct Glibc {
    /// The bytes of TCB and static TLS below and above the thread pointer, and its alignment.
    below: usize,
    above: usize,
    align: usize,
    offsets: Offsets,
    template: Vec<usize>,
    /// The words of the template that point into the TCB, and where to.
    self_pointers: Vec<(usize, isize)>,
    threads: ThreadList,
    allocate_tls: unsafe extern "C" fn(Tp) -> *mut c_void,
    deallocate_tls: unsafe extern "C" fn(Tp, bool),
}

static GLIBC: OnceLock<Glibc> = OnceLock::new();

/// Stands in a context's TCB as its start routine, by which it is told from a thread's.
static CONTEXT_MARK: u8 = 0;

impl Glibc {
    pub(super) fn init() -> Result<(), String> {
        let glibc = probe::probe()?;
        GLIBC.get_or_init(|| glibc);
        Ok(())
    }

    pub(super) fn try_get() -> Option<&'static Self> {
        GLIBC.get()
    }

    pub(super) fn get() -> &'static Self {
        Self::try_get().expect("the self-test comes first")
    }

    /// The most that [`Self::place_below`] uses below a cache-aligned ceiling.
    pub(super) fn footprint(&self) -> usize {
        self.above.next_multiple_of(CACHE_LINE)
            + (self.align - CACHE_LINE)
            + self.below.next_multiple_of(CACHE_LINE)
    }

    /// The thread pointer and the lowest address of a block that ends by `ceiling`. The block
    /// includes the surplus that a later `dlopen` fills.
    pub(super) fn place_below(&self, ceiling: usize) -> (usize, usize) {
        let tp = (ceiling - self.above) & !(self.align - 1);
        (tp, tp - self.below)
    }

    /// # Safety
    /// The block round `tp` is as [`Self::place_below`] gave it, and is not in use.
    pub(super) unsafe fn write_tcb(&self, tp: Tp, tid: OsTid, frames: Range<usize>) {
        let offsets = &self.offsets;
        let tcb = tp.at::<usize>(offsets.tcb);
        // SAFETY: the probe checked that all of these lie in the block.
        unsafe {
            tcb.copy_from_nonoverlapping(self.template.as_ptr(), self.template.len());
            for &(word, target) in &self.self_pointers {
                tcb.add(word).write(tp.at::<u8>(target).expose_provenance());
            }
            self.set_tid(tp, tid);
            *tp.at::<c_int>(offsets.cancel_handling) |= EXITING;
            tp.at::<*const u8>(offsets.start_routine)
                .write(&CONTEXT_MARK);
            tp.at::<[usize; 2]>(offsets.stack_block)
                .write([frames.start, frames.len()]);
        }
    }

    /// Puts TCBs on glibc's list of threads and initialises their TLS. Returns for how many, from
    /// the first, there was memory; the rest are not registered.
    ///
    /// The order matters. `dlopen` holds the lock that `_dl_allocate_tls` takes while it adds a
    /// library and initialises its TLS for the threads on the list. So either it comes first, and
    /// `_dl_allocate_tls` sees the library, or it comes second, and sees the TCB.
    ///
    /// # Safety
    /// Each was written by [`Self::write_tcb`], and stays until it is unregistered.
    pub(super) unsafe fn register(&self, tps: &[Tp]) -> usize {
        gmp_stack::expect_malloc(tps.len() * DTV_BYTES);
        // SAFETY: by the contract; the offsets are the probe's.
        unsafe {
            self.threads.append(self.nodes(tps));
            for (done, &tp) in tps.iter().enumerate() {
                if (self.allocate_tls)(tp).is_null() {
                    self.threads.remove(self.nodes(&tps[done..]));
                    return done;
                }
                shrink_dtv(tp.at(self.offsets.dtv));
                tp.at::<*mut u8>(self.offsets.resolver_pointer)
                    .write(tp.at(self.offsets.resolver));
                if let Some(rseq) = self.offsets.rseq {
                    tp.at::<[i32; 2]>(rseq).write([0, RSEQ_UNREGISTERED]);
                }
            }
        }
        tps.len()
    }

    /// # Safety
    /// Each is registered, and no thread uses it any more.
    pub(super) unsafe fn unregister(&self, tps: &[Tp]) {
        // SAFETY: by the contract. `false` leaves the block itself to us.
        unsafe {
            self.threads.remove(self.nodes(tps));
            tps.iter().for_each(|&tp| (self.deallocate_tls)(tp, false));
        }
    }

    fn nodes(&self, tps: &[Tp]) -> impl Iterator<Item = *mut Node> {
        tps.iter().map(|tp| tp.at(self.offsets.list))
    }

    /// # Safety
    /// `tp` is a context's, which is running on this thread or not at all.
    pub(super) unsafe fn set_tid(&self, tp: Tp, tid: OsTid) {
        // SAFETY: by the contract.
        unsafe { tp.at::<OsTid>(self.offsets.tid).write_volatile(tid) };
    }

    /// Moves this thread onto a finished context's TCB, for the rest of its life.
    ///
    /// # Safety
    /// No other thread uses that TCB. The caller is a start routine that returns at once.
    #[inline(never)]
    pub(super) unsafe fn exit_as(&self, tp: Tp) {
        // SAFETY: by the contract.
        unsafe {
            // This is the one thing that glibc frees from the thread's own TCB, whatever the TP.
            if let Some(state) = self.offsets.random_state {
                ptr::swap(tp.at::<usize>(state), arch::thread_pointer().at(state));
            }
            arch::set_thread_pointer(tp);
        }
    }

    /// # Safety
    /// `tp` is a live thread's or context's.
    pub(super) unsafe fn is_context(&self, tp: Tp) -> bool {
        // SAFETY: by the contract.
        ptr::eq(
            unsafe { *tp.at::<*const u8>(self.offsets.start_routine) },
            &CONTEXT_MARK,
        )
    }

    /// The addresses for frames, if `thread` is a context.
    ///
    /// # Safety
    /// `thread` is a live thread or context.
    pub(super) unsafe fn frames_of(&self, thread: libc::pthread_t) -> Option<Range<usize>> {
        let tp = Tp(ptr::with_exposed_provenance_mut::<u8>(thread as usize)
            .wrapping_offset(-self.offsets.tcb));
        // SAFETY: a `pthread_t` is the address of a TCB.
        unsafe {
            let [start, len] = self
                .is_context(tp)
                .then(|| *tp.at::<[usize; 2]>(self.offsets.stack_block))?;
            Some(start..start + len)
        }
    }

    /// The real thread with this id. It uses no TLS.
    ///
    /// # Safety
    /// Some thread holds the list's lock throughout.
    pub(super) unsafe fn find_thread(&self, tid: OsTid) -> Option<Tp> {
        // SAFETY: the list cannot change, and holds only live TCBs. Contexts come last on it, so the
        // search ends before it reaches them.
        unsafe {
            self.threads
                .nodes()
                .map(|node| Tp(node.cast::<u8>().wrapping_offset(-self.offsets.list)))
                .find(|&tp| {
                    tp.at::<OsTid>(self.offsets.tid).read_volatile() == tid && !self.is_context(tp)
                })
        }
    }
}

/// glibc leaves room in a new DTV for 14 more libraries, and grows it when that runs out. Room for two
/// saves about 200 bytes a context.
///
/// An entry is two words. The allocation holds the number of libraries that fit, then the generation
/// (to which the TCB points), and then an entry for each library, which is zero if there is none.
///
/// # Safety
/// `pointer` is in a TCB that has just been given its DTV, and is not in use.
unsafe fn shrink_dtv(pointer: *mut *mut [usize; 2]) {
    const SPARE: usize = 2;
    // SAFETY: by the contract and the layout above. glibc uses the same `malloc` as we do.
    unsafe {
        let old = (*pointer).sub(1);
        let room = (*old)[0];
        let used = (1..=room)
            .rfind(|&library| *old.add(1 + library) != [0; 2])
            .unwrap_or(0);
        let room = room.min(used + SPARE);
        let new = libc::malloc((2 + room) * size_of::<[usize; 2]>()).cast::<[usize; 2]>();
        if !new.is_null() {
            new.copy_from_nonoverlapping(old, 2 + room);
            (*new)[0] = room;
            *pointer = new.add(1);
            libc::free(old.cast());
        }
    }
}

/// Does what glibc does first on a new thread: it points the `ctype` tables at the locale's.
pub(super) fn enter_first_time() {
    const LC_GLOBAL_LOCALE: libc::locale_t = ptr::without_provenance_mut(usize::MAX);
    // SAFETY: the global locale is always valid.
    unsafe { libc::uselocale(LC_GLOBAL_LOCALE) };
}
