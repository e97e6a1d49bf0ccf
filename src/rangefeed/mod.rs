//! The rangefeed layer.
