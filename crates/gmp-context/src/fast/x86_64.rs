//! x86-64: the thread pointer is the `fs` base. It points at the TCB, and static TLS lies below.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::arch::{asm, naked_asm};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gmp_stack::Latch;

use super::Start;
use super::glibc::Tp;
use crate::header::Raw;

const HWCAP2_FSGSBASE: u64 = 1 << 1;
const ARCH_SET_FS: usize = 0x1002;

/// Relaxed: it is set before any context exists, and either value works.
static HAS_WRFSBASE: AtomicBool = AtomicBool::new(false);

pub(super) fn detect() {
    // SAFETY: no preconditions.
    HAS_WRFSBASE.store(
        unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0,
        Relaxed,
    );
}

/// How many bytes of a thread's block lie below and above its thread pointer, given glibc's static
/// TLS size, which here includes the TCB.
pub(super) fn extent(static_size: usize, tcb_size: usize, _align: usize) -> (usize, usize) {
    (static_size - tcb_size, tcb_size)
}

#[inline(always)]
pub(super) fn thread_pointer() -> Tp {
    let tp;
    // SAFETY: the ABI keeps the thread pointer in the word that it points at.
    unsafe { asm!("mov {}, fs:0", out(reg) tp, options(nostack, preserves_flags)) };
    Tp(tp)
}

/// # Safety
/// No other thread uses that TCB, and no frame uses TLS on both sides of the change.
#[inline(always)]
pub(super) unsafe fn set_thread_pointer(tp: Tp) {
    // SAFETY: by the contract. Both count as touching memory, so no access moves across them.
    unsafe {
        if HAS_WRFSBASE.load(Relaxed) {
            asm!("wrfsbase {}", in(reg) tp.0, options(nostack, preserves_flags));
        } else {
            set_by_system_call(tp);
        }
    }
}

/// For valgrind, old CPUs and Linux before 5.9. It bypasses libc, which might touch `errno`.
#[cold]
#[inline(never)]
unsafe fn set_by_system_call(tp: Tp) {
    // SAFETY: as for `set_thread_pointer`. The self-test has seen the call work.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") libc::SYS_arch_prctl => _, in("rdi") ARCH_SET_FS, in("rsi") tp.0,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
}

/// If the interrupted code has just made a successful `tgkill` to thread `tid` with `signal`, makes
/// that call fail instead, and says so.
pub(super) fn fail_tgkill(machine: &mut libc::mcontext_t, tid: i32, signal: i32) -> bool {
    use libc::{REG_RAX, REG_RCX, REG_RDX, REG_RIP, REG_RSI};
    let register = |name: i32| machine.gregs[name as usize];
    // `syscall` leaves its return address in `rcx`, and the arguments as they were.
    let found = register(REG_RCX) == register(REG_RIP)
        && [REG_RAX, REG_RSI, REG_RDX].map(register) == [0, tid.into(), signal.into()];
    if found {
        machine.gregs[REG_RAX as usize] = (-libc::ESRCH).into();
    }
    found
}

#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
}

/// Saves the caller's stack pointer in `save`, and goes on with stack pointer `sp` and thread pointer
/// `tp`. There, the jump that saved `sp` returns `latch`.
///
/// # Safety
/// `sp` was saved by a jump made with `tp`, or comes from [`first_frame`], and is used only once. No
/// other thread uses that stack or TCB.
#[inline(always)]
pub(super) unsafe fn jump(
    save: *mut usize,
    sp: usize,
    tp: Tp,
    mut latch: *const Latch,
) -> *const Latch {
    // SAFETY: by the contract. Each register is either saved here or declared clobbered.
    unsafe {
        asm!(
            "push rbp",
            "push rbx",
            "lea rax, [rip + 4f]",
            "push rax",
            "mov [r8], rsp",
            "mov rsp, rdx",
            "test cl, cl",
            "jz 3f",
            "wrfsbase rsi",
            "2:",
            // Not `ret`, which would use up a prediction that belongs to the frames above.
            "pop rax",
            "jmp rax",
            "3:",
            "mov rdx, rdi",
            "mov eax, {arch_prctl}",
            "mov edi, {set_fs}",
            "syscall",
            "mov rdi, rdx",
            "jmp 2b",
            "4:",
            "pop rbx",
            "pop rbp",
            arch_prctl = const libc::SYS_arch_prctl,
            set_fs = const ARCH_SET_FS,
            in("r8") save, in("rdx") sp, in("rsi") tp.0, in("cl") u8::from(HAS_WRFSBASE.load(Relaxed)),
            inlateout("rdi") latch,
            lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _,
            clobber_abi("sysv64"),
        );
    }
    latch
}

/// Writes, below `base`, what makes the first jump call `start`. Returns the stack pointer for it.
///
/// # Safety
/// `base` is aligned to 16 bytes, with a free stack below it.
pub(super) unsafe fn first_frame(base: *mut usize, context: Raw, start: Start) -> usize {
    let frame: [*const (); 4] = [root as _, context.0.as_ptr() as _, start as _, ptr::null()];
    // SAFETY: by the contract.
    unsafe {
        let sp = base.sub(frame.len());
        sp.cast::<[*const (); 4]>().write(frame);
        sp.expose_provenance()
    }
}

/// The frame at which a context's backtraces end, by unwind tables or by frame pointers.
#[unsafe(naked)]
unsafe extern "C" fn root() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined rip",
        "pop rsi",
        "pop rax",
        "pop rbp",
        "call rax",
        "ud2",
        ".cfi_endproc",
    )
}
