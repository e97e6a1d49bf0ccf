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

mod builder;
mod catalog;
mod driver;
mod encode;
mod engine;
mod error;
mod events;
mod files;
mod options;
mod output;
mod progress;
mod reader;
#[cfg(feature = "avro")]
mod registry;
mod row;
mod schema;
mod sink;
mod target;
mod timeline;

pub use builder::Builder;
pub use catalog::{Catalog, History, RowDecoder};
pub use driver::{Changefeed, StopHandle};
pub use encode::{Change, Encoder};
pub use error::Error;
pub use options::{Envelope, Format, InitialScan, Options, SchemaChangeEvents, SchemaChangePolicy};
pub use progress::{ProgressFile, ProgressStore};
#[cfg(feature = "avro")]
pub use registry::{DirectoryRegistry, SchemaRegistry};
pub use row::{ColumnType, Datum, Row};
pub use schema::{Column, ColumnId, TableId, TableVersion, TableVersionBuilder};
pub use sink::{FileSink, ResolvedMessage, RowMessage, Sink, WriterSink};
pub use target::Target;
