//! Backtraces of waiting goroutines.

use crate::sched::{Context, pool};
use std::collections::HashMap;
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;
use std::{env, ptr};

/// The outermost frames of a deeper stack are left out.
const DEEPEST: usize = 128;
/// The crates whose frames lie between the user's and the switch, or below the user's.
const RUNTIME_CRATES: [&str; 9] = [
    "gmp",
    "gmp_context",
    "gmp_netpoll",
    "gmp_park",
    "gmp_proc",
    "gmp_stack",
    "gmp_sync",
    "backtrace",
    "lock_api",
];

/// What only switches stacks or walks them.
const MACHINERY: [&str; 5] = [
    "gmp::sched::",
    "gmp::inspect::",
    "gmp_context::",
    "gmp_stack::",
    "backtrace::",
];

/// Takes backtraces, and symbolises each different one once.
#[derive(Default)]
pub(super) struct Stacks {
    addresses: Vec<usize>,
    known: HashMap<Vec<usize>, Arc<str>>,
}

impl Stacks {
    /// The backtrace of goroutine `id`, if it still waits in `context`.
    pub(super) fn of(&mut self, context: Context, id: u64) -> Option<Arc<str>> {
        self.walk(context, id)?;
        if !self.known.contains_key(&self.addresses) {
            let text = describe(&self.addresses).into();
            self.known.insert(self.addresses.clone(), text);
        }
        self.known.get(&self.addresses).cloned()
    }

    fn walk(&mut self, context: Context, id: u64) -> Option<()> {
        // Allocating on the goroutine's TLS could make an allocator set up a heap for it.
        let addresses = &mut self.addresses;
        addresses.clear();
        addresses.reserve(DEEPEST);
        let mut claimed = pool::try_claim(context)?;
        // SAFETY: a claimed context is not retired, and a goroutine in it cannot run, let alone end.
        let (slot, g) = unsafe { (context.body(), context.body().g()?) };
        slot.reason().filter(|_| g.id() == id)?;
        // SAFETY: the system's unwinder is thread-safe. Only symbolising needs the crate's lock.
        let visited = claimed.visit(&mut || unsafe {
            backtrace::trace_unsynchronized(|frame| {
                addresses.push(frame.ip().addr());
                addresses.len() < DEEPEST
            });
        });
        // The unwinder's pages would more than double the memory of a waiting goroutine.
        claimed.trim();
        visited.then_some(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Runtime,
    Std,
    User,
}

struct Frame {
    name: String,
    place: Option<String>,
    origin: Origin,
}

/// Inlined functions may have no path in their name, and without debug information there is no file.
fn origin(name: &str, file: Option<&Path>) -> Origin {
    let path = name.trim_start_matches(['<', '&']);
    let krate = path.split_once("::").map_or("", |(krate, _)| krate);
    let package = file.and_then(|file| {
        let source = file.ancestors().find(|dir| dir.ends_with("src"))?;
        let directory = source.parent()?.file_name()?.to_str()?;
        let unversioned = directory.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        Some(unversioned.trim_end_matches('-').replace('-', "_"))
    });
    match package.as_deref().unwrap_or(krate) {
        name if RUNTIME_CRATES.contains(&name) => Origin::Runtime,
        "std" | "core" | "alloc" => Origin::Std,
        _ if name == "__rust_try" => Origin::Std,
        _ => Origin::User,
    }
}

fn symbolise(address: usize, frames: &mut Vec<Frame>) {
    let (before, here) = (frames.len(), env::current_dir().unwrap_or_default());
    backtrace::resolve(ptr::without_provenance_mut(address), |symbol| {
        let Some(name) = symbol.name().map(|name| format!("{name:#}")) else {
            return;
        };
        let place = symbol.filename().zip(symbol.lineno()).map(|(file, line)| {
            let file = file.strip_prefix(&here).unwrap_or(file);
            format!("{}:{line}", file.display())
        });
        let origin = origin(&name, symbol.filename());
        frames.push(Frame {
            name,
            place,
            origin,
        });
    });
    if frames.len() == before && address != 0 {
        frames.push(Frame {
            name: format!("{address:#x}"),
            place: None,
            origin: Origin::User,
        });
    }
}

/// The user's frames and the call that they wait in, or all of them if none is the user's.
fn of_interest(frames: &[Frame], is_whole: bool) -> &[Frame] {
    let is = |origin| move |frame: &Frame| frame.origin == origin;
    // Beyond the context's root there is only the start of a stand-in thread.
    let root = frames.iter().rposition(is(Origin::Runtime));
    let frames = &frames[..root.filter(|_| is_whole).unwrap_or(frames.len())];
    let first = frames.iter().position(is(Origin::User));
    match first.zip(frames.iter().rposition(is(Origin::User))) {
        Some((first, last)) => &frames[first.saturating_sub(1)..=last],
        None => frames,
    }
}

/// One line for each frame, innermost first.
fn describe(addresses: &[usize]) -> String {
    let mut frames = Vec::new();
    for &address in addresses {
        symbolise(address, &mut frames);
    }
    let is_whole = addresses.len() < DEEPEST;
    let frames = of_interest(&frames, is_whole);
    let has_user = frames.iter().any(|frame| frame.origin == Origin::User);
    let is_noise = |frame: &Frame| {
        let is_machinery = MACHINERY.iter().any(|module| frame.name.contains(module));
        // An inlined function has no path in its name, and says little without one.
        let is_bare = !frame
            .name
            .split('<')
            .next()
            .is_some_and(|path| path.is_empty() || path.contains("::"));
        match has_user {
            true => frame.origin == Origin::Std && is_bare && !ptr::eq(frame, &frames[0]),
            false => is_machinery || frame.origin == Origin::Std || is_bare,
        }
    };
    let mut text = String::new();
    for frame in frames.iter().filter(|frame| !is_noise(frame)) {
        _ = match frame
            .place
            .as_ref()
            .filter(|_| frame.origin == Origin::User)
        {
            Some(place) => writeln!(text, "{} at {place}", frame.name),
            None => writeln!(text, "{}", frame.name),
        };
    }
    if !is_whole {
        text.push_str("...\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_told_apart_by_file_or_else_by_name() {
        for (name, file, right) in [
            ("park", "/x/gmp-sync-0.1.0/src/a/b.rs", Origin::Runtime),
            ("main", "/x/gmp-demo/src/main.rs", Origin::User),
            ("main", "/x/gmp/examples/a.rs", Origin::User),
            ("call_once", "/rustc/1/library/core/src/ops.rs", Origin::Std),
            ("<&gmp::net::TcpStream as Read>::read", "", Origin::Runtime),
            ("gmpx::main", "", Origin::User),
            ("sqlite3_step", "", Origin::User),
        ] {
            let file = Some(Path::new(file)).filter(|_| !file.is_empty());
            assert_eq!(origin(name, file), right, "{name} in {file:?}");
        }
    }
}
