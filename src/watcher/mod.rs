//! The watcher layer.
