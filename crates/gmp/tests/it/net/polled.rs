//! Descriptors that are not sockets.

use super::*;
use gmp::io::Polled;
use std::process::{Command, Stdio};

#[test]
fn a_childs_input_and_output_flow_at_once_on_one_p() {
    on(1, || {
        let mut cat = Command::new("cat")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut input = Polled::new(cat.stdin.take().unwrap()).unwrap();
        let output = Polled::new(cat.stdout.take().unwrap()).unwrap();
        gmp::go(move || input.write_all(&vec![b'x'; 1 << 20]).unwrap());
        assert!(io::read_to_string(output).unwrap() == "x".repeat(1 << 20));
        assert!(cat.wait().unwrap().success());
    });
}

#[test]
fn a_pipe_has_timeouts_and_close() {
    on(1, || {
        let (reader, writer) = io::pipe().unwrap();
        let (reader, writer) = (Polled::new(reader).unwrap(), Polled::new(writer).unwrap());
        reader.set_read_timeout(Some(BRIEF)).unwrap();
        assert_eq!(kind(read_byte(&reader)), ErrorKind::TimedOut);
        gmp::scope(|scope| {
            scope.go(|| assert_closed::<()>(Err(flood(&writer))));
            settle();
            writer.close().unwrap();
        });
    });
}

#[test]
fn the_descriptors_mode_is_put_back() {
    let (reader, _writer) = io::pipe().unwrap();
    let is_nonblocking = || socket2::SockRef::from(&reader).nonblocking().unwrap();
    let outer = Polled::new(&reader).unwrap();
    drop(Polled::new(&reader).unwrap());
    assert!(is_nonblocking());
    outer.into_inner();
    assert!(!is_nonblocking());
    drop(Polled::new(&reader).unwrap());
    assert!(!is_nonblocking());
}

#[test]
fn a_regular_file_is_simply_read() {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let polled = Polled::new(std::fs::File::open(manifest).unwrap()).unwrap();
    assert_eq!(
        io::read_to_string(polled).unwrap(),
        std::fs::read_to_string(manifest).unwrap()
    );
}
