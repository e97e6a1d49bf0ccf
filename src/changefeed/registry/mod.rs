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

impl<R: SchemaRegistry + ?Sized> SchemaRegistry for Box<R> {
    fn register(&self, subject: &str, schema: &str) -> io::Result<u32> {
        (**self).register(subject, schema)
    }
}

/// Opens a [`DirectoryRegistry`] for `file:///FOLDER`, and otherwise an [`HttpRegistry`].
///
/// # Errors
///
/// If the URL is malformed, or the folder can't be opened. No error repeats a password.
#[cfg(feature = "schema-registry")]
pub fn open_registry(url: &str) -> io::Result<Box<dyn SchemaRegistry>> {
    let file = (url.split_once("://")).filter(|it| it.0.eq_ignore_ascii_case("file"));
    Ok(match file {
        Some((_, folder)) if !folder.starts_with('/') && cfg!(unix) => {
            let refusal = "a folder's URL is file:///FOLDER, with three slashes";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, refusal));
        }
        Some((_, folder)) => {
            let folder = percent_encoding::percent_decode_str(folder).decode_utf8();
            Box::new(DirectoryRegistry::open(
                &*folder.map_err(io::Error::other)?,
            )?)
        }
        None => Box::new(HttpRegistry::new(super::Endpoint::new(url)?)),
    })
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
