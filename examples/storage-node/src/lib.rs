//! A small replicated key-value node that shows how to embed turnwheel.
//!
//! `docs/storage-node.md` is its manual and has a map of the source. Start with `node.rs`.

mod changefeeds;
mod clock;
mod cluster;
mod config;
mod feeds;
mod host;
mod http;
pub mod load;
mod metrics;
mod net;
mod node;
mod policy;
mod ranges;
mod reading;
mod replica;
#[cfg(test)]
mod simulation;
mod storage;
mod system;
mod upkeep;

pub use changefeeds::{NamedUrl, Outlets};
pub use config::{Config, Limits};
pub use node::Node;
pub use policy::{Policy, Tenant};
pub use storage::FsyncHook;
