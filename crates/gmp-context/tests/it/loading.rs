//! C libraries that are loaded while contexts exist.

use std::ffi::{CStr, CString, c_int, c_void};
use std::process::{self, Command};
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::{env, fs};

use crate::overflow::assert_overflows;
use crate::support::{Task, finish, in_context, isolated, pause, racing, scaled};

const INITIAL: c_int = 1234;

type Function = extern "C" fn(c_int) -> c_int;

/// `library.c`, compiled.
struct Library(CString);

impl Library {
    fn compile(tls_model: &str) -> Self {
        let path = format!(
            "{}/context-{}-{}.so",
            env!("CARGO_TARGET_TMPDIR"),
            process::id(),
            fastrand::u64(..)
        );
        let compiled = Command::new(env::var("GMP_TEST_CC").unwrap_or("cc".into()))
            .args([
                "-shared",
                "-fPIC",
                "-nostdlib",
                "-fno-stack-clash-protection",
                "-fno-stack-protector",
            ])
            .arg(format!("-DMODEL=\"{tls_model}\""))
            .args([
                concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/library.c"),
                "-o",
                &path,
            ])
            .status();
        assert!(compiled.expect("a C compiler").success());
        Self(CString::new(path).unwrap())
    }

    fn load(&self, name: &CStr) -> (*mut c_void, Function) {
        // SAFETY: the library has no constructors, and its functions have this signature.
        unsafe {
            let handle = libc::dlopen(self.0.as_ptr(), libc::RTLD_NOW);
            assert!(!handle.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
            (
                handle,
                std::mem::transmute::<*mut c_void, Option<Function>>(libc::dlsym(
                    handle,
                    name.as_ptr(),
                ))
                .unwrap(),
            )
        }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        fs::remove_file(self.0.to_str().unwrap()).unwrap();
    }
}

#[test]
fn a_library_loaded_later_has_its_tls_in_every_context() {
    isolated(|| {
        for model in ["initial-exec", "global-dynamic"] {
            let loaded = Arc::new(Mutex::new(None::<Function>));
            let shared = loaded.clone();
            let tasks = Task::many(scaled(1000, 30), move |number| {
                let frame = std::hint::black_box([number; 64]);
                pause();
                let swap = shared.lock().unwrap().unwrap();
                assert_eq!(swap(number as c_int), INITIAL);
                pause();
                assert_eq!(
                    (swap(0), *std::hint::black_box(&frame)),
                    (number as c_int, [number; 64])
                );
            });
            tasks.iter().for_each(|task| task.step());
            let library = Library::compile(model);
            in_context(move || *loaded.lock().unwrap() = Some(library.load(c"swap_value").1));
            tasks.iter().for_each(|task| task.step());
            finish(&tasks);
        }
    });
}

#[test]
fn a_context_outgrows_its_table_of_libraries() {
    isolated(|| {
        in_context(|| {
            let libraries: Vec<_> = (0..20)
                .map(|_| Library::compile("global-dynamic"))
                .collect();
            let load = |(number, library): (c_int, &Library)| {
                let (_, swap) = library.load(c"swap_value");
                assert_eq!(swap(number), INITIAL);
                swap
            };
            let swaps: Vec<_> = (0..).zip(&libraries).map(load).collect();
            assert!(swaps.iter().map(|swap| swap(0)).eq(0..20));
            in_context(move || assert!(swaps.iter().all(|swap| swap(0) == INITIAL)));
        });
    });
}

#[test]
fn dlopen_and_dlclose_race_with_creation_and_retirement() {
    isolated(|| {
        static LOADED: RwLock<Option<Function>> = RwLock::new(None);
        let library = Library::compile("initial-exec");
        let checked = Arc::new(Mutex::new(0));
        // Each context is made with no regard to the loader, and then looks at the library's TLS.
        let create_and_check = || {
            let checked = checked.clone();
            finish(&Task::many(8, move |_| {
                if let Some(swap) = *LOADED.read().unwrap() {
                    assert_eq!(swap(0), INITIAL);
                    *checked.lock().unwrap() += 1;
                }
            }));
        };
        let reload = || {
            let (handle, swap) = library.load(c"swap_value");
            *LOADED.write().unwrap() = Some(swap);
            std::thread::yield_now();
            *LOADED.write().unwrap() = None;
            // SAFETY: nobody is in the library, or can get in.
            assert_eq!(unsafe { libc::dlclose(handle) }, 0);
        };
        let until_enough = || {
            while *checked.lock().unwrap() < scaled(2000, 200) {
                create_and_check();
            }
        };
        racing(reload, || racing(create_and_check, until_enough));
    });
}

#[test]
fn contexts_made_and_retired_by_several_threads_at_once_all_get_a_later_librarys_tls() {
    isolated(|| {
        static SWAP: OnceLock<Function> = OnceLock::new();
        let keep_one_of_each_batch = || {
            let one = |_| {
                let tasks = Task::many(64, |_| assert_eq!(SWAP.get().unwrap()(0), INITIAL));
                // SAFETY: they never started, and are not used again.
                unsafe {
                    gmp_context::retire(tasks[1..].iter().map(|task| task.claim()).collect())
                };
                tasks[0]
            };
            (0..scaled(400, 3)).map(one).collect::<Vec<_>>()
        };
        let creators = [(); 3].map(|()| std::thread::spawn(keep_one_of_each_batch));
        let kept = creators.map(|creator| creator.join().unwrap()).concat();
        SWAP.set(Library::compile("initial-exec").load(c"swap_value").1)
            .unwrap();
        finish(&kept);
    });
}

#[test]
fn overflow_through_large_c_frames_is_reported() {
    assert_overflows(|| {
        let (_, recurse) = Library::compile("initial-exec").load(c"recurse");
        // The one in the middle has a neighbour on each side.
        Task::many(3, move |_| _ = recurse(0))[1].step();
    });
}
