//! Changefeeds on the in-memory store. (`playground.rs` is compiled with the example.)

#![cfg(all(feature = "changefeed", feature = "memstore"))]

#[path = "../common/allocator.rs"]
mod allocator;
#[cfg(feature = "avro")]
mod avro;
mod failures;
mod files;
mod lifecycle;
mod log;
mod memory;
mod messages;
mod progress;
mod schema_changes;
#[path = "../common/seeds.rs"]
mod seeds;
mod simulation;
mod tables;
mod targets;
mod threads;
mod validators;
mod world;
