//! Prints the tables of docs/allocators.md, from the probes in each allocator's binary.

use std::process::Command;

const PROGRAMS: [(&str, &str); 6] = [
    ("system", env!("CARGO_BIN_EXE_plain-system")),
    ("system, adapted", env!("CARGO_BIN_EXE_adapted-system")),
    ("mimalloc", env!("CARGO_BIN_EXE_plain-mimalloc")),
    ("mimalloc, adapted", env!("CARGO_BIN_EXE_adapted-mimalloc")),
    ("jemalloc", env!("CARGO_BIN_EXE_plain-jemalloc")),
    ("jemalloc, adapted", env!("CARGO_BIN_EXE_adapted-jemalloc")),
];

fn probe<const N: usize>(args: impl Fn(&str) -> [&'static str; N]) -> [String; 6] {
    PROGRAMS.map(|(name, program)| {
        let args = args(name);
        let output = Command::new(program).args(args).output().unwrap();
        assert!(output.status.success(), "{program} {args:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    })
}

fn row(name: &str, cells: [&str; 6]) {
    println!("| {name} | {} |", cells.join(" | "));
}

fn heading(unit: &str) {
    println!();
    row(unit, PROGRAMS.map(|(name, _)| name));
    row("---", ["---:"; 6]);
}

fn main() {
    heading("bytes per goroutine");
    for kind in ["quiet", "allocating"] {
        let cells = probe(|name| match (name, kind) {
            // As many as the others would take gigabytes.
            ("mimalloc", "allocating") => ["memory", kind, "1000"],
            _ => ["memory", kind, "10000"],
        });
        row(kind, cells.each_ref().map(String::as_str));
    }
    heading("ns to allocate and free");
    let outputs = probe(|_| ["speed"]);
    let mut columns = outputs.each_ref().map(|output| {
        let lines = output.lines();
        lines.map(|line| line.split_once('\t').unwrap())
    });
    for (name, _) in columns[0].clone() {
        let cells = columns.each_mut().map(|column| column.next().unwrap().1);
        row(name, cells);
    }
}
