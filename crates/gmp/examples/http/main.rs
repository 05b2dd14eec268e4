//! An HTTP/1.1 server: `cargo run --example http -- [ADDRESS]`.
//!
//! `/echo` returns the request's body, `/slow` takes a second, and any other path says hello.
//! Ctrl-C closes the port and the idle connections, and lets requests under way finish.

mod protocol;
#[cfg(test)]
mod tests;

use gmp::net::{Closed, Shutdown, TcpListener, TcpStream, UnixStream};
use gmp::sync::Mutex;
use protocol::{Failure, Request, Wire};
use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a connection may wait for its next request.
const IDLE: Duration = Duration::from_secs(60);
/// How long a request may take to arrive, and a response to leave.
const TRANSFER: Duration = Duration::from_secs(10);
/// How long a client may go on sending after the last response.
const LINGER: Duration = Duration::from_secs(1);

fn respond(request: &Request) -> &[u8] {
    match request.path.as_str() {
        "/echo" => &request.body,
        "/slow" => {
            gmp::sleep(Duration::from_secs(1));
            b"Sorry to keep you.\n"
        }
        _ => b"Hello, world!\n",
    }
}

fn main() -> io::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into());
    let (interrupts, handler) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(signal_hook::consts::SIGINT, handler)?;
    let listener = TcpListener::bind(address)?;
    println!("listening on {}", listener.local_addr()?);

    let open = Mutex::new(HashMap::new());
    gmp::run(|| {
        // The scope ends when the last connection has.
        gmp::scope(|scope| {
            scope.go(|| (&interrupts).read(&mut [0]).and_then(|_| listener.close()));
            for (id, stream) in listener.incoming().enumerate() {
                match stream {
                    Ok(stream) => {
                        let (connection, open) = (Arc::new(Connection::new(stream)), &open);
                        open.lock().insert(id, Arc::clone(&connection));
                        scope.go(move || {
                            // A client that goes away or stays silent is no news.
                            let _ = connection.serve();
                            open.lock().remove(&id);
                        });
                    }
                    Err(error) if Closed::caused(&error) => println!("shutting down"),
                    Err(error) => {
                        eprintln!("cannot accept: {error}");
                        gmp::sleep(Duration::from_millis(50));
                    }
                }
            }
            open.lock()
                .values()
                .for_each(|connection| connection.stop());
        });
    });
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    Busy,
    Stopping,
}

struct Connection {
    stream: TcpStream,
    state: Mutex<State>,
}

impl Connection {
    fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            state: Mutex::new(State::Busy),
        }
    }

    /// Ends the wait of an idle connection, and makes a busy one's request its last.
    fn stop(&self) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut *state, State::Stopping) == State::Idle {
            let _ = self.stream.set_read_deadline(Some(Instant::now()));
        }
    }

    /// Moves on to `next`, with `patience` for its reads. Says whether the server still runs.
    fn enter(&self, next: State, patience: Duration) -> io::Result<bool> {
        let mut state = self.state.lock();
        self.stream
            .set_read_deadline(Some(Instant::now() + patience))?;
        if *state != State::Stopping {
            *state = next;
        }
        Ok(*state == next)
    }

    fn serve(&self) -> io::Result<()> {
        self.stream.set_nodelay(true)?;
        let mut wire = Wire::new(&self.stream);
        while self.enter(State::Idle, IDLE)? && wire.await_request()? {
            self.enter(State::Busy, TRANSFER)?;
            match wire.read_request() {
                Ok(request) => {
                    let body = respond(&request);
                    let keep_alive = request.keep_alive && *self.state.lock() != State::Stopping;
                    wire.answer(&request, body, keep_alive)?;
                    if !keep_alive {
                        break;
                    }
                }
                Err(Failure::Refused(status)) => {
                    wire.refuse(status)?;
                    break;
                }
                Err(Failure::Io(error)) => return Err(error),
            }
        }
        // Closing with input unread would reset the connection, and could destroy the response.
        self.stream.shutdown(Shutdown::Write)?;
        self.enter(State::Busy, LINGER)?;
        io::copy(&mut &self.stream, &mut io::sink()).map(drop)
    }
}
