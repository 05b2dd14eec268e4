//! Probes of the global allocator. A program has only one, so each has a binary of its own.

mod churn;
mod memory;
mod speed;

pub use churn::churn;

/// Runs the probe that the command line names.
pub fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let count = |text: &str| text.parse().expect("the count is a whole number");
    match args[..] {
        ["churn"] => churn(),
        ["memory", "quiet", n] => println!("{}", memory::per_goroutine(count(n), false)),
        ["memory", "allocating", n] => println!("{}", memory::per_goroutine(count(n), true)),
        ["speed"] => speed::print(),
        _ => {
            eprintln!("usage: churn | memory quiet|allocating COUNT | speed");
            std::process::exit(2);
        }
    }
}
