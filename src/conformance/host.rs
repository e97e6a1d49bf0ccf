use std::sync::Arc;

#[cfg(feature = "changefeed")]
use crate::changefeed::Catalog;
use crate::feed::Source;
use crate::kv::{Bytes, HostError, Span, Timestamp};

/// The store under test. The suite calls it from two threads at once.
///
/// An optional method returns `None` if the store has no such thing, and its check is then skipped.
pub trait Host: Sync {
    /// The store's source. It is asked for anew after a restart.
    fn source(&self) -> Arc<dyn Source>;

    /// Writes a value, or with `None` deletes the key, as a client would. Returns the timestamp.
    ///
    /// # Errors
    ///
    /// An error fails the check, unless a restart was under way.
    fn write(&self, key: Bytes, value: Option<Bytes>) -> Result<Timestamp, HostError>;

    /// Closes a timestamp above every write so far. It is called again and again while the suite
    /// waits for a checkpoint. A store that closes timestamps by itself needs none.
    ///
    /// # Errors
    ///
    /// An error fails the check.
    fn close(&self) -> Result<(), HostError> {
        Ok(())
    }

    /// Deletes a span with one range deletion, and returns the timestamp.
    fn delete_range(&self, span: &Span) -> Option<Result<Timestamp, HostError>> {
        let _ = span;
        None
    }

    /// Makes a range begin at `key`.
    fn split(&self, key: Bytes) -> Option<Result<(), HostError>> {
        let _ = key;
        None
    }

    /// Crashes the store and starts it again, and returns when it takes writes.
    ///
    /// Be as harsh as a power cut: wait for no write in progress, lose all that was not synced, and
    /// set the wall clock back if you can.
    fn restart(&self) -> Option<Result<(), HostError>> {
        None
    }

    /// The store's catalog, and the name of a table that exists in it.
    #[cfg(feature = "changefeed")]
    fn catalog(&self) -> Option<(Box<dyn Catalog>, String)> {
        None
    }

    /// Gives that table a new version, as by adding a column, and returns the timestamp.
    #[cfg(feature = "changefeed")]
    fn alter_table(&self) -> Option<Result<Timestamp, HostError>> {
        None
    }
}
