//! The probes with the system allocator inside `gmp::Allocator`.

use std::alloc::System;

#[global_allocator]
static ALLOC: gmp::Allocator<System> = gmp::Allocator::new(System);

fn main() {
    gmp_ecosystem_tests::main();
}
