//! Changefeeds: the row changes of some tables, as JSON or Avro messages in a sink.
//!
//! The host supplies a [`Source`](crate::feed::Source) of rangefeeds, a [`Catalog`] and a
//! [`RowDecoder`]. A [`Changefeed`] follows its [`Target`]s through splits, schema changes and
//! index swaps, delivers each change to a [`Sink`] at least once, and resumes from a
//! [`ProgressStore`]. The manual is `docs/changefeed.md`.
//!
//! ```
//! # #[cfg(feature = "memstore")] {
//! use turnwheel::Scheduler;
//! use turnwheel::changefeed::{ColumnType, FileSink, InitialScan, Options};
//! use turnwheel::memstore::{MemStore, TableBatch, Tables};
//!
//! let scheduler = Scheduler::builder().workers(1).build()?;
//! let tables = Tables::new(MemStore::new(&scheduler.handle())?);
//! tables.write(TableBatch::new().create("foo", [("a", ColumnType::Int)], ["a"]))?;
//! tables.put("foo", [("a", 1.into())])?;
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("foo.ndjson");
//! let options = Options::new().initial_scan(InitialScan::Only);
//! let builder = tables.changefeed().watch("foo").options(options);
//! builder.build(FileSink::open(&path)?)?.run()?;
//!
//! assert_eq!(
//!     std::fs::read_to_string(&path)?.trim_end(),
//!     r#"{"topic":"foo","key":[1],"value":{"after":{"a":1}}}"#,
//! );
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod ahead;
mod builder;
mod catalog;
mod changes;
mod control;
mod driver;
mod encode;
mod engine;
mod error;
mod events;
mod files;
#[cfg(any(feature = "webhook", feature = "schema-registry"))]
mod http;
mod key_range;
mod launch;
mod options;
mod output;
mod pacing;
mod progress;
mod reader;
#[cfg(feature = "avro")]
mod registry;
#[cfg(any(feature = "kafka", feature = "webhook", feature = "schema-registry"))]
mod retry;
mod row;
mod schema;
mod sink;
mod target;
mod timeline;
#[cfg(any(
    feature = "kafka",
    feature = "rolling-files",
    feature = "schema-registry",
    feature = "webhook"
))]
mod url;
mod value;

pub use builder::Builder;
pub use catalog::{Catalog, History, RowDecoder};
pub use control::{Metrics, Monitor, StopHandle};
pub use driver::Changefeed;
pub use encode::{Change, Encoder, MessageEncoder};
pub use error::Error;
#[cfg(any(feature = "webhook", feature = "schema-registry"))]
pub use http::Endpoint;
pub use options::{
    Envelope, Format, InitialScan, Options, SchemaChangeEvents, SchemaChangePolicy, TableChanges,
};
pub use progress::{ProgressFile, ProgressStore, saved_position};
#[cfg(feature = "avro")]
pub use registry::{DirectoryRegistry, SchemaRegistry};
#[cfg(feature = "schema-registry")]
pub use registry::{HttpRegistry, open_registry};
pub use row::Row;
pub use schema::{Column, ColumnId, TableId, TableVersion, TableVersionBuilder};
#[cfg(feature = "rolling-files")]
pub use sink::RollingFileSink;
#[cfg(feature = "webhook")]
pub use sink::WebhookSink;
pub use sink::{FileSink, ResolvedMessage, RowMessage, Sink, SinkContext, WriterSink, open_sink};
#[cfg(feature = "kafka")]
pub use sink::{KafkaSink, KafkaSinkBuilder, SaslMechanism};
pub use target::Target;
pub use value::{ColumnType, Datum, Decimal, ElementType, ParseDatumError};
