//! An echo server with a goroutine for each connection: `cargo run --example echo -- [ADDRESS]`.

use gmp::net::TcpListener;
use std::io;
use std::time::Duration;

fn main() -> io::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7000".into());
    gmp::run(|| {
        let listener = TcpListener::bind(address)?;
        println!("listening on {}", listener.local_addr()?);
        for stream in listener.incoming() {
            match stream {
                Ok(stream) => drop(gmp::go(move || io::copy(&mut &stream, &mut &stream))),
                Err(error) => {
                    // Most likely descriptors have run out, so give connections time to end.
                    eprintln!("accept: {error}");
                    gmp::sleep(Duration::from_millis(100));
                }
            }
        }
        Ok(())
    })
}
