//! Where Avro schemas get their IDs.

mod directory;
#[cfg(feature = "schema-registry")]
mod http;

use std::sync::Arc;
use std::{fmt, io};

pub use directory::DirectoryRegistry;
#[cfg(feature = "schema-registry")]
pub use http::HttpRegistry;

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
