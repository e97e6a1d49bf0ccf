//! The atomics that `src/sync.rs` hands to the library when it is compiled for loom.
//!
//! loom orders `SeqCst` fences against each other, but treats a `SeqCst` access as little more than
//! `AcqRel`. A fence put in its place would hide mistakes, as it orders every location. So these
//! wrappers let loom choose what a load reads, and turn down the choices that the single order of
//! `SeqCst` operations forbids. Only the ordering that the caller really passes counts.
//!
//! | File | Job |
//! |---|---|
//! | `atomic` | The types, with the interface of `std`'s |
//! | `order` | The single order, and which reads it forbids |
//! | `weaken` | Weakens one call site at run time, for `weaken.py` |
//! | `litmus` | Shows that the shim is neither too weak nor too strong |

// The library need not use every width and operation.
#[allow(dead_code)]
pub mod atomic;
mod litmus;
pub mod order;
mod weaken;
