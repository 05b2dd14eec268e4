//! A stack's latch has one holder at a time, and each sees what the last did on the stack.
#![cfg(loom)]

use gmp_stack::{Latch, Pool, Request, StackSource};
use loom::cell::Cell;
use std::sync::Arc;

/// One thread resumes the stack again and again, while another comes to trim it.
fn resume_against_a_visit() {
    let (pool, mut stacks) = (Pool::new(), Vec::new());
    let request = Request {
        size: 32 << 10,
        count: 1,
        prefault: 0,
    };
    pool.allocate(request, &mut stacks).unwrap();
    loom::model(move || {
        #[allow(clippy::arc_with_non_send_sync)]
        let shared = Arc::new((Latch::new(&stacks[0]), Cell::new(0)));
        let use_if = |acquired: bool, (latch, uses): &(Latch, Cell<u8>)| {
            if acquired {
                uses.set(uses.get() + 1);
                // SAFETY: we hold it.
                unsafe { Latch::release(latch) };
            }
            u8::from(acquired)
        };
        let own = Arc::clone(&shared);
        let visitor = loom::thread::spawn(move || use_if(own.0.try_acquire(), &own));
        // SAFETY: only this thread acquires in turn.
        let resume = || use_if(unsafe { shared.0.try_acquire_in_turn() }, &shared);
        let uses = resume() + resume() + visitor.join().unwrap();
        assert!(uses > 0);
        assert_eq!(shared.1.get(), uses);
    });
}

#[test]
fn a_resume_against_a_visit() {
    resume_against_a_visit();
}

#[test]
fn a_resume_that_uses_no_atomics_against_a_visit() {
    gmp_bias::enable();
    resume_against_a_visit();
}
