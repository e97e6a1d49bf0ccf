//! An in-memory host for rangefeeds, for trying things and for tests.
//!
//! [`MemStore`] is a multi-version key-value store with transactions, range deletions, SST
//! ingestion, closed timestamps, splits, merges and garbage collection. It does all that a
//! [rangefeed](crate::rangefeed) asks of its host, so its source also shows how to write one.
//!
//! ```
//! use turnwheel::Scheduler;
//! use turnwheel::kv::Span;
//! use turnwheel::memstore::{MemStore, SubscribeOptions};
//! use turnwheel::rangefeed::Event;
//!
//! let scheduler = Scheduler::builder().workers(1).build()?;
//! let store = MemStore::new(&scheduler.handle())?;
//! let start = store.put("apple", "green")?;
//!
//! let options = SubscribeOptions::new().start(start).diff(true);
//! let mut changes = store.subscribe(Span::new("a", "z")?, options)?;
//!
//! let mut txn = store.begin();
//! txn.put("apple", "red")?;
//! txn.put("pear", "yellow")?;
//! txn.commit();
//! let closed = store.close_now();
//!
//! let mut seen = Vec::new();
//! loop {
//!     match changes.recv()? {
//!         Event::Value { key, previous, .. } => seen.push((key, previous)),
//!         Event::Checkpoint { timestamp, .. } if timestamp >= closed => break,
//!         _ => {}
//!     }
//! }
//! assert_eq!(seen, [("apple".into(), Some("green".into())), ("pear".into(), None)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Time
//!
//! Each write takes a new wall nanosecond, above every timestamp used so far. Checkpoints move only
//! when a timestamp is closed: call [`MemStore::close_now`], or set [`Builder::close_interval`].
//!
//! The store starts no thread, so it also runs on a [`Stepper`](crate::Stepper). With
//! [`Builder::manual_clock`], such a run is the same every time.
//!
//! # Faults on demand
//!
//! | To see | Call |
//! |---|---|
//! | A commit below the closed timestamp | [`MemStore::close_now`] while a [`Txn`] has intents |
//! | Intents that only a push clears | [`Txn::commit_with`] and [`Cleanup::Deferred`] |
//! | An ambiguous abort and the barrier | [`Txn::commit_with`] and [`Cleanup::Lagging`] |
//! | A stream that must be reopened | [`MemStore::split`], [`MemStore::merge`], [`MemStore::stop_rangefeeds`] |
//! | A permanent error | [`MemStore::gc`], [`MemStore::clear_range`] |
//!
//! # Limits
//!
//! It is not a database. Nothing is stored on disk, and one lock guards all ranges. Transactions
//! are atomic and read committed data, but their reads are not checked at commit. History grows
//! until [`MemStore::gc`] is called, and a read looks at each range deletion still kept.

mod batch;
mod builder;
mod clock;
mod error;
mod mvcc;
mod pusher;
mod ranges;
mod snapshot;
#[cfg(feature = "feed")]
mod source;
mod sst;
mod state;
mod store;
mod subscribe;
#[cfg(feature = "changefeed")]
mod tables;
mod txn;

pub use batch::Batch;
pub use builder::Builder;
pub use error::Error;
pub use sst::decode_sst;
pub use store::{MemStore, Page, Row, Stats};
pub use subscribe::SubscribeOptions;
#[cfg(feature = "changefeed")]
pub use tables::{
    Command, CommandError, TableBatch, TableError, TableSchemas, TableTxn, Tables, WatchCommand,
};
pub use txn::{Cleanup, Txn};
