//! Programs that must not compile. `TRYBUILD=overwrite` records the compiler's messages anew.

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
