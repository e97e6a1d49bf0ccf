//! A Confluent-style registry service.

use std::io;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use super::SchemaRegistry;
use crate::changefeed::http::{Answer, HttpClient};
use crate::changefeed::{Endpoint, SinkContext};

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// All but the characters that mean nothing special in a URL.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// A client of a schema registry that speaks Confluent's HTTP API.
///
/// An outage is retried for as long as its [`Endpoint`] says, or until its feed is stopped. A
/// schema that the registry refuses, as invalid or as incompatible with the subject's earlier ones,
/// ends the feed.
///
/// ```
/// use turnwheel::changefeed::{Endpoint, HttpRegistry, Options};
///
/// let registry = HttpRegistry::new(Endpoint::new("https://user:password@example.com:8081")?);
/// let options = Options::new().avro(registry);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct HttpRegistry(HttpClient);

#[derive(Deserialize)]
struct Registered {
    id: u32,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: i64,
    message: String,
}

impl HttpRegistry {
    /// A client of the registry at `endpoint`. It connects when it is first used.
    pub fn new(endpoint: Endpoint) -> Self {
        let mut client = HttpClient::new(endpoint);
        client.needs_body = true;
        Self(client)
    }

    fn post(&self, subject: &str, schema: &str, feed: Option<&SinkContext>) -> io::Result<u32> {
        let path = format!(
            "subjects/{}/versions",
            utf8_percent_encode(subject, ESCAPED)
        );
        let request = json!({"schema": schema}).to_string();
        let Answer { status, body } = self.0.post(&path, CONTENT_TYPE, request.as_bytes(), feed)?;
        let detail = match (status.as_u16(), serde_json::from_slice::<Refusal>(&body)) {
            (200..300, _) => match serde_json::from_slice(&body) {
                Ok(Registered { id }) => return Ok(id),
                Err(_) => ", but with no schema ID".into(),
            },
            // Such a message may repeat the credentials.
            (401 | 403, _) | (_, Err(_)) => String::new(),
            (_, Ok(it)) => format!(": {} (error {})", it.message, it.error_code),
        };
        let what = match status.as_u16() {
            409 => "an incompatible schema",
            422 => "an invalid schema",
            _ => "a schema",
        };
        let origin = self.0.origin();
        Err(io::Error::other(format!(
            "{origin} answered {status} to {what} for subject {subject:?}{detail}"
        )))
    }
}

impl SchemaRegistry for HttpRegistry {
    fn register(&self, subject: &str, schema: &str) -> io::Result<u32> {
        self.post(subject, schema, None)
    }

    fn register_for(&self, subject: &str, schema: &str, feed: &SinkContext) -> io::Result<u32> {
        self.post(subject, schema, Some(feed))
    }
}
