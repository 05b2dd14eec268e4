//! Shows a stack's memory growing as it is used, and shrinking when it is trimmed.

use std::io;

use gmp_stack::{Pool, Request, Stack, StackSource, page_size};

fn report(when: &str, stack: &Stack) {
    let mut pages = vec![0u8; stack.size() / page_size()];
    // SAFETY: the stack is mapped, and there is one byte for each of its pages.
    unsafe {
        libc::mincore(
            stack.bottom().as_ptr().cast(),
            stack.size(),
            pages.as_mut_ptr().cast(),
        )
    };
    let resident = pages.iter().filter(|&&page| page & 1 != 0).count();
    println!(
        "{when:>13}: {resident:3} of {} pages in memory",
        pages.len()
    );
}

fn main() -> io::Result<()> {
    const DEPTH: usize = 800 << 10;
    let (pool, mut stacks) = (Pool::new(), Vec::new());
    pool.allocate(
        Request {
            size: 1 << 20,
            count: 1,
            prefault: 0,
        },
        &mut stacks,
    )?;
    let stack = &mut stacks[0];
    stack.pin_guard()?;
    report("new", stack);

    // SAFETY: the bytes are in the stack, which is ours.
    unsafe { stack.top().sub(DEPTH).write_bytes(1, DEPTH) };
    report("800 KiB deep", stack);

    // SAFETY: nothing below the top 100 bytes is used again.
    unsafe { stack.trim(stack.range().end - 100) };
    report("trimmed", stack);

    // SAFETY: it came from this pool, and is no longer used.
    unsafe { pool.release(stacks) };
    Ok(())
}
