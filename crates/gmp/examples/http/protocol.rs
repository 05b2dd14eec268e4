//! Requests and responses on the wire.

use gmp::net::TcpStream;
use std::io::{self, ErrorKind, Read, Write};
use std::time::Instant;

const LARGEST_HEAD: usize = 64 << 10;
const LARGEST_BODY: usize = 8 << 20;
const MOST_HEADERS: usize = 128;

const BAD_REQUEST: Failure = Failure::Refused("400 Bad Request");
const HEAD_TOO_LARGE: Failure = Failure::Refused("431 Request Header Fields Too Large");

pub(crate) struct Request {
    pub(crate) path: String,
    pub(crate) body: Vec<u8>,
    pub(crate) keep_alive: bool,
    head_only: bool,
    body_length: usize,
    expects_continue: bool,
}

pub(crate) enum Failure {
    /// The client is told this status, and the connection ends.
    Refused(&'static str),
    Io(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::TimedOut => Self::Refused("408 Request Timeout"),
            _ => Self::Io(error),
        }
    }
}

pub(crate) struct Wire<'a> {
    stream: &'a TcpStream,
    /// Read and not yet used. It may reach into the next request.
    input: Vec<u8>,
    output: Vec<u8>,
}

impl<'a> Wire<'a> {
    pub(crate) fn new(stream: &'a TcpStream) -> Self {
        Self {
            stream,
            input: Vec::new(),
            output: Vec::new(),
        }
    }

    /// Reads more input. `false` is the end of the stream.
    fn fill(&mut self) -> io::Result<bool> {
        let used = self.input.len();
        self.input.resize(used + used.max(1024), 0);
        let read = self.stream.read(&mut self.input[used..]);
        self.input.truncate(used + read.as_ref().unwrap_or(&0));
        Ok(read? > 0)
    }

    /// Waits for the first byte of a request. `false` means that the client has finished.
    pub(crate) fn await_request(&mut self) -> io::Result<bool> {
        Ok(!self.input.is_empty() || self.fill()?)
    }

    pub(crate) fn read_request(&mut self) -> Result<Request, Failure> {
        let (head_length, mut request) = loop {
            match parse(&self.input[..self.input.len().min(LARGEST_HEAD)])? {
                Some(parsed) => break parsed,
                None if self.input.len() >= LARGEST_HEAD => return Err(HEAD_TOO_LARGE),
                None if !self.fill()? => return Err(BAD_REQUEST),
                None => {}
            }
        };
        if request.expects_continue {
            self.output.extend(b"HTTP/1.1 100 Continue\r\n\r\n");
            self.flush()?;
        }
        let end = head_length + request.body_length;
        while self.input.len() < end {
            if !self.fill()? {
                return Err(BAD_REQUEST);
            }
        }
        request.body = self.input[head_length..end].to_vec();
        self.input.drain(..end);
        self.input.shrink_to(LARGEST_HEAD);
        Ok(request)
    }

    pub(crate) fn answer(
        &mut self,
        request: &Request,
        body: &[u8],
        keep_alive: bool,
    ) -> io::Result<()> {
        self.write_head("200 OK", body.len(), keep_alive)?;
        if !request.head_only {
            self.output.extend(body);
        }
        self.flush()
    }

    pub(crate) fn refuse(&mut self, status: &str) -> io::Result<()> {
        self.write_head(status, 0, false)?;
        self.flush()
    }

    fn write_head(&mut self, status: &str, length: usize, keep_alive: bool) -> io::Result<()> {
        let connection = if keep_alive { "keep-alive" } else { "close" };
        write!(
            self.output,
            "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: {connection}\r\n\r\n"
        )
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream
            .set_write_deadline(Some(Instant::now() + crate::TRANSFER))?;
        let written = self.stream.write_all(&self.output);
        self.output.clear();
        self.output.shrink_to(LARGEST_HEAD);
        written
    }
}

/// The length and the meaning of the head that `input` starts with, if all of it is there.
fn parse(input: &[u8]) -> Result<Option<(usize, Request)>, Failure> {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let length = match head.parse(input) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) => return Ok(None),
        Err(httparse::Error::TooManyHeaders) => return Err(HEAD_TOO_LARGE),
        Err(_) => return Err(BAD_REQUEST),
    };
    let values = |name: &'static str| {
        let named = head
            .headers
            .iter()
            .filter(move |header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| header.value)
    };
    let lists = |name, token: &[u8]| {
        let mut items = values(name).flat_map(|value| value.split(|&byte| byte == b','));
        items.any(|item| item.trim_ascii().eq_ignore_ascii_case(token))
    };

    let is_1_1 = head.version == Some(1);
    if (is_1_1 && values("host").count() != 1) || values("content-length").count() > 1 {
        return Err(BAD_REQUEST);
    }
    if values("transfer-encoding").next().is_some() {
        return Err(Failure::Refused("411 Length Required"));
    }
    let request = Request {
        path: head.path.unwrap_or_default().into(),
        body: Vec::new(),
        keep_alive: !lists("connection", b"close")
            && (is_1_1 || lists("connection", b"keep-alive")),
        head_only: head.method == Some("HEAD"),
        body_length: values("content-length").next().map_or(Ok(0), body_length)?,
        expects_continue: is_1_1 && lists("expect", b"100-continue"),
    };
    Ok(Some((length, request)))
}

fn body_length(digits: &[u8]) -> Result<usize, Failure> {
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return Err(BAD_REQUEST);
    }
    let length = String::from_utf8_lossy(digits).parse().ok();
    length
        .filter(|&length| length <= LARGEST_BODY)
        .ok_or(Failure::Refused("413 Content Too Large"))
}
