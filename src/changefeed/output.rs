//! The way from stored bytes to the sink: decode, filter, encode, emit.

use std::sync::Arc;

use super::control::Control;
use super::progress::Progress;
use super::row::check_key;
use super::{
    Change, Datum, Encoder, Error, ProgressStore, Row, RowDecoder, RowMessage, Sink, TableVersion,
    Target,
};
use crate::kv::{Bytes, Timestamp};

/// Messages go to the sink once they have this many bytes, if not before.
const BATCH_BYTES: usize = 16 << 10;

/// A change as the host stores it. Each value comes with the version that it is read under.
pub(super) struct StoredChange<'a> {
    pub table: &'a TableVersion,
    pub key: &'a Bytes,
    pub updated: Timestamp,
    pub value: Option<&'a [u8]>,
    pub previous: Option<(&'a TableVersion, &'a [u8])>,
    pub scanned: bool,
}

/// One table's encoded rows. The sink takes them together, so that timing it costs a row little.
#[derive(Default)]
struct Batch {
    topic: String,
    bytes: Vec<u8>,
    rows: Vec<BatchedRow>,
}

struct BatchedRow {
    key_length: usize,
    value_length: Option<usize>,
    updated: Timestamp,
    deleted: bool,
}

pub(super) struct Output {
    pub decoder: Box<dyn RowDecoder>,
    encoder: Encoder,
    sink: Box<dyn Sink>,
    store: Option<Box<dyn ProgressStore>>,
    control: Arc<Control>,
    /// The last key, `after` and `before`, whose allocations the next can use.
    decoded: [Vec<Datum>; 3],
    batch: Batch,
    pub unflushed: bool,
    /// A row has been emitted since progress was last saved.
    pub unsaved: bool,
    pub emitted: u64,
    /// The highest timestamp of any row emitted.
    pub newest: Timestamp,
    /// The sink has been flushed, or progress stored, since this was last cleared.
    pub has_waited: bool,
}

impl Output {
    pub fn new(
        decoder: Box<dyn RowDecoder>,
        encoder: Encoder,
        sink: Box<dyn Sink>,
        store: Option<Box<dyn ProgressStore>>,
        control: Arc<Control>,
    ) -> Self {
        Self {
            decoder,
            encoder,
            sink,
            store,
            control,
            decoded: Default::default(),
            batch: Batch::default(),
            unflushed: false,
            unsaved: false,
            emitted: 0,
            newest: Timestamp::ZERO,
            has_waited: false,
        }
    }

    pub fn has_store(&self) -> bool {
        self.store.is_some()
    }

    /// Call [`Self::deliver`] before emitting another table's rows, or anything else.
    #[inline]
    pub fn emit(&mut self, target: &Target, stored: StoredChange<'_>) -> Result<(), Error> {
        let table = stored.table;
        let undecodable = |cause| Error::Decode {
            table: table.name().to_owned(),
            key: stored.key.clone(),
            cause,
        };
        let (decoder, [key, after, before]) = (&*self.decoder, &mut self.decoded);
        (decoder.decode_key_into(table, stored.key, key)).map_err(undecodable)?;
        check_key(table, key)?;
        let range = target.key_range.as_ref();
        if !target.owns(key) || range.is_some_and(|it| !it.contains(table, key)) {
            return Ok(());
        }
        let mut change = Change {
            table,
            key,
            updated: stored.updated,
            after: None,
            before: None,
            scanned: stored.scanned,
        };
        if let Some(bytes) = stored.value {
            (decoder.decode_row_into(table, stored.key, bytes, after)).map_err(undecodable)?;
            change.after = Some(Row::new(table, after)?).filter(|row| target.matches(*row));
        }
        if let Some((old, bytes)) = stored.previous {
            (decoder.decode_row_into(old, stored.key, bytes, before)).map_err(undecodable)?;
            change.before = Some(Row::new(old, before)?).filter(|row| target.matches(*row));
        }
        if target.predicate.is_some() && change.after.is_none() && change.before.is_none() {
            return Ok(());
        }
        if !self.encoder.fields.has_before() {
            change.before = None;
        }
        self.encoder.write_row(&change)?;
        self.batch.push(self.encoder.written(&change));
        (self.unflushed, self.unsaved) = (true, true);
        self.emitted += 1;
        self.newest = self.newest.max(stored.updated);
        if self.batch.bytes.len() >= BATCH_BYTES {
            self.deliver()?;
        }
        Ok(())
    }

    /// Hands the rows that were emitted to the sink.
    pub fn deliver(&mut self) -> Result<(), Error> {
        let Batch { topic, bytes, rows } = &mut self.batch;
        if rows.is_empty() {
            return Ok(());
        }
        let (mut taken, mut offset) = (0, 0);
        let outcome = self.control.in_sink(|| {
            rows.drain(..).try_for_each(|row| {
                let (key, rest) = bytes[offset..].split_at(row.key_length);
                self.sink.emit_row(RowMessage {
                    topic,
                    key,
                    value: row.value_length.map(|length| &rest[..length]),
                    updated: row.updated,
                    format: self.encoder.format,
                    deleted: row.deleted,
                    fields: self.encoder.fields,
                })?;
                taken += 1;
                offset += row.key_length + row.value_length.unwrap_or(0);
                Ok(())
            })
        });
        bytes.clear();
        self.control.record(|metrics| {
            metrics.rows += taken;
            metrics.bytes += offset as u64;
        });
        outcome.map_err(Error::Sink)
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.unflushed) {
            (self.control.in_sink(|| self.sink.flush())).map_err(Error::Sink)?;
            self.control.record(|metrics| metrics.flushes += 1);
            self.has_waited = true;
        }
        Ok(())
    }

    /// The only way to the progress store, so nothing is saved ahead of the sink.
    pub fn flush_and_save(&mut self, progress: impl FnOnce() -> Progress) -> Result<(), Error> {
        self.flush()?;
        self.unsaved = false;
        let Some(store) = &mut self.store else {
            return Ok(());
        };
        let saved = progress().encode().and_then(|bytes| store.save(&bytes));
        saved.map_err(Error::ProgressStore)?;
        self.control.record(|metrics| metrics.saves += 1);
        self.has_waited = true;
        Ok(())
    }

    /// Sends a resolved message. Everything must be flushed, and `resolved` saved.
    pub fn announce(&mut self, resolved: Timestamp, topics: &[String]) -> Result<(), Error> {
        for topics in topics.chunks(self.encoder.topics_per_resolved()) {
            let message = self.encoder.encode_resolved_for(resolved, topics)?;
            self.unflushed = true;
            (self.control.in_sink(|| self.sink.emit_resolved(message))).map_err(Error::Sink)?;
        }
        self.flush()
    }
}

impl Batch {
    #[inline]
    fn push(&mut self, message: RowMessage<'_>) {
        if self.rows.is_empty() {
            message.topic.clone_into(&mut self.topic);
        }
        self.bytes.extend_from_slice(message.key);
        (self.bytes).extend_from_slice(message.value.unwrap_or_default());
        self.rows.push(BatchedRow {
            key_length: message.key.len(),
            value_length: message.value.map(<[u8]>::len),
            updated: message.updated,
            deleted: message.deleted,
        });
    }
}
