//! The feed layer.
