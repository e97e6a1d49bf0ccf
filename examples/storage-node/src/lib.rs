//! A small replicated key-value node that shows how to embed turnwheel.
//!
//! `docs/storage-node.md` is its manual and has a map of the source. Start with `node.rs`.

mod config;
mod feeds;
mod host;
mod http;
mod liveness;
pub mod load;
mod metrics;
mod node;
mod ranges;
mod replica;
mod storage;
mod transport;

pub use config::Config;
pub use node::Node;
pub use storage::FsyncHook;
