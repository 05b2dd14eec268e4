//! The probes with the system allocator alone.

use std::alloc::System;

#[global_allocator]
static ALLOC: System = System;

fn main() {
    gmp_ecosystem_tests::main();
}
