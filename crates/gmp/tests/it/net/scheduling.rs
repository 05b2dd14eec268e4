//! Sockets among busy goroutines, threads and runtimes.

use super::*;
use crate::support::{isolated, jam, scaled, single_thread};
use crate::waiting::until_it_waits;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Has a goroutine wait for a byte that a plain thread sends later. The flag says that it came.
fn served_flag() -> Arc<AtomicBool> {
    let (served, (stream, mut peer)) = (Arc::new(AtomicBool::new(false)), pair());
    let flag = Arc::clone(&served);
    gmp::go(move || flag.store(read_byte(stream).is_ok(), Relaxed));
    settle();
    std::thread::spawn(move || {
        std::thread::sleep(BRIEF);
        peer.write_all(b"!").unwrap();
    });
    served
}

#[test]
fn ready_sockets_are_served_while_a_goroutine_keeps_spawning_on_one_p() {
    fn respawn(served: Arc<AtomicBool>, waiter: gmp::Goroutine) {
        match served.load(Relaxed) {
            true => waiter.ready(),
            false => drop(gmp::go(move || respawn(served, waiter))),
        }
    }
    on(1, || {
        respawn(served_flag(), gmp::current());
        gmp::park();
    });
}

#[test]
fn ready_sockets_are_served_while_a_goroutine_keeps_yielding_on_one_p() {
    on(1, || {
        let served = served_flag();
        while !served.load(Relaxed) {
            gmp::yield_now();
        }
    });
}

#[test]
fn a_connection_that_always_has_data_does_not_starve_the_others() {
    on(1, || {
        let (served, (mut stream, mut peer)) = (served_flag(), pair());
        // It reads what it has just written, so it never has to wait.
        peer.write_all(&[0; 1000]).unwrap();
        peer.set_nodelay(true).unwrap();
        while !served.load(Relaxed) {
            peer.write_all(b".").unwrap();
            stream.read_exact(&mut [0]).unwrap();
        }
    });
}

#[test]
fn nine_thousand_connections_are_served_at_once_on_a_handful_of_threads() {
    isolated(|| {
        let count = scaled(9000, 500);
        limit_descriptors(2 * count + 100);
        on(2, move || {
            let listener = listen();
            let clients = Vec::from_iter((0..count).map(|_| {
                let (client, (server, _)) = (connect(&listener), listener.accept().unwrap());
                gmp::go(move || io::copy(&mut &server, &mut &server));
                client
            }));
            for round in 0..2 {
                for (id, mut client) in clients.iter().enumerate() {
                    client.write_all(&[(id + round) as u8]).unwrap();
                }
                for (id, client) in clients.iter().enumerate() {
                    assert_eq!(read_byte(client).unwrap(), (id + round) as u8);
                }
            }
            let stats = gmp::stats();
            assert!(stats.goroutines > count && stats.threads <= 16, "{stats:?}");
        });
    });
}

#[test]
fn plain_threads_and_two_runtimes_share_a_socket() {
    let ((stream, mut peer), runtimes) = (pair(), [runtime(1), runtime(1)]);
    stream
        .set_read_deadline(Some(Instant::now() + HANG))
        .unwrap();
    let reader = || {
        let stream = stream.try_clone().unwrap();
        move || read_byte(stream).unwrap()
    };
    let goroutines = [runtimes[0].go(reader()), runtimes[1].go(reader())];
    let thread = std::thread::spawn(reader());
    settle();
    peer.write_all(&[1, 2, 4]).unwrap();
    let read = goroutines.map(|goroutine| goroutine.join().unwrap());
    assert_eq!(read[0] + read[1] + thread.join().unwrap(), 7);
}

#[test]
fn a_socket_outlives_its_runtime_and_gives_nothing_to_an_abandoned_reader() {
    let ((stream, mut peer), first) = (pair(), runtime(1));
    stream
        .set_read_deadline(Some(Instant::now() + HANG))
        .unwrap();
    let doomed = stream.try_clone().unwrap();
    first.run(|| {
        gmp::go(move || read_byte(doomed));
        settle();
    });
    let survivor =
        std::thread::spawn(move || [read_byte(&stream).unwrap(), read_byte(&stream).unwrap()]);
    settle();
    drop(first);
    for byte in [1, 2] {
        peer.write_all(&[byte]).unwrap();
        settle();
    }
    assert_eq!(survivor.join().unwrap(), [1, 2]);
}

#[test]
fn a_goroutine_that_returns_from_a_call_after_its_runtimes_drop_reads_nothing() {
    use crate::support::{Flag, eventually};
    let ((stream, mut peer), first) = (pair(), runtime(1));
    let (doomed, calling, dropped) = (
        stream.try_clone().unwrap(),
        Flag::default(),
        Flag::default(),
    );
    let flags = (calling.clone(), dropped.clone());
    peer.write_all(&[1, 2]).unwrap();
    first.go(move || {
        flags.0.set();
        flags.1.block();
        read_byte(doomed)
    });
    eventually(|| calling.is_set());
    drop(first);
    dropped.set();
    std::thread::sleep(std::time::Duration::from_millis(100));
    assert_eq!(read_byte(&stream).unwrap(), 1);
}

#[test]
fn an_abandoned_reader_does_not_swallow_another_runtimes_event() {
    on(1, || {
        let ((stream, mut peer), other) = (pair(), runtime(1));
        stream.set_read_deadline(soon()).unwrap();
        assert_eq!(kind(read_byte(&stream)), ErrorKind::TimedOut);
        stream.set_read_deadline(None).unwrap();
        let doomed = stream.try_clone().unwrap();
        other.run(|| {
            gmp::go(move || read_byte(doomed));
            settle();
        });
        drop(other);
        let reader = gmp::go(move || read_byte(stream).unwrap());
        settle();
        peer.write_all(&[7]).unwrap();
        assert_eq!(reader.join().unwrap(), 7);
    });
}

#[test]
fn an_event_passes_over_a_reader_that_is_abandoned_once_woken() {
    limited(|| {
        let (doomed, other) = (single_thread(), single_thread());
        let ((stream, mut peer), (marker, mut marker_peer)) = (pair(), pair());
        // The socket joins the poller of the runtime that stays.
        stream.set_read_timeout(Some(BRIEF)).unwrap();
        assert_eq!(kind(other.run(|| read_byte(&stream))), ErrorKind::TimedOut);
        stream.set_read_timeout(None).unwrap();
        let own = stream.try_clone().unwrap();
        until_it_waits(&doomed, move || read_byte(own));
        let heir = until_it_waits(&other, move || read_byte(stream));
        let marked = until_it_waits(&other, move || read_byte(marker));
        let release = jam(&doomed);
        peer.write_all(&[7]).unwrap();
        // Once a later event has been served, so has that one.
        marker_peer.write_all(&[0]).unwrap();
        marked.join().unwrap().unwrap();
        drop(doomed);
        release.set();
        assert_eq!(heir.join().unwrap().unwrap(), 7);
    });
}
