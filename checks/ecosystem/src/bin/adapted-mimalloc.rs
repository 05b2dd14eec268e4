//! The probes with mimalloc inside `gmp::Allocator`.

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOC: gmp::Allocator<MiMalloc> = gmp::Allocator::new(MiMalloc);

fn main() {
    gmp_ecosystem_tests::main();
}
