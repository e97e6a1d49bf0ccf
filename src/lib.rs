//! A scheduler for 100,000 or more small state machines on a few cores.
//!
//! Each state machine is a [`Processor`]. Any thread raises [`Events`] on it through a [`Handle`],
//! and a fixed pool of pinned workers, the [`Scheduler`], runs it.
//!
//! ```
//! use turnwheel::{Context, Events, Scheduler};
//!
//! let scheduler = Scheduler::builder().workers(2).build()?;
//! let handle = scheduler.handle();
//! let id = handle.register(|events: Events, _: &mut Context<'_>| {
//!     println!("{events:?}");
//!     Events::empty() // the flags left unfinished
//! })?;
//! handle.schedule(id, Events::QUEUED_DATA)?;
//! scheduler.shutdown();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | send data to a processor | [`mailbox`] |
//! | read or change its state | [`Handle::request`] |
//! | wait until it is dropped | [`Handle::join`] |
//! | tick it, or wake it later | [`Handle::set_ticks`], [`Handle::schedule_after`] |
//! | share the pool among tenants, or do background work | [`Group`] |
//! | keep a run short | [`Context::has_budget`] |
//! | do blocking work | [`Handle::spawn_blocking`] |
//! | share one fsync between processors | [`WorkerState`] |
//! | put liveness work first | [`ProcessorOptions::priority`] |
//! | hear of panics and stalls | [`Builder::on_report`] |
//! | find who takes the time | [`Handle::profile`], [`Handle::record`], [`Handle::processors`] |
//! | test without threads | [`Stepper`] |
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `metrics` (default) | `Handle::metrics`: counts, queue wait and run time, also for Prometheus |
//! | `tracing` | A `run` span for each run at level `TRACE`, and a warning for each [`Report`] |
//! | `rangefeed` | Modules `kv` and `rangefeed`: change streams with resolved timestamps |
//! | `feed` | Module `feed`: a span frontier, and a client over many ranges |
//! | `changefeed`, `avro` | Module `changefeed`: table rows as JSON or Avro, with saved progress |
//! | `kafka`, `webhook`, `rolling-files`, `schema-registry` | Sinks for changefeeds, and a client for a schema registry |
//! | `watcher` | Module `watcher`: merged, de-duplicated updates from several feeds |
//! | `conformance` | Module `conformance`: a test suite for hosts |
//! | `memstore` | Module `memstore`: an in-memory host for all of these |

#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod prefetch;
mod scheduler;
mod sync;
mod wait;

pub use scheduler::*;

#[cfg(feature = "changefeed")]
pub mod changefeed;
#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(feature = "feed")]
pub mod feed;
#[cfg(feature = "rangefeed")]
pub mod kv;
#[cfg(feature = "memstore")]
pub mod memstore;
#[cfg(feature = "rangefeed")]
pub mod rangefeed;
#[cfg(feature = "watcher")]
pub mod watcher;

#[cfg(all(doctest, feature = "changefeed", feature = "memstore"))]
#[doc = include_str!("../docs/changefeed.md")]
struct ChangefeedManual;

#[cfg(all(doctest, feature = "feed", feature = "memstore"))]
#[doc = include_str!("../docs/feed.md")]
struct FeedManual;

#[cfg(all(doctest, feature = "conformance", feature = "memstore"))]
#[doc = include_str!("../docs/host.md")]
struct HostManual;

#[cfg(all(doctest, feature = "watcher", feature = "memstore"))]
#[doc = include_str!("../docs/watcher.md")]
struct WatcherManual;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/sharing.md")]
struct SharingManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingManual;

#[cfg(all(doctest, feature = "metrics"))]
#[doc = include_str!("../docs/operating.md")]
struct OperatingManual;

#[cfg(all(doctest, feature = "rangefeed"))]
#[doc = include_str!("../docs/rangefeed.md")]
struct RangefeedManual;
