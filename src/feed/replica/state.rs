//! What a replica's lock guards, and the checks of a write's ops.

use crate::kv::{Bytes, Intent, Op, Span, Timestamp, Value};
use crate::rangefeed::{Error, Rangefeed, Violation};

pub(super) struct State<S> {
    pub storage: S,
    pub span: Span,
    pub closed: Timestamp,
    pub feed: Option<Rangefeed>,
    pub is_merged_away: bool,
    /// The key and the value of the last op, if that was a write.
    pub last_write: Option<(Bytes, Value)>,
}

impl<S> State<S> {
    pub fn check_present(&self) -> Result<(), Error> {
        if self.is_merged_away {
            Err(Error::Merge)
        } else {
            Ok(())
        }
    }

    pub fn mismatch(&self) -> Error {
        let range = self.span.clone();
        Error::KeyMismatch { range }
    }

    pub fn close(&mut self, closed: Timestamp) {
        self.closed = self.closed.max(closed);
        self.feed.take_if(|it| it.forward_closed(closed).is_err());
    }

    pub fn stop(&mut self, reason: Error) {
        self.last_write = None;
        if let Some(feed) = self.feed.take() {
            feed.stop(reason);
        }
    }

    /// The checks that the processor can't make, as it may not be running and lags behind.
    pub fn check(&mut self, op: &Op) -> Result<(), Violation> {
        let closed = self.closed;
        if let Op::WriteValue { timestamp, .. }
        | Op::DeleteRange { timestamp, .. }
        | Op::WriteIntent(Intent { timestamp, .. }) = *op
            && timestamp <= closed
        {
            return Err(Violation::NotAboveClosed { timestamp, closed });
        }
        let last_write = self.last_write.take();
        if let Op::WriteValue {
            key,
            timestamp,
            value,
            previous,
        }
        | Op::CommitIntent {
            key,
            timestamp,
            value,
            previous,
            ..
        } = op
        {
            let contradicts = |(last_key, last): (Bytes, Value)| {
                last_key == key && *previous != Value::Omitted && *previous != last
            };
            // Only a watched key keeps its value here, so an idle range holds none.
            let is_watched = self
                .feed
                .as_ref()
                .is_some_and(|it| it.filter().needs_previous(key));
            if is_watched && last_write.is_some_and(contradicts) {
                let (key, timestamp) = (key.clone(), *timestamp);
                return Err(Violation::WrongPrevious { key, timestamp });
            }
            self.last_write = is_watched.then(|| (key.clone(), value.clone()));
        }
        Ok(())
    }
}
