//! The kv layer.
