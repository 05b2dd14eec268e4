//! Both ends of `echo`, for the runtimes whose sockets look blocking.

use std::io::{Read, Write};

use crate::shape::{ECHO_BUFFER, MESSAGE};

/// Sends back what it reads, until the client leaves.
pub fn serve(mut stream: impl Read + Write) {
    let mut buffer = [0; ECHO_BUFFER];
    while let length @ 1.. = stream.read(&mut buffer).expect("read") {
        stream.write_all(&buffer[..length]).expect("write");
    }
}

/// Makes `trips` round trips, and returns the number that came back intact.
pub fn call(mut stream: impl Read + Write, trips: u64) -> u64 {
    let mut reply = [0; ECHO_BUFFER];
    let mut intact = 0;
    for trip in 0..trips {
        let message = [trip as u8; MESSAGE];
        stream.write_all(&message).expect("write");
        let mut filled = 0;
        while filled < MESSAGE {
            let length = stream.read(&mut reply[filled..]).expect("read");
            assert!(length > 0, "the server left");
            filled += length;
        }
        intact += u64::from(reply[..filled] == message);
    }
    intact
}
