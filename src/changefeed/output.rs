//! The way from stored bytes to the sink: decode, filter, encode, emit.

use std::time::Duration;

use super::progress::Progress;
use super::{Change, Encoder, Error, ProgressStore, Row, RowDecoder, Sink, TableVersion, Target};
use crate::kv::{Bytes, Timestamp};

/// A change as the host stores it. Each value comes with the version that it is read under.
pub(super) struct StoredChange<'a> {
    pub table: &'a TableVersion,
    pub key: &'a Bytes,
    pub updated: Timestamp,
    pub value: Option<&'a [u8]>,
    pub previous: Option<(&'a TableVersion, &'a [u8])>,
}

pub(super) struct Output {
    pub decoder: Box<dyn RowDecoder>,
    pub encoder: Encoder,
    pub sink: Box<dyn Sink>,
    pub store: Option<Box<dyn ProgressStore>>,
    pub unflushed: bool,
    pub pacing: ResolvedPacing,
}

impl Output {
    pub fn emit(&mut self, target: &Target, stored: StoredChange<'_>) -> Result<(), Error> {
        let table = stored.table;
        let undecodable = |cause| Error::Decode {
            table: table.name().to_owned(),
            key: stored.key.clone(),
            cause,
        };
        let key = (self.decoder.decode_key(table, stored.key)).map_err(undecodable)?;
        let change = Change::new(table, &key, stored.updated)?;
        if !target.owns(&key) {
            return Ok(());
        }
        let (mut after_values, mut before_values) = (Vec::new(), Vec::new());
        let (mut after, mut before) = (None, None);
        let sides = [
            (
                stored.value.map(|it| (table, it)),
                &mut after_values,
                &mut after,
            ),
            (stored.previous, &mut before_values, &mut before),
        ];
        for (bytes, values, row) in sides {
            let Some((version, bytes)) = bytes else {
                continue;
            };
            *values = (self.decoder.decode_row(version, stored.key, bytes)).map_err(undecodable)?;
            *row = Some(Row::new(version, values)?).filter(|row| target.matches(*row));
        }
        if target.predicate.is_some() && after.is_none() && before.is_none() {
            return Ok(());
        }
        let message = self
            .encoder
            .encode_row(change.after(after).before(before))?;
        self.unflushed = true;
        self.sink.emit_row(message).map_err(Error::Sink)
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.unflushed) {
            self.sink.flush().map_err(Error::Sink)?;
        }
        Ok(())
    }

    /// The only way to the progress store, so nothing is saved ahead of the sink.
    pub fn flush_and_save(&mut self, progress: impl FnOnce() -> Progress) -> Result<(), Error> {
        self.flush()?;
        let Some(store) = &mut self.store else {
            return Ok(());
        };
        let saved = progress().encode().and_then(|bytes| store.save(&bytes));
        saved.map_err(Error::ProgressStore)
    }

    /// Sends a resolved message if one is due. `resolved` must be saved already.
    pub fn announce(&mut self, resolved: Timestamp, urgent: bool) -> Result<(), Error> {
        if !self.pacing.admit(resolved, urgent) {
            return Ok(());
        }
        // Rows above `resolved` may have come since it was saved.
        self.flush()?;
        let message = self.encoder.encode_resolved(resolved)?;
        self.unflushed = true;
        self.sink.emit_resolved(message).map_err(Error::Sink)?;
        self.flush()
    }
}

/// Spaces out resolved messages.
pub(super) struct ResolvedPacing {
    /// `None` if the feed sends none.
    min_advance: Option<Duration>,
    /// The last one sent, or else where this run of the feed began.
    last: Timestamp,
    sent: bool,
}

impl ResolvedPacing {
    pub fn new(min_advance: Option<Duration>, start: Timestamp) -> Self {
        Self {
            min_advance,
            last: start,
            sent: false,
        }
    }

    fn admit(&mut self, resolved: Timestamp, urgent: bool) -> bool {
        let Some(min_advance) = self.min_advance else {
            return false;
        };
        let due = if resolved > self.last {
            urgent || resolved >= self.last.saturating_add(min_advance)
        } else {
            urgent && !self.sent
        };
        if due {
            (self.last, self.sent) = (resolved, true);
        }
        due
    }
}
