//! A scheduler for many small state machines on a few cores.

#![warn(missing_docs, missing_debug_implementations)]

mod scheduler;

pub use scheduler::*;

#[cfg(feature = "changefeed")]
pub mod changefeed;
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

#[cfg(all(doctest, feature = "watcher", feature = "memstore"))]
#[doc = include_str!("../docs/watcher.md")]
struct WatcherManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingManual;

#[cfg(all(doctest, feature = "rangefeed"))]
#[doc = include_str!("../docs/rangefeed.md")]
struct RangefeedManual;
