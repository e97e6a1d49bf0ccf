//! What a sink knows of its feed.

use std::sync::Arc;

use crate::changefeed::control::Control;
use crate::changefeed::{Envelope, Format};
use crate::kv::Timestamp;

/// A sink's view of its feed, from [`Sink::attach`](super::Sink::attach).
#[derive(Clone, Debug)]
pub struct SinkContext {
    pub(in crate::changefeed) format: Format,
    pub(in crate::changefeed) envelope: Envelope,
    pub(in crate::changefeed) earliest: Timestamp,
    pub(in crate::changefeed) control: Arc<Control>,
}

impl SinkContext {
    /// How keys and values are encoded.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The shape of row messages.
    pub fn envelope(&self) -> Envelope {
        self.envelope
    }

    /// No row of this run has a lower timestamp.
    pub fn earliest(&self) -> Timestamp {
        self.earliest
    }

    /// Whether the feed has been asked to stop, so that the sink should not retry for long.
    pub fn is_stopped(&self) -> bool {
        self.control.is_stopped()
    }

    /// Tells [`Monitor::last_setback`](crate::changefeed::Monitor::last_setback) of a failure that
    /// the sink will retry. The text must hold no secret.
    pub fn note_setback(&self, cause: &str) {
        self.control.note_setback(cause);
    }

    /// Adds one to [`Metrics::sink_retries`](crate::changefeed::Metrics::sink_retries).
    pub fn count_retry(&self) {
        self.control.record(|metrics| metrics.sink_retries += 1);
    }
}
