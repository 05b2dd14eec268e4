//! Compares the leaves of two trees of different shape, by running two recursive walks in step.

use std::io;

use gmp_context::{Generator, Yielder};
use gmp_stack::Pool;

enum Tree {
    Leaf(u32),
    Fork(Box<Tree>, Box<Tree>),
}

impl Tree {
    /// The numbers `from..to`, with one `part` of them on the left of each fork.
    fn new(from: u32, to: u32, part: u32) -> Self {
        if to - from == 1 {
            return Self::Leaf(from);
        }
        let middle = from + ((to - from) / part).max(1);
        Self::Fork(
            Self::new(from, middle, part).into(),
            Self::new(middle, to, part).into(),
        )
    }

    fn walk(&self, out: &mut Yielder<u32>) {
        match self {
            Self::Leaf(value) => out.emit(*value),
            Self::Fork(left, right) => {
                left.walk(out);
                right.walk(out);
            }
        }
    }

    fn leaves(self) -> io::Result<Generator<u32>> {
        static STACKS: Pool = Pool::new();
        Generator::with_stack(&STACKS, 256 << 10, move |out| self.walk(out))
    }
}

fn main() -> io::Result<()> {
    let balanced = Tree::new(0, 1000, 2).leaves()?;
    let lopsided = Tree::new(0, 1000, 10).leaves()?;
    let same = balanced.eq(lopsided);
    println!(
        "same leaves: {same} (on the {} backend)",
        gmp_context::backend()?.kind
    );
    assert!(same);
    Ok(())
}
