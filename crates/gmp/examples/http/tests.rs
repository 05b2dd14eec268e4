//! One connection, against a client on loopback.

use super::*;
use std::io::Write;

fn connection() -> (Connection, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.set_read_timeout(Some(IDLE / 2)).unwrap();
    (Connection::new(listener.accept().unwrap().0), client)
}

/// Everything that the server says to `requests`.
fn exchange(requests: &str) -> String {
    let (connection, mut client) = connection();
    gmp::go(move || connection.serve());
    client.write_all(requests.as_bytes()).unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    io::read_to_string(client).unwrap()
}

#[test]
fn each_request_gets_its_status() {
    let with = |header: &str| format!("GET / HTTP/1.1\r\nHost: a\r\n{header}\r\n\r\n");
    let sized = |length: usize| with(&format!("X: {}", "x".repeat(length - with("X: ").len())));
    for (request, status) in [
        ("GET / HTTP/1.0\r\n\r\n".into(), "200"),
        (sized(64 << 10), "200"),
        (sized((64 << 10) + 1), "431"),
        ("not http at all\r\n\r\n".into(), "400"),
        ("GET / HTTP/1.1\r\n\r\n".into(), "400"),
        (with("Content-Length: +0"), "400"),
        (with("Content-Length: 5"), "400"),
        (with("Content-Length: 99999999999999999999999"), "413"),
        (with("Transfer-Encoding: chunked"), "411"),
    ] {
        assert_eq!(&exchange(&request)[9..12], status, "{request:.80}");
    }
}

#[test]
fn pipelined_requests_are_answered_in_order_until_one_closes() {
    let post = |body: &str, connection: &str| {
        let headers = format!(
            "Host: a\r\nConnection: {connection}\r\nContent-Length: {}",
            body.len()
        );
        format!("POST /echo HTTP/1.1\r\n{headers}\r\n\r\n{body}")
    };
    let replies = exchange(
        &[
            post("<1>", "keep-alive"),
            post("<2>", "close"),
            post("<3>", "close"),
        ]
        .concat(),
    );
    assert_eq!(
        String::from_iter(replies.split('<').skip(1).map(|rest| &rest[..1])),
        "12"
    );
}

#[test]
fn a_stop_ends_an_idle_connection_and_lets_a_busy_one_finish() {
    for busy in [false, true] {
        let (connection, mut client) = connection();
        gmp::scope(|scope| {
            scope.go(|| (connection.serve(), connection.stream.close()));
            let reach = |state| {
                while *connection.state.lock() != state {
                    gmp::yield_now()
                }
            };
            reach(State::Idle);
            if busy {
                client.write_all(b"GET / HTTP/1.1\r\n").unwrap();
                reach(State::Busy);
            }
            connection.stop();
            if busy {
                client.write_all(b"Host: a\r\n\r\n").unwrap();
            }
            let reply = io::read_to_string(client).unwrap();
            assert_eq!(
                reply.ends_with("close\r\n\r\nHello, world!\n"),
                busy,
                "{reply}"
            );
        });
    }
}
