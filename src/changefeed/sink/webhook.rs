//! Batches of rows, posted over HTTP.

use std::{fmt, io};

use super::{ResolvedMessage, RowMessage, Sink, SinkContext};
use crate::changefeed::encode::append;
use crate::changefeed::http::HttpClient;
use crate::changefeed::url::invalid;
use crate::changefeed::{Endpoint, Envelope, Format};

const OPENING: &[u8] = br#"{"payload":["#;

/// Posts JSON to a URL, one request at a time and in order. It has one partition.
///
/// Rows go as `{"payload": [ROW, ...], "length": N}`, where each is its value with `key` and
/// `topic` added. A resolved message is `{"resolved": T}`. Only a 2xx answer counts as delivered.
/// Time-outs, broken connections, 408, 429 and 5xx are retried for as long as the [`Endpoint`] says,
/// and the feed waits meanwhile. Any other answer ends it.
pub struct WebhookSink {
    client: HttpClient,
    feed: Option<SinkContext>,
    batch_bytes: usize,
    /// The rows of the next request, each followed by a comma.
    batch: Vec<u8>,
    rows: usize,
}

impl WebhookSink {
    /// A sink that posts to `endpoint`. It connects when it is first used.
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            client: HttpClient::new(endpoint),
            feed: None,
            batch_bytes: 512 << 10,
            batch: Vec::new(),
            rows: 0,
        }
    }

    /// Limits the rows of one request to this many bytes, unless it has only one. That is all the
    /// sink holds. The default is 512 KiB.
    #[must_use]
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.batch_bytes = bytes;
        self
    }

    fn post(&self, body: &[u8]) -> io::Result<()> {
        let feed = self.feed.as_ref();
        let status = self.client.post("", "application/json", body, feed)?.status;
        let origin = self.client.origin();
        let refusal = || io::Error::other(format!("the webhook at {origin} answered {status}"));
        status.is_success().then_some(()).ok_or_else(refusal)
    }

    /// Posts the rows that end at `end`, and keeps what follows them.
    fn post_rows(&mut self, end: usize) -> io::Result<()> {
        if self.rows > 0 {
            let mut body = [OPENING, &self.batch[..end - 1]].concat();
            append(&mut body, format_args!(r#"],"length":{}}}"#, self.rows));
            self.post(&body)?;
            self.batch.drain(..end);
            self.rows = 0;
        }
        Ok(())
    }
}

impl fmt::Debug for WebhookSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WebhookSink").field(&self.client).finish()
    }
}

fn check(format: Format, envelope: Envelope) -> io::Result<()> {
    if format != Format::Json {
        Err(invalid("a webhook carries only JSON"))
    } else if envelope == Envelope::Row {
        Err(invalid("a webhook can't add key and topic to envelope=row"))
    } else {
        Ok(())
    }
}

impl Sink for WebhookSink {
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
        check(message.format, message.fields.envelope)?;
        let [b'{', entries @ .., b'}'] = message.value.unwrap_or(b"{}").trim_ascii() else {
            return Err(invalid("a webhook's values must be JSON objects"));
        };
        let (start, to) = (self.batch.len(), &mut self.batch);
        to.push(b'{');
        if !entries.trim_ascii().is_empty() {
            to.extend_from_slice(entries);
            to.push(b',');
        }
        if !message.fields.key_in_value {
            to.extend_from_slice(br#""key":"#);
            to.extend_from_slice(message.key);
            to.push(b',');
        }
        if !message.fields.topic_in_value {
            to.extend_from_slice(br#""topic":"#);
            serde_json::to_writer(&mut *to, message.topic)?;
            to.push(b',');
        }
        to.pop();
        to.extend_from_slice(b"},");
        if to.len() > self.batch_bytes {
            self.post_rows(start)?;
        }
        self.rows += 1;
        Ok(())
    }

    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
        self.flush()?;
        self.post(format!(r#"{{"resolved":"{}"}}"#, message.resolved).as_bytes())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.post_rows(self.batch.len())
    }

    fn attach(&mut self, feed: SinkContext) -> io::Result<()> {
        check(feed.format(), feed.envelope())?;
        self.feed = Some(feed);
        Ok(())
    }
}
