//! What a sink knows of its feed.

use std::sync::Arc;

use crate::changefeed::control::Control;
use crate::changefeed::{Envelope, Format};
use crate::kv::Timestamp;

/// A sink's view of its feed, from [`Sink::attach`](super::Sink::attach). A schema registry gets
/// one too.
#[derive(Clone, Debug)]
pub struct SinkContext {
    pub(in crate::changefeed) format: Format,
    pub(in crate::changefeed) envelope: Envelope,
    /// No row of this run has a lower timestamp.
    #[cfg_attr(not(feature = "rolling-files"), allow(dead_code))]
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

    /// Whether the feed has been asked to stop, so that the sink should not retry for long.
    pub fn is_stopped(&self) -> bool {
        self.control.is_stopped()
    }

    /// Counts a failure that the sink will retry in
    /// [`Metrics::sink_retries`](crate::changefeed::Metrics::sink_retries), and shows its cause as
    /// [`Monitor::last_setback`](crate::changefeed::Monitor::last_setback). That must hold no secret.
    pub fn note_retry(&self, cause: &str) {
        self.control.note_retry(cause);
    }
}
