//! The feed client, its callback wrapper and the watcher, through the public API.

#![cfg(all(feature = "feed", feature = "memstore"))]

#[path = "../oracle/mod.rs"]
mod oracle;
#[allow(dead_code, reason = "the rangefeed tests use the rest")]
#[path = "../rangefeed/support/pool.rs"]
mod pool;
mod support;

mod callbacks;
mod client;
#[cfg(feature = "conformance")]
mod conformance;
mod inside_a_run;
mod limits;
mod liveness;
mod replica;
mod reports;
mod scan;
mod scenarios;
mod simulation;
#[cfg(feature = "watcher")]
mod watcher;
