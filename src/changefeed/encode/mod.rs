//! Turns changes into messages.

#[cfg(feature = "avro")]
mod avro;
mod json;

use super::options::Fields;
use super::row::check_values;
use super::{
    Datum, Envelope, Error, Format, Options, ResolvedMessage, Row, RowMessage, TableVersion,
};
use crate::kv::Timestamp;

/// A change to one row, ready for an [`Encoder`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Change<'a> {
    table: &'a TableVersion,
    key: &'a [Datum],
    updated: Timestamp,
    after: Option<Row<'a>>,
    before: Option<Row<'a>>,
}

impl<'a> Change<'a> {
    /// A change to the row with this primary key. Without [`after`](Self::after), it is a delete.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidRow`] if the key does not fit the table's key columns.
    pub fn new(
        table: &'a TableVersion,
        key: &'a [Datum],
        updated: Timestamp,
    ) -> Result<Self, Error> {
        check_values(table, table.key_columns(), key)?;
        Ok(Self {
            table,
            key,
            updated,
            after: None,
            before: None,
        })
    }

    /// Sets the row as the change left it.
    pub fn after(mut self, row: Option<Row<'a>>) -> Self {
        self.after = row;
        self
    }

    /// Sets the row as it was just before the change.
    pub fn before(mut self, row: Option<Row<'a>>) -> Self {
        self.before = row;
        self
    }
}

/// Encodes messages as a changefeed with the same [`Options`] does. A feed has its own; use this
/// one to try out a [`Sink`](super::Sink) or a consumer.
#[derive(Debug)]
pub struct Encoder {
    fields: Fields,
    format: Format,
    #[cfg(feature = "avro")]
    avro: Option<avro::AvroEncoder>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Encoder {
    /// An encoder for the format, envelope and fields that `options` choose.
    ///
    /// # Errors
    ///
    /// Those of [`Options::validate`].
    pub fn new(options: &Options) -> Result<Self, Error> {
        options.validate()?;
        Ok(Self {
            fields: options.fields,
            format: options.format(),
            #[cfg(feature = "avro")]
            avro: (options.registry.clone()).map(|it| avro::AvroEncoder::new(it, options.fields)),
            key: Vec::new(),
            value: Vec::new(),
        })
    }

    /// Encodes a change.
    ///
    /// # Errors
    ///
    /// [`Error::Registry`] or [`Error::Encode`] from Avro, and [`Error::InvalidRow`] if a column
    /// has the name under which the row envelope puts `updated`.
    pub fn encode_row<'a>(&'a mut self, change: Change<'a>) -> Result<RowMessage<'a>, Error> {
        self.key.clear();
        self.value.clear();
        let has_value = match self.fields.envelope {
            Envelope::Wrapped => true,
            Envelope::Row => change.after.is_some(),
            Envelope::KeyOnly => false,
        };
        self.write_row(&change, has_value)?;
        Ok(RowMessage {
            topic: change.table.name(),
            key: &self.key,
            value: has_value.then_some(&self.value),
            updated: change.updated,
            format: self.format,
        })
    }

    /// Encodes a resolved timestamp.
    ///
    /// # Errors
    ///
    /// [`Error::Registry`] or [`Error::Encode`] from Avro.
    pub fn encode_resolved(&mut self, resolved: Timestamp) -> Result<ResolvedMessage<'_>, Error> {
        self.value.clear();
        self.write_resolved(resolved)?;
        Ok(ResolvedMessage {
            resolved,
            value: &self.value,
            format: self.format,
        })
    }

    fn write_row(&mut self, change: &Change<'_>, has_value: bool) -> Result<(), Error> {
        let value = has_value.then_some(&mut self.value);
        #[cfg(feature = "avro")]
        if let Some(avro) = &mut self.avro {
            return avro.write_row(change, &mut self.key, value);
        }
        json::write_row(self.fields, change, &mut self.key, value)
    }

    fn write_resolved(&mut self, resolved: Timestamp) -> Result<(), Error> {
        #[cfg(feature = "avro")]
        if let Some(avro) = &mut self.avro {
            return avro.write_resolved(resolved, &mut self.value);
        }
        json::write_resolved(self.fields.envelope, resolved, &mut self.value)
    }
}

fn encode_error(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Encode(crate::kv::HostError::new(error))
}
