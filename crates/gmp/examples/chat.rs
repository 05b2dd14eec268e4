//! A chat server that drops clients who cannot keep up: `cargo run --example chat -- [ADDRESS]`.
//!
//! Each line that a client sends goes to everyone. One goroutine owns the room, and each
//! client has a reader and a writer.

use gmp::chan::{self, Receiver, Sender};
use gmp::net::{SocketAddr, TcpListener, TcpStream};
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::sync::Arc;
use std::time::Duration;

/// A longer line is split.
const LONGEST_LINE: u64 = 4096;
/// How many lines a client may fall behind.
const BACKLOG: usize = 256;
/// How long the room waits for a client who is that far behind, before it drops them.
const PATIENCE: Duration = Duration::from_millis(250);
/// How long the lines of a client who has left may take to drain.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

struct Client {
    outbox: Sender<Arc<str>>,
    stream: Arc<TcpStream>,
}

enum Event {
    Joined(Client),
    Said(String),
    Left,
}

fn main() -> io::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7001".into());
    gmp::run(|| {
        let listener = TcpListener::bind(address)?;
        println!("listening on {}", listener.local_addr()?);
        let (room, events) = chan::bounded(64);
        gmp::go(move || host(events));
        loop {
            match listener.accept() {
                Ok((stream, who)) => {
                    let room = room.clone();
                    gmp::go(move || attend(Arc::new(stream), who, room));
                }
                Err(error) => {
                    eprintln!("cannot accept a client: {error}");
                    gmp::sleep(PATIENCE);
                }
            }
        }
    })
}

fn host(events: Receiver<(SocketAddr, Event)>) {
    let mut clients = HashMap::new();
    for (who, event) in events {
        let line: Arc<str> = match event {
            Event::Joined(client) => {
                clients.insert(who, client);
                format!("* {who} joined\n").into()
            }
            Event::Said(text) => format!("{who}: {text}\n").into(),
            Event::Left => {
                clients.remove(&who);
                format!("* {who} left\n").into()
            }
        };
        clients.retain(|&other, client: &mut Client| {
            let keeps_up = client.outbox.send_timeout(line.clone(), PATIENCE).is_ok();
            if !keeps_up {
                eprintln!("dropping {other}, who does not keep up");
                // This wakes the client's reader and writer, wherever they wait.
                let _ = client.stream.close();
            }
            keeps_up
        });
    }
}

fn attend(stream: Arc<TcpStream>, who: SocketAddr, room: Sender<(SocketAddr, Event)>) {
    let tell = |event| room.send((who, event)).expect("the room never closes");
    let (outbox, lines) = chan::bounded(BACKLOG);
    let writer = Arc::clone(&stream);
    gmp::go(move || deliver(&writer, lines));
    tell(Event::Joined(Client {
        outbox,
        stream: Arc::clone(&stream),
    }));

    let (mut reader, mut line) = (BufReader::new(&*stream), Vec::new());
    while let Ok(1..) = reader
        .by_ref()
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut line)
    {
        tell(Event::Said(
            String::from_utf8_lossy(&line).trim_end().into(),
        ));
        line.clear();
    }
    tell(Event::Left);
}

fn deliver(stream: &TcpStream, lines: Receiver<Arc<str>>) -> io::Result<()> {
    stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
    let mut writer = BufWriter::new(stream);
    for line in &lines {
        writer.write_all(line.as_bytes())?;
        if lines.is_empty() {
            writer.flush()?;
        }
    }
    Ok(())
}
