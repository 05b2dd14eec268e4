//! libc, and a C library that is loaded while goroutines wait.

use crate::support::{child, isolated, run_on, scaled};
use crate::{crowd, wait};
use std::ffi::{CStr, CString, c_int};
use std::net::{Ipv4Addr, ToSocketAddrs};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// Builds and loads `library.c` on the first call, and finds a function in it.
///
/// # Safety
///
/// `F` is a pointer to a function of that one's type.
unsafe fn function<F>(name: &CStr) -> F {
    static HANDLE: OnceLock<usize> = OnceLock::new();
    let handle = *HANDLE.get_or_init(|| {
        let path = format!("{}/{}.so", env!("CARGO_TARGET_TMPDIR"), process::id());
        let built = Command::new("cc")
            .args([
                "-shared",
                "-fPIC",
                "-fno-stack-clash-protection",
                "-o",
                &path,
            ])
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/library.c"))
            .status();
        assert!(built.unwrap().success());
        let c_path = CString::new(&*path).unwrap();
        // SAFETY: its constructor only makes a key.
        let handle = unsafe { libc::dlopen(c_path.as_ptr(), libc::RTLD_NOW) };
        assert!(!handle.is_null());
        std::fs::remove_file(path).unwrap();
        handle as usize
    });
    // SAFETY: the library stays loaded, and the caller vouches for the type.
    unsafe {
        let address = libc::dlsym(handle as *mut _, name.as_ptr());
        assert!(!address.is_null());
        std::mem::transmute_copy(&address)
    }
}

extern "C" fn waiting_callback() {
    wait();
}

#[test]
fn a_library_that_is_loaded_late_keeps_its_state_across_a_callback_that_waits() {
    // Every context exists before one of them loads the library.
    isolated(|| {
        crowd(scaled(200, 30), |id| {
            // SAFETY: these are their types.
            let (own_value, keep_across) = unsafe {
                (
                    function::<extern "C" fn() -> c_int>(c"own_value"),
                    function::<extern "C" fn(c_int, extern "C" fn()) -> c_int>(c"keep_across"),
                )
            };
            assert_eq!(own_value(), 1234);
            for value in (1..=5).map(|round| 10 * id as c_int + round) {
                assert_eq!(keep_across(value, waiting_callback), 1);
            }
        });
    });
}

#[test]
fn recursion_through_a_large_c_frame_is_reported_as_an_overflow() {
    // SAFETY: this is its type.
    let descend = || unsafe { function::<extern "C" fn(c_int) -> c_int>(c"descend") }(0);
    let body = || {
        run_on(1, || {
            // Neighbours, on whose stacks it would otherwise carry on.
            (0..20).for_each(|_| drop(gmp::go(gmp::park)));
            wait();
            let diver = gmp::Builder::new().name("diver").go(descend);
            drop(diver.unwrap().join());
        });
    };
    let ended = child(|_| (), body);
    let is_report = |line: &str| line.contains("diver") && line.contains("overflowed its stack");
    assert!(ended.stderr.lines().any(is_report), "{ended:#?}");
    assert_eq!(ended.status.signal(), Some(libc::SIGABRT));
}

#[test]
fn getaddrinfo_resolves_a_name() {
    crowd(scaled(200, 30), |id| {
        wait();
        let mut found = ("localhost", id as u16).to_socket_addrs().unwrap();
        assert!(found.any(|address| address == (Ipv4Addr::LOCALHOST, id as u16).into()));
    });
}

#[test]
fn setuid_returns_while_other_goroutines_compute_and_wait() {
    isolated(|| {
        let done = AtomicBool::new(false);
        crowd(20, |id| match id {
            0 => {
                for _ in 0..20 {
                    wait();
                    // SAFETY: no preconditions. It changes nothing, but every thread repeats it.
                    assert_eq!(unsafe { libc::setuid(libc::getuid()) }, 0);
                }
                done.store(true, Ordering::Relaxed);
            }
            _ => {
                while !done.load(Ordering::Relaxed) {
                    [std::hint::spin_loop, wait][usize::from(id > 1)]();
                }
            }
        });
    });
}

#[test]
fn commands_run_through_posix_spawn_and_through_fork() {
    crowd(20, |id| {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("echo {id}; exit 3")]);
        if id.is_multiple_of(2) {
            // SAFETY: the hook does nothing. Having one makes `std` fork.
            unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, || Ok(())) };
        }
        let output = command.output().unwrap();
        assert_eq!(output.stdout, format!("{id}\n").as_bytes());
        assert_eq!(output.status.code(), Some(3));
    });
}
