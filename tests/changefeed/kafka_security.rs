//! TLS and SASL. The mock cluster has neither, so a gate in front of it supplies both.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::digest::core_api::BlockSizeUser;
use hmac::{Mac, SimpleHmac};
use sha2::{Digest, Sha256, Sha512};
use turnwheel::changefeed::{Error, InitialScan, KafkaSink, Options, SaslMechanism, open_sink};

use crate::kafka::{cluster, feed, read};
use crate::server::{CERTIFICATE, Connection, Listener};
use crate::world::World;

const PASSWORD: &str = "s3cret & more";
const SALT: &[u8] = b"salt";
const ITERATIONS: usize = 4096;

const SASL_HANDSHAKE: u8 = 17;
const API_VERSIONS: u8 = 18;
const SASL_AUTHENTICATE: u8 = 36;
const SASL_AUTHENTICATION_FAILED: u8 = 58;

fn receive(from: &mut (impl Read + ?Sized)) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length).min(1 << 20) as usize];
    from.read_exact(&mut frame).map(|()| frame)
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn ask(broker: &mut TcpStream, request: &[u8]) -> io::Result<Vec<u8>> {
    broker.write_all(&sized(request))?;
    receive(broker)
}

/// The broker's APIs and the two of SASL, in the form of version 3.
fn api_versions(broker: &mut TcpStream) -> io::Result<Vec<u8>> {
    let own = ask(broker, &[0, API_VERSIONS, 0, 0, 0, 0, 0, 0, 0, 0])?;
    let sasl = [
        0,
        SASL_HANDSHAKE,
        0,
        0,
        0,
        1,
        0,
        SASL_AUTHENTICATE,
        0,
        0,
        0,
        0,
    ];
    let apis = [&own[10..], &sasl].concat();
    let mut answer = vec![0, 0, (apis.len() / 6 + 1) as u8];
    apis.chunks(6)
        .for_each(|api| answer.extend(api.iter().chain(&[0])));
    answer.extend([0; 5]);
    Ok(answer)
}

/// The server's last message of RFC 5802, if the client's proof is right.
fn scram<D: Digest + BlockSizeUser>(transcript: &str, proof: &str) -> Option<String> {
    let mac = |key: &[u8], data: &[u8]| {
        let mac = SimpleHmac::<D>::new_from_slice(key)
            .unwrap()
            .chain_update(data);
        mac.finalize().into_bytes().to_vec()
    };
    let xor = |a: Vec<u8>, b: Vec<u8>| -> Vec<u8> { a.iter().zip(b).map(|(a, b)| a ^ b).collect() };
    let first = mac(PASSWORD.as_bytes(), &[SALT, &[0, 0, 0, 1]].concat());
    let rounds = std::iter::successors(Some(first), |last| Some(mac(PASSWORD.as_bytes(), last)));
    let salted = rounds.take(ITERATIONS).reduce(xor)?;
    let client_key = mac(&salted, b"Client Key");
    let signature = mac(&D::digest(&client_key), transcript.as_bytes());
    let verifier = mac(&mac(&salted, b"Server Key"), transcript.as_bytes());
    (BASE64_STANDARD.encode(xor(client_key, signature)) == proof)
        .then(|| format!("v={}", BASE64_STANDARD.encode(verifier)))
}

struct Login {
    mechanism: &'static str,
    transcript: Option<String>,
    is_done: bool,
}

impl Login {
    /// `None` refuses the client.
    fn answer(&mut self, message: &str) -> Option<String> {
        let last = if self.mechanism == "PLAIN" {
            (message == format!("\0me\0{PASSWORD}")).then(String::new)
        } else if let Some(transcript) = &self.transcript {
            let (rest, proof) = message.split_once(",p=")?;
            let verify = if self.mechanism.ends_with("256") {
                scram::<Sha256>
            } else {
                scram::<Sha512>
            };
            verify(&format!("{transcript},{rest}"), proof)
        } else {
            let nonce = message.strip_prefix("n,,n=me,r=")?;
            let challenge = format!(
                "r={nonce}more,s={},i={ITERATIONS}",
                BASE64_STANDARD.encode(SALT)
            );
            self.transcript = Some(format!("{},{challenge}", &message[3..]));
            return Some(challenge);
        };
        self.is_done = last.is_some();
        last
    }
}

/// Passes a client on to the broker once it has logged in, and poses as that broker. It hangs up on
/// a request if `drops` says so of its API.
fn guard(
    client: &mut dyn Connection,
    own: SocketAddr,
    broker: SocketAddr,
    mechanism: &'static str,
    drops: impl Fn(u8) -> bool,
) -> io::Result<()> {
    let mut login = Login {
        mechanism,
        transcript: None,
        is_done: mechanism.is_empty(),
    };
    let address = |it: SocketAddr| [&b"127.0.0.1\0\0"[..], &it.port().to_be_bytes()].concat();
    let (real, posed, mut broker) = (address(broker), address(own), TcpStream::connect(broker)?);
    loop {
        let request = receive(client)?;
        let (correlation, body) = (&request[4..8], &request[10 + usize::from(request[9])..]);
        let answer = match request[1] {
            api if drops(api) => return Ok(()),
            API_VERSIONS => api_versions(&mut broker)?,
            SASL_HANDSHAKE if body[2..] == *mechanism.as_bytes() => {
                [&[0, 0, 0, 0, 0, 1], body].concat()
            }
            SASL_AUTHENTICATE => match login.answer(str::from_utf8(&body[4..]).unwrap()) {
                Some(answer) => [&[0, 0, 0xff, 0xff], &sized(answer.as_bytes())[..]].concat(),
                None => [
                    &[0, SASL_AUTHENTICATION_FAILED, 0, 5],
                    &b"wrong"[..],
                    &[0; 4],
                ]
                .concat(),
            },
            _ if login.is_done => {
                let mut answer = ask(&mut broker, &request)?.split_off(4);
                while let Some(at) = answer.windows(real.len()).position(|it| it == real) {
                    answer[at..at + real.len()].copy_from_slice(&posed);
                }
                answer
            }
            _ => return Ok(()),
        };
        client.write_all(&sized(&[correlation, &answer].concat()))?;
    }
}

/// Sends three rows through a gate, and returns how many the broker has. `CA` in the query stands
/// for the path of the gate's certificate.
fn send(tls: bool, mechanism: &'static str, user: &str, query: &str) -> Result<usize, Error> {
    let cluster = cluster(&["foo"]);
    let broker = cluster.bootstrap_servers().parse().unwrap();
    let gate = Listener::start(tls, move |client, own| {
        guard(client, own, broker, mechanism, |_| false)
    });
    let certificate = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&certificate, CERTIFICATE).unwrap();
    let query = query.replace("=CA", &format!("={}", certificate.path().display()));
    let sink = open_sink(&format!(
        "kafka://{user}{}?retry_seconds=60&{query}",
        gate.address
    ));

    let mut world = World::new(&["foo"]);
    world.fill("foo", 3);
    let options = Options::new().initial_scan(InitialScan::Only);
    let (mut feed, _) = feed(&world, &["foo"], options, sink.unwrap());
    world.finish(&mut feed)?;
    Ok(read(&cluster.bootstrap_servers(), "foo").concat().len())
}

#[test]
fn tls_and_each_mechanism_let_the_rows_through() {
    let user = "me:s3cret%20%26%20more@";
    let in_query = "sasl_user=me&sasl_password=s3cret%20%26%20more&sasl_mechanism=scram-sha-256";
    for (tls, mechanism, user, query) in [
        (true, "", "", "ca_file=CA"),
        (true, "PLAIN", user, "tls_enabled=true&ca_file=CA"),
        (false, "SCRAM-SHA-256", "", in_query),
        (
            true,
            "SCRAM-SHA-512",
            user,
            "ca_file=CA&sasl_mechanism=SCRAM-SHA-512",
        ),
    ] {
        assert_eq!(send(tls, mechanism, user, query).unwrap(), 3, "{query}");
    }
}

#[test]
fn a_wrong_password_or_an_unknown_certificate_is_not_retried() {
    for (tls, mechanism, user, query, expected) in [
        (false, "PLAIN", "me:s3cret@", "", "authentication error"),
        (
            false,
            "SCRAM-SHA-256",
            "me:s3cret@",
            "sasl_mechanism=SCRAM-SHA-256",
            "authentication error",
        ),
        (
            true,
            "",
            "",
            "tls_enabled=true",
            "certificate verify failed",
        ),
    ] {
        let error = format!("{:?}", send(tls, mechanism, user, query).unwrap_err());
        assert!(error.contains(expected), "{error}");
        assert!(
            !error.contains("gave up") && !error.contains("s3cret"),
            "{error}"
        );
    }
}

#[test]
fn a_broker_that_goes_down_during_a_login_is_retried() {
    for dropped in [SASL_HANDSHAKE, SASL_AUTHENTICATE] {
        let cluster = cluster(&["foo"]);
        let broker = cluster.bootstrap_servers().parse().unwrap();
        let is_armed = Arc::new(AtomicBool::new(true));
        let gate = Listener::start(false, move |client, own| {
            let once = |api| api == dropped && is_armed.swap(false, Ordering::Relaxed);
            guard(client, own, broker, "PLAIN", once)
        });
        let sink = KafkaSink::builder(gate.address.to_string());
        let sink = sink.sasl(SaslMechanism::Plain, "me", PASSWORD).build();

        let mut world = World::new(&["foo"]);
        world.fill("foo", 3);
        let options = Options::new().initial_scan(InitialScan::Only);
        let (mut feed, _) = feed(&world, &["foo"], options, sink.unwrap());
        world.finish(&mut feed).unwrap();
        assert_eq!(read(&cluster.bootstrap_servers(), "foo").concat().len(), 3);
        assert!(feed.inner.monitor().metrics().sink_retries > 0);
    }
}
