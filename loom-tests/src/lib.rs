//! loom models of the scheduler and the rangefeed. This crate compiles the library's own source
//! files against loom's primitives, at tiny capacities; it holds no copy of any algorithm.
//!
//! `weaken.py` and `plant_bugs.py` show that the models can fail.

#![cfg(test)]

// The models use only the protocols, not the whole API.
#[allow(dead_code, unused_imports)]
#[path = "../../src/kv/mod.rs"]
mod kv;
#[path = "../../src/prefetch.rs"]
mod prefetch;
#[allow(dead_code, unused_imports)]
#[path = "../../src/rangefeed/mod.rs"]
mod rangefeed;
#[allow(dead_code, unused_imports)]
#[allow(clippy::modulo_one, clippy::absurd_extreme_comparisons)] // Modelled sizes are tiny.
#[path = "../../src/scheduler/mod.rs"]
mod scheduler;
#[allow(dead_code, unused_imports)]
#[path = "../../src/sync.rs"]
mod sync;
#[path = "../../src/wait.rs"]
mod wait;

mod harness;
mod models;
mod parts;
mod shim;

// The rangefeed names the scheduler's items as the library exports them.
use scheduler::*;

const _: () = assert!(cfg!(turnwheel_loom), "the models would check std's atomics");
