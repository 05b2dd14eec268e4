//! x86-64: the thread pointer is the `fs` base. It points at the TCB, and static TLS lies below.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::arch::{asm, naked_asm};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::glibc::Tp;
use crate::header::Raw;

/// Where the program's own thread-locals begin, from the thread pointer.
pub(super) const PROGRAM_TLS: isize = -64;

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

#[inline(always)]
pub(super) fn stack_pointer() -> usize {
    let sp;
    // SAFETY: it only reads a register. Without `nostack`, the frame is set up by then and has no
    // red zone.
    unsafe { asm!("mov {}, rsp", out(reg) sp, options(nomem, preserves_flags)) };
    sp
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

/// Calls `run(context)` from a frame at which backtraces end, by unwind tables or frame pointers.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn call_as_root(context: Raw, run: unsafe extern "C" fn(Raw)) {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined rip",
        "push rbp",
        ".cfi_adjust_cfa_offset 8",
        "xor ebp, ebp",
        "call rsi",
        "pop rbp",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
    )
}
