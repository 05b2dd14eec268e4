//! AArch64: the thread pointer is `tpidr_el0`. The TCB lies below it, and static TLS above.

use std::arch::{asm, naked_asm};

use super::glibc::Tp;
use crate::header::Raw;

/// Where the program's own thread-locals go on, past the thread pointer's cache line.
pub(super) const PROGRAM_TLS: isize = 64;

pub(super) fn detect() {}

/// How many bytes of a thread's block lie below and above its thread pointer, given glibc's static
/// TLS size, which here leaves out the TCB.
pub(super) fn extent(static_size: usize, tcb_size: usize, align: usize) -> (usize, usize) {
    (tcb_size.next_multiple_of(align), static_size)
}

#[inline(always)]
pub(super) fn thread_pointer() -> Tp {
    let tp;
    // SAFETY: it only reads a register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) tp, options(nostack, preserves_flags)) };
    Tp(tp)
}

/// # Safety
/// No other thread uses that TCB, and no frame uses TLS on both sides of the change.
#[inline(always)]
pub(super) unsafe fn set_thread_pointer(tp: Tp) {
    // SAFETY: by the contract. It counts as touching memory, so no access moves across it.
    unsafe { asm!("msr tpidr_el0, {}", in(reg) tp.0, options(nostack, preserves_flags)) };
}

#[inline(always)]
pub(super) fn stack_pointer() -> usize {
    let sp;
    // SAFETY: it only reads a register. Without `nostack`, the frame is set up by then.
    unsafe { asm!("mov {}, sp", out(reg) sp, options(nomem, preserves_flags)) };
    sp
}

/// If the interrupted code has just made a successful `tgkill` to thread `tid` with `signal`, makes
/// that call fail instead, and says so.
pub(super) fn fail_tgkill(machine: &mut libc::mcontext_t, tid: i32, signal: i32) -> bool {
    let expected = [libc::SYS_tgkill, 0, tid.into(), signal.into()];
    let found = [8, 0, 1, 2].map(|number| machine.regs[number] as i64) == expected;
    if found {
        machine.regs[0] = i64::from(-libc::ESRCH) as u64;
    }
    found
}

#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe {
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
    };
}

/// Calls `run(context)` from a frame at which backtraces end, by unwind tables or frame pointers.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn call_as_root(context: Raw, run: unsafe extern "C" fn(Raw)) {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined x30",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_adjust_cfa_offset 16",
        "mov x29, xzr",
        "blr x1",
        "ldp x29, x30, [sp], #16",
        ".cfi_adjust_cfa_offset -16",
        "ret",
        ".cfi_endproc",
    )
}
