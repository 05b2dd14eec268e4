//! The probes with jemalloc alone.

use tikv_jemallocator::Jemalloc;

#[global_allocator]
static ALLOC: Jemalloc = Jemalloc;

fn main() {
    gmp_ecosystem_tests::main();
}
