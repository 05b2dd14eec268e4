//! Blocking clients, each from hundreds of goroutines.

use crate::support::HANG;
use crate::{crowd, wait};
use rusqlite::Connection;
use rusqlite::TransactionBehavior::Immediate;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::{fs, process, thread};

const CLIENTS: usize = 200;

/// Reads a request, and returns its path.
fn read_request(stream: &TcpStream) -> String {
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    let path = lines.next().unwrap().split(' ').nth(1).unwrap().to_owned();
    assert!(lines.any(|line| line.is_empty()));
    path
}

#[test]
fn ureq_has_hundreds_of_requests_in_flight_on_four_procs() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    // It answers none until it has them all, so every client is blocked in `read` at once.
    let server = thread::spawn(move || {
        let streams = listener.incoming().take(CLIENTS).map(Result::unwrap);
        let requests: Vec<_> = streams.map(|it| (read_request(&it), it)).collect();
        for (path, mut stream) in requests {
            let length = path.len();
            let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}");
            write!(stream, "{head}\r\n\r\n{path}").unwrap();
        }
    });
    let config = ureq::Agent::config_builder().proxy(None);
    let agent = config.timeout_recv_response(Some(HANG)).build().new_agent();
    crowd(CLIENTS, |id| {
        let mut response = agent.get(format!("http://{address}/{id}")).call().unwrap();
        wait();
        let body = response.body_mut().read_to_string().unwrap();
        assert_eq!(body, format!("/{id}"));
    });
    server.join().unwrap();
}

#[test]
fn rusqlite_keeps_transactions_and_cursors_across_waits() {
    let path = format!("{}/{}.db", env!("CARGO_TARGET_TMPDIR"), process::id());
    fs::write(&path, "").unwrap();
    let open = || {
        let connection = Connection::open(&path).unwrap();
        connection.busy_timeout(HANG).unwrap();
        let settings = "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY";
        connection.execute_batch(settings).unwrap();
        connection
    };
    let count = |connection: &Connection| -> usize {
        let query = "SELECT count(DISTINCT turn) FROM turns";
        connection.query_row(query, [], |row| row.get(0)).unwrap()
    };
    open().execute_batch("CREATE TABLE turns (turn)").unwrap();
    crowd(CLIENTS, |_| {
        let mut connection = open();
        // Those who lose the race for the write lock sleep inside SQLite.
        let transaction = connection.transaction_with_behavior(Immediate).unwrap();
        let turn = count(&transaction);
        gmp::yield_now();
        let insert = "INSERT INTO turns VALUES (?1)";
        transaction.execute(insert, [turn]).unwrap();
        transaction.commit().unwrap();

        let query = "WITH RECURSIVE n(x) AS (SELECT ?1 UNION SELECT x + 1 FROM n LIMIT 5) \
                     SELECT x FROM n";
        let mut statement = connection.prepare(query).unwrap();
        let rows = statement.query_map([turn], |row| row.get::<_, usize>(0));
        let rows = rows.unwrap().map(Result::unwrap).inspect(|_| wait());
        assert!(rows.eq(turn..turn + 5));
    });
    assert_eq!(count(&open()), CLIENTS);
    fs::remove_file(&path).unwrap();
}
