//! The safe API.

use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use gmp_context::{Generator, Yielder};

#[test]
fn a_generator_moves_between_threads_with_its_thread_locals() {
    thread_local!(static SHARED: Rc<()> = Rc::new(()));
    let mut counts = Generator::new(|out| {
        let mut clones = Vec::new();
        loop {
            clones.push(SHARED.with(Rc::clone));
            out.emit(Rc::strong_count(&clones[0]));
        }
    })
    .unwrap();
    for expected in 2..10 {
        assert_eq!(
            thread::scope(|scope| scope.spawn(|| counts.next()).join().unwrap()),
            Some(expected)
        );
    }
}

#[test]
fn generators_nest_and_stay_ended() {
    let doubled = |out: &mut Yielder<u32>| {
        let inner = Generator::new(|out| (1..4).for_each(|n| out.emit(n))).unwrap();
        inner.for_each(|n| out.emit(2 * n));
    };
    let mut outer = Generator::new(doubled).unwrap();
    assert_eq!(outer.by_ref().collect::<Vec<_>>(), [2, 4, 6]);
    assert_eq!(outer.next(), None);
}

#[test]
fn dropping_a_generator_at_any_point_drops_what_it_holds() {
    struct EmitsOnDrop<'a>(&'a mut Yielder<Arc<()>>, Arc<()>);
    impl Drop for EmitsOnDrop<'_> {
        fn drop(&mut self) {
            self.0.emit(self.1.clone());
        }
    }
    for steps in 0..4 {
        let alive = Arc::new(());
        let held = alive.clone();
        let generator = Generator::new(|out| {
            let guard = EmitsOnDrop(out, held);
            guard.0.emit(guard.1.clone());
        });
        assert_eq!(generator.unwrap().take(steps).count(), steps.min(2));
        assert_eq!(Arc::strong_count(&alive), 1);
    }
}

#[test]
fn a_producers_panic_reaches_the_consumer() {
    let mut generator = Generator::<()>::new(|_| panic::resume_unwind(Box::new(5))).unwrap();
    let payload = panic::catch_unwind(AssertUnwindSafe(|| generator.next())).unwrap_err();
    assert_eq!((payload.downcast_ref(), generator.next()), (Some(&5), None));
}
