//! Opens a sink by its URL.

use std::io;

use super::Sink;

/// Opens the sink that a URL names. No message is sent until a feed uses it, though Kafka's client
/// connects at once.
///
/// | URL | Sink | Feature |
/// |---|---|---|
/// | `kafka://HOST:PORT` | `KafkaSink` | `kafka` |
/// | `http://…`, `https://…` | `WebhookSink` | `webhook` |
/// | `file:///FOLDER` | `RollingFileSink` | `rolling-files` |
///
/// # Errors
///
/// If the URL is malformed, its sink's feature is off, or a folder can't be opened. No error
/// repeats a password.
pub fn open_sink(url: &str) -> io::Result<Box<dyn Sink>> {
    let scheme = url.trim().split_once("://").map(|it| it.0);
    let refusal = match scheme.map(str::to_ascii_lowercase).as_deref() {
        #[cfg(feature = "kafka")]
        Some("kafka") => return Ok(Box::new(super::KafkaSinkBuilder::from_url(url)?.build()?)),
        #[cfg(not(feature = "kafka"))]
        Some("kafka") => "a Kafka sink needs turnwheel's feature `kafka`",
        #[cfg(feature = "webhook")]
        Some("http" | "https") => {
            let endpoint = crate::changefeed::Endpoint::new(url)?;
            return Ok(Box::new(super::WebhookSink::new(endpoint)));
        }
        #[cfg(not(feature = "webhook"))]
        Some("http" | "https") => "a webhook needs turnwheel's feature `webhook`",
        #[cfg(feature = "rolling-files")]
        Some("file") => return Ok(Box::new(super::RollingFileSink::from_url(url)?)),
        #[cfg(not(feature = "rolling-files"))]
        Some("file") => "a folder of files needs turnwheel's feature `rolling-files`",
        _ => "a sink's URL begins with kafka://, http://, https:// or file:///",
    };
    Err(io::Error::new(io::ErrorKind::InvalidInput, refusal))
}
