//! Where messages go.

mod by_url;
mod context;
mod file;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
#[cfg(feature = "rolling-files")]
mod rolling;
#[cfg(feature = "webhook")]
mod webhook;

use std::io;
use std::time::Duration;

pub use by_url::open_sink;
pub use context::SinkContext;
pub use file::FileSink;
#[cfg(feature = "kafka")]
pub use kafka::{KafkaSink, KafkaSinkBuilder, SaslMechanism};
pub use lines::WriterSink;
#[cfg(feature = "rolling-files")]
pub use rolling::RollingFileSink;
#[cfg(feature = "webhook")]
pub use webhook::WebhookSink;

use super::Format;
use super::options::Fields;
use crate::kv::Timestamp;

/// An encoded change to one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowMessage<'a> {
    /// The table's name when the feed first watched it.
    pub topic: &'a str,
    /// The primary key.
    pub key: &'a [u8],
    /// The envelope, if the message has one.
    pub value: Option<&'a [u8]>,
    /// The timestamp of the change.
    pub updated: Timestamp,
    /// How the key and the value are encoded.
    pub format: Format,
    /// Whether the change deletes the row.
    pub deleted: bool,
    pub(super) fields: Fields,
}

/// An encoded promise that every change at or below a timestamp has been delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResolvedMessage<'a> {
    /// The resolved timestamp.
    pub resolved: Timestamp,
    /// The encoded message.
    pub value: &'a [u8],
    /// How the value is encoded.
    pub format: Format,
    /// The topics that it is for, with rows or without. They are all of the feed's, but for
    /// [CockroachDB's](super::Options::cockroach_compatible) Avro, which has a message for each.
    pub topics: &'a [String],
}

/// Delivers a feed's messages.
///
/// A sink has one or more *partitions*, each an ordered output. Its methods are called by whoever
/// builds or polls the feed, and may block. After an error the feed ends and calls the sink no
/// more, so do any retrying inside.
///
/// ```
/// use std::io;
/// use turnwheel::changefeed::{ResolvedMessage, RowMessage, Sink};
///
/// /// Spreads rows over other sinks by key.
/// struct Partitioned<const N: usize>([Box<dyn Sink>; N]);
///
/// impl<const N: usize> Sink for Partitioned<N> {
///     fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
///         let sum: usize = message.key.iter().map(|&byte| usize::from(byte)).sum();
///         self.0[sum % N].emit_row(message)
///     }
///
///     fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
///         self.0.iter_mut().try_for_each(|sink| sink.emit_resolved(message))
///     }
///
///     fn flush(&mut self) -> io::Result<()> {
///         self.0.iter_mut().try_for_each(Sink::flush)
///     }
/// }
/// ```
pub trait Sink: Send + 'static {
    /// Appends a row to a partition. Equal topics and keys must go to the same one.
    ///
    /// # Errors
    ///
    /// An error ends the feed with [`Error::Sink`](super::Error::Sink).
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()>;

    /// Appends a resolved message to every partition.
    ///
    /// # Errors
    ///
    /// An error ends the feed with [`Error::Sink`](super::Error::Sink).
    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()>;

    /// Returns once all that was emitted is durable. Progress is saved only after this.
    ///
    /// # Errors
    ///
    /// An error ends the feed with [`Error::Sink`](super::Error::Sink).
    fn flush(&mut self) -> io::Result<()>;

    /// Tells the sink of its feed, once, when that is built. A sink that wraps another passes it on.
    ///
    /// # Errors
    ///
    /// An error refuses the feed with [`Error::Sink`](super::Error::Sink).
    fn attach(&mut self, feed: SinkContext) -> io::Result<()> {
        let _ = feed;
        Ok(())
    }

    /// How long the feed should leave between flushes, but at a schema change or its end. By
    /// default it flushes as often as it can without slowing down.
    fn flush_interval(&self) -> Duration {
        Duration::ZERO
    }
}

impl<S: Sink + ?Sized> Sink for Box<S> {
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
        (**self).emit_row(message)
    }

    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
        (**self).emit_resolved(message)
    }

    fn flush(&mut self) -> io::Result<()> {
        (**self).flush()
    }

    fn attach(&mut self, feed: SinkContext) -> io::Result<()> {
        (**self).attach(feed)
    }

    fn flush_interval(&self) -> Duration {
        (**self).flush_interval()
    }
}
