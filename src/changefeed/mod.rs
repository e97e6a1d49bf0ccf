//! The changefeed layer.
