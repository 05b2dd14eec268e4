//! AArch64: the thread pointer is `tpidr_el0`. The TCB lies below it, and static TLS above.

use std::arch::{asm, naked_asm};
use std::ptr;

use gmp_stack::Latch;

use super::Start;
use super::glibc::Tp;
use crate::header::Raw;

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
            "adr x16, 2f",
            "stp x16, x19, [sp, #-32]!",
            "str x29, [sp, #16]",
            "mov x16, sp",
            "str x16, [x1]",
            "mov sp, x2",
            "msr tpidr_el0, x3",
            "ldp x16, x19, [sp]",
            "ldr x29, [sp, #16]",
            // Not `ret`, which would use up a prediction that belongs to the frames above.
            "br x16",
            "2:",
            // `bti j`, which marks a jump's target where that is enforced.
            "hint #36",
            "add sp, sp, #32",
            in("x1") save, in("x2") sp, in("x3") tp.0,
            inlateout("x0") latch,
            lateout("x20") _, lateout("x21") _, lateout("x22") _, lateout("x23") _, lateout("x24") _,
            lateout("x25") _, lateout("x26") _, lateout("x27") _, lateout("x28") _,
            clobber_abi("C"),
        );
    }
    latch
}

/// Writes, below `base`, what makes the first jump call `start`. Returns the stack pointer for it.
///
/// # Safety
/// `base` is aligned to 16 bytes, with a free stack below it.
pub(super) unsafe fn first_frame(base: *mut usize, context: Raw, start: Start) -> usize {
    let frame: [*const (); 4] = [root as _, context.0.as_ptr() as _, ptr::null(), start as _];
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
        ".cfi_undefined x30",
        "hint #36",
        "mov x1, x19",
        "ldr x16, [sp, #24]",
        "add sp, sp, #32",
        "blr x16",
        "brk #1",
        ".cfi_endproc",
    )
}
