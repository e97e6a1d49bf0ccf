//! Changefeeds on the in-memory store. (`playground.rs` is compiled with the example.)

#![cfg(all(feature = "changefeed", feature = "memstore"))]

#[path = "../common/allocator.rs"]
mod allocator;
#[cfg(feature = "avro")]
mod avro;
#[cfg(feature = "kafka")]
mod broker;
mod envelopes;
mod failures;
mod files;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(all(feature = "kafka", feature = "webhook"))]
mod kafka_security;
mod key_ranges;
mod lifecycle;
mod log;
mod memory;
mod messages;
mod pacing;
mod progress;
#[cfg(all(feature = "schema-registry", feature = "webhook"))]
mod registry;
mod released;
mod renames;
#[cfg(feature = "rolling-files")]
mod rolling;
mod schema_changes;
#[path = "../common/seeds.rs"]
mod seeds;
#[cfg(feature = "webhook")]
mod server;
mod simulation;
mod table_changes;
mod tables;
mod targets;
mod threads;
mod types;
mod validators;
#[cfg(feature = "webhook")]
mod webhook;
mod world;
