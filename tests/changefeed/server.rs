//! Servers on loopback: one for any protocol, and an HTTP one that answers from a script.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use native_tls::{Identity, TlsAcceptor};
use serde_json::Value;

/// Self-signed, for 127.0.0.1. Its key protects nothing.
pub const CERTIFICATE: &[u8] = include_bytes!("fixtures/loopback-test-cert.pem");
const KEY: &[u8] = include_bytes!("fixtures/loopback-test-key.pem");

pub trait Connection: Read + Write {}

impl<T: Read + Write> Connection for T {}

/// Serves each connection on a thread, until it is dropped.
pub struct Listener {
    pub address: SocketAddr,
    closed: Arc<AtomicBool>,
}

impl Listener {
    pub fn start(
        tls: bool,
        serve: impl Fn(&mut dyn Connection, SocketAddr) -> io::Result<()> + Clone + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, closed) = (listener.local_addr().unwrap(), Arc::<AtomicBool>::default());
        let identity = || Identity::from_pkcs8(CERTIFICATE, KEY).unwrap();
        let acceptor = tls.then(|| TlsAcceptor::new(identity()).unwrap());
        let latch = Arc::clone(&closed);
        thread::spawn(move || {
            let streams = listener.incoming().flatten();
            for mut stream in streams.take_while(|_| !latch.load(Ordering::SeqCst)) {
                let (serve, acceptor) = (serve.clone(), acceptor.clone());
                thread::spawn(move || match acceptor {
                    Some(tls) => serve(&mut tls.accept(stream).ok()?, address).ok(),
                    None => serve(&mut stream, address).ok(),
                });
            }
        });
        Self { address, closed }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

pub struct Request {
    /// Such as `POST / HTTP/1.1`.
    pub line: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    pub at: Instant,
}

#[derive(Clone, Copy, Debug)]
pub enum Reply {
    /// A status line with any more headers, and a body.
    With(&'static str, &'static str),
    HangUp,
    /// Waits for the client to hang up.
    Silence,
}

pub const OK: Reply = Reply::With("200 OK", "");

/// The last reply of its script is repeated.
pub struct Http {
    listener: Listener,
    scheme: &'static str,
    state: Arc<Mutex<(VecDeque<Reply>, Vec<Request>)>>,
}

impl Http {
    pub fn start(scheme: &'static str, script: &[Reply]) -> Self {
        let state = Arc::new(Mutex::new((VecDeque::from(script.to_vec()), Vec::new())));
        let shared = Arc::clone(&state);
        let listener = Listener::start(scheme == "https", move |connection, _| {
            let mut connection = BufReader::new(connection);
            loop {
                let request = read_request(&mut connection)?;
                let reply = {
                    let (script, requests) = &mut *shared.lock().unwrap();
                    requests.push(request);
                    let reply = script[0];
                    script.drain(..usize::from(script.len() > 1));
                    reply
                };
                let (head, body) = match reply {
                    Reply::With(head, body) => (head, body),
                    Reply::HangUp => return Ok(()),
                    Reply::Silence => return connection.read_exact(&mut [0]),
                };
                let text = format!(
                    "HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                );
                connection.get_mut().write_all(text.as_bytes())?;
            }
        });
        Self {
            listener,
            scheme,
            state,
        }
    }

    /// `user` is empty, or ends in `@`.
    pub fn url(&self, user: &str, path: &str) -> String {
        format!("{}://{user}{}{path}", self.scheme, self.listener.address)
    }

    pub fn take(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().1)
    }
}

fn read_request(from: &mut impl BufRead) -> io::Result<Request> {
    let mut head = from
        .lines()
        .map_while(Result::ok)
        .take_while(|it| !it.is_empty());
    let line = head.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    let header = |line: String| {
        line.split_once(": ")
            .map(|it| (it.0.to_lowercase(), it.1.to_owned()))
    };
    let headers: BTreeMap<String, String> = head.filter_map(header).collect();
    let length = headers
        .get("content-length")
        .ok_or(io::ErrorKind::InvalidData)?;
    let mut body = vec![0; length.parse().unwrap()];
    from.read_exact(&mut body)?;
    let (body, at) = (serde_json::from_slice(&body)?, Instant::now());
    Ok(Request {
        line,
        headers,
        body,
        at,
    })
}
