//! The probes with jemalloc inside `gmp::Allocator`.

use tikv_jemallocator::Jemalloc;

#[global_allocator]
static ALLOC: gmp::Allocator<Jemalloc> = gmp::Allocator::new(Jemalloc);

fn main() {
    gmp_ecosystem_tests::main();
}
