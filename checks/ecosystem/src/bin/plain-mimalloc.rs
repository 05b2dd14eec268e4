//! The probes with mimalloc alone.

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOC: MiMalloc = MiMalloc;

fn main() {
    gmp_ecosystem_tests::main();
}
