//! Where Avro schemas get their IDs.

mod directory;
#[cfg(feature = "schema-registry")]
mod http;

use std::sync::Arc;
use std::{fmt, io};

pub use directory::DirectoryRegistry;
#[cfg(feature = "schema-registry")]
pub use http::HttpRegistry;

use super::SinkContext;

/// Gives Avro schemas the IDs by which messages refer to them.
pub trait SchemaRegistry: Send + Sync + 'static {
    /// Stores a schema durably, and returns its ID. The same schema must get the same ID again.
    ///
    /// `subject` is `TOPIC-key` or `TOPIC-value`. The topic may hold any character.
    ///
    /// # Errors
    ///
    /// An error ends the feed with [`Error::Registry`](super::Error::Registry).
    fn register(&self, subject: &str, schema: &str) -> io::Result<u32>;

    /// What a feed calls. A registry that retries overrides it, to count its retries and to see
    /// that the feed is stopped. One that wraps another passes it on.
    ///
    /// # Errors
    ///
    /// As for [`register`](Self::register).
    fn register_for(&self, subject: &str, schema: &str, feed: &SinkContext) -> io::Result<u32> {
        let _ = feed;
        self.register(subject, schema)
    }
}

impl<R: SchemaRegistry + ?Sized> SchemaRegistry for Box<R> {
    fn register(&self, subject: &str, schema: &str) -> io::Result<u32> {
        (**self).register(subject, schema)
    }

    fn register_for(&self, subject: &str, schema: &str, feed: &SinkContext) -> io::Result<u32> {
        (**self).register_for(subject, schema, feed)
    }
}

/// Opens a [`DirectoryRegistry`] for `file:///FOLDER`, and otherwise an [`HttpRegistry`].
///
/// # Errors
///
/// If the URL is malformed, or the folder can't be opened. No error repeats a password.
#[cfg(feature = "schema-registry")]
pub fn open_registry(url: &str) -> io::Result<Box<dyn SchemaRegistry>> {
    let parts = super::url::Url::parse(url)?;
    if parts.scheme != "file" {
        return Ok(Box::new(HttpRegistry::new(super::Endpoint::new(url)?)));
    } else if parts.query.is_some() {
        let refusal = "a registry's folder has no parameters; write a ? in its name as %3F";
        return Err(super::url::invalid(refusal));
    }
    Ok(Box::new(DirectoryRegistry::open(parts.folder()?)?))
}

#[derive(Clone)]
pub(super) struct SharedRegistry(pub Arc<dyn SchemaRegistry>);

impl<R: SchemaRegistry> From<Arc<R>> for SharedRegistry {
    fn from(registry: Arc<R>) -> Self {
        Self(registry)
    }
}

impl fmt::Debug for SharedRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SchemaRegistry")
    }
}
