//! Making and retiring contexts.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::{fmt, io, ptr};

use gmp_context::{Body, Context, create, retire};

use crate::support::{Task, dive, finish, in_context, scaled};

#[repr(align(4096))]
struct Large(Arc<()>, [u8; 20_000]);

impl Body for Large {
    const STACK_SETTING: &'static str = "";

    fn run(_: Context<Self>) {
        unreachable!("a context that never started is retired without running");
    }

    fn describe(&self, _: &mut dyn fmt::Write) -> fmt::Result {
        Ok(())
    }
}

#[test]
fn a_large_aligned_body_is_kept_whole_and_dropped_once() {
    let (alive, mut contexts) = (Arc::new(()), Vec::new());
    create(64 << 10, 5, || Large(alive.clone(), [3; _]), &mut contexts).unwrap();
    assert_eq!(Arc::strong_count(&alive), 6);
    // SAFETY: they are retired last, and never started.
    unsafe {
        for context in &contexts {
            let body = context.body();
            assert!(
                ptr::from_ref(body).is_aligned()
                    && body.1 == [3; _]
                    && Arc::ptr_eq(&body.0, &alive)
            );
            assert_eq!(
                (context.stack_size(), Context::from_raw(context.into_raw())),
                (64 << 10, *context)
            );
        }
        retire(contexts.iter().map(|context| context.claim()).collect());
    }
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[test]
fn a_bad_stack_size_is_an_error_that_names_it() {
    for size in [0, 100, usize::MAX] {
        let error = create::<Large>(size, 1, || unreachable!(), &mut Vec::new()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
        assert!(error.to_string().contains(&size.to_string()), "{error}");
    }
}

#[test]
fn the_size_asked_for_is_there_for_frames() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..30 {
        let size = random.usize(32 << 10..2 << 20);
        let check = move || {
            assert!(stacker::remaining_stack().unwrap() > size - 4096);
            dive(size * 3 / 4, &mut || ());
        };
        finish(&[Task::with_stack(size, check)]);
    }
}

#[test]
fn retiring_runs_thread_local_and_key_destructors_once_each() {
    static KEYS_DROPPED: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static HELD: RefCell<Option<Arc<()>>> = const { RefCell::new(None) });
    unsafe extern "C" fn count(value: *mut c_void) {
        KEYS_DROPPED.fetch_add(value.addr(), Relaxed);
    }
    // Enough keys to need glibc's second level.
    let keys = [0; 40].map(|mut key| {
        // SAFETY: the key is written, and the destructor is valid.
        let created = unsafe { libc::pthread_key_create(&mut key, Some(count)) };
        assert_eq!(created, 0);
        key
    });
    let alive = Arc::new(());
    let held = alive.clone();
    let tasks = Task::many(scaled(200, 20), move |_| {
        HELD.set(Some(held.clone()));
        for key in keys {
            // SAFETY: the key exists.
            unsafe { libc::pthread_setspecific(key, ptr::without_provenance(1)) };
        }
    });
    tasks.iter().for_each(|task| task.step());
    assert_eq!(
        (Arc::strong_count(&alive), KEYS_DROPPED.load(Relaxed)),
        (tasks.len() + 1, 0)
    );
    finish(&tasks);
    assert_eq!(
        (Arc::strong_count(&alive), KEYS_DROPPED.load(Relaxed)),
        (1, tasks.len() * keys.len())
    );
}

#[test]
fn a_destructor_may_block_and_use_contexts_itself() {
    struct Busy(mpsc::Sender<&'static str>);
    impl Drop for Busy {
        fn drop(&mut self) {
            let sender = self.0.clone();
            std::thread::spawn(|| std::thread::sleep(std::time::Duration::from_millis(1)))
                .join()
                .unwrap();
            in_context(move || sender.send("ran").unwrap());
        }
    }
    thread_local!(static BUSY: RefCell<Option<Busy>> = const { RefCell::new(None) });
    let (sender, receiver) = mpsc::channel();
    in_context(|| BUSY.set(Some(Busy(sender))));
    assert_eq!(receiver.try_recv(), Ok("ran"));
}

#[test]
fn a_context_on_a_reused_stack_starts_with_fresh_thread_locals() {
    thread_local!(static SEEN: RefCell<[u8; 2]> = const { RefCell::new([0, 5]) });
    for _ in 0..20 {
        in_context(|| assert_eq!(SEEN.replace([1, 1]), [0, 5]));
    }
}
