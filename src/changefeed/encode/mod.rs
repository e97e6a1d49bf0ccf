//! Turns changes into messages.

#[cfg(feature = "avro")]
mod avro;
#[cfg(feature = "avro")]
mod avro_schema;
mod change;
mod custom;
mod json;

pub use change::Change;
pub use custom::MessageEncoder;

use self::custom::Custom;
use super::options::Fields;
use super::{Envelope, Error, Format, Options, ResolvedMessage, RowMessage};
use crate::kv::{HostError, Timestamp};

/// Encodes messages as a changefeed with the same [`Options`] does. A feed has its own; use this
/// one to try out a [`Sink`](super::Sink) or a consumer.
#[derive(Debug)]
pub struct Encoder {
    pub(super) fields: Fields,
    pub(super) format: Format,
    codec: Codec,
    key: Vec<u8>,
    value: Vec<u8>,
}

#[derive(Debug)]
enum Codec {
    Json,
    #[cfg(feature = "avro")]
    Avro(avro::AvroEncoder),
    Custom(Custom),
}

impl Encoder {
    /// An encoder for the format, envelope and fields that `options` choose.
    ///
    /// # Errors
    ///
    /// Those of [`Options::validate`].
    pub fn new(options: &Options) -> Result<Self, Error> {
        options.validate()?;
        let codec = Codec::Json;
        #[cfg(feature = "avro")]
        let codec = (options.registry.clone()).map_or(codec, |registry| {
            Codec::Avro(avro::AvroEncoder::new(registry, options.fields))
        });
        Ok(Self {
            fields: options.fields,
            format: options.format(),
            codec,
            key: Vec::new(),
            value: Vec::new(),
        })
    }

    /// Lets the user's encoder write the messages. Of the options that shape them, `diff` is left.
    pub(super) fn replace(&mut self, custom: Box<dyn MessageEncoder>) -> Result<(), Error> {
        let only_diff = Fields {
            diff: self.fields.diff,
            ..Fields::default()
        };
        if self.fields != only_diff || self.format != Format::Json {
            return Err(Error::IncompatibleOptions {
                first: "encoder",
                second: "a format, an envelope or any field but diff",
            });
        }
        self.format = custom.format();
        self.codec = Codec::Custom(Custom(custom.into()));
        Ok(())
    }

    /// Lets the schema registry know of the feed.
    #[cfg(feature = "avro")]
    pub(super) fn attach(&mut self, feed: &super::SinkContext) {
        if let Codec::Avro(avro) = &mut self.codec {
            avro.feed = Some(feed.clone());
        }
    }

    /// Encodes a change.
    ///
    /// # Errors
    ///
    /// [`Error::Registry`] or [`Error::Encode`] from Avro, and [`Error::InvalidRow`] if a column
    /// has the name under which the row envelope puts `updated`.
    pub fn encode_row<'a>(&'a mut self, change: Change<'a>) -> Result<RowMessage<'a>, Error> {
        self.write_row(&change)?;
        Ok(self.written(&change))
    }

    pub(super) fn write_row(&mut self, change: &Change<'_>) -> Result<(), Error> {
        self.key.clear();
        self.value.clear();
        let has_value = match self.fields.envelope {
            Envelope::Wrapped | Envelope::Debezium => true,
            Envelope::Row => change.after.is_some(),
            Envelope::KeyOnly => false,
        };
        let (key, value) = (&mut self.key, has_value.then_some(&mut self.value));
        match &mut self.codec {
            Codec::Json => json::write_row(self.fields, change, key, value),
            #[cfg(feature = "avro")]
            Codec::Avro(avro) => avro.write_row(change, key, value),
            Codec::Custom(custom) => {
                let written = custom.get().encode_row(change, key, &mut self.value);
                self.check_custom(written)
            }
        }
    }

    /// The message that [`Self::write_row`] has just made of `change`.
    #[inline]
    pub(super) fn written<'a>(&'a self, change: &Change<'a>) -> RowMessage<'a> {
        RowMessage {
            topic: change.topic(),
            key: &self.key,
            value: Some(&self.value[..]).filter(|it| !it.is_empty()),
            updated: change.updated,
            format: self.format,
            deleted: change.after.is_none(),
            fields: self.fields,
        }
    }

    /// Encodes a resolved timestamp that belongs to no topic.
    ///
    /// # Errors
    ///
    /// [`Error::Registry`] or [`Error::Encode`] from Avro.
    pub fn encode_resolved(&mut self, resolved: Timestamp) -> Result<ResolvedMessage<'_>, Error> {
        self.encode_resolved_for(resolved, &[])
    }

    /// How many topics can share one resolved message.
    pub(super) fn topics_per_resolved(&self) -> usize {
        let each_its_own = self.fields.cockroach && self.format != Format::Json;
        if each_its_own { 1 } else { usize::MAX }
    }

    pub(super) fn encode_resolved_for<'a>(
        &'a mut self,
        resolved: Timestamp,
        topics: &'a [String],
    ) -> Result<ResolvedMessage<'a>, Error> {
        self.key.clear();
        self.value.clear();
        match &mut self.codec {
            Codec::Json => json::write_resolved(self.fields.envelope, resolved, &mut self.value),
            #[cfg(feature = "avro")]
            Codec::Avro(avro) => {
                let topic = topics.first().filter(|_| self.fields.cockroach);
                avro.write_resolved(topic.map(String::as_str), resolved, &mut self.value)?;
            }
            Codec::Custom(custom) => {
                let written = custom.get().encode_resolved(resolved, &mut self.value);
                self.check_custom(written)?;
            }
        }
        Ok(ResolvedMessage {
            resolved,
            value: &self.value,
            format: self.format,
            topics,
        })
    }

    fn check_custom(&self, written: Result<(), HostError>) -> Result<(), Error> {
        written.map_err(Error::Encode)?;
        if self.format == Format::Json && (self.key.contains(&b'\n') || self.value.contains(&b'\n'))
        {
            return Err(Error::Encode(HostError::new(
                "its JSON spans several lines",
            )));
        }
        Ok(())
    }
}

/// Formats into a buffer, which can't fail.
pub(super) fn append(to: &mut Vec<u8>, text: std::fmt::Arguments<'_>) {
    let _ = std::io::Write::write_fmt(to, text);
}

/// Writes each character that `allowed` refuses as `_uXXXX_`. An underscore that would read as the
/// start of such an escape is escaped too, so different names stay different.
#[cfg(any(feature = "avro", feature = "kafka"))]
pub(super) fn escape(name: &str, allowed: impl Fn(usize, char) -> bool) -> String {
    let mut escaped = String::with_capacity(name.len());
    for (at, character) in name.char_indices() {
        let looks_escaped = matches!(
            name.as_bytes().get(at..at + 6),
            Some([b'_', b'u', digits @ ..]) if digits.iter().all(u8::is_ascii_hexdigit)
        );
        if allowed(at, character) && !looks_escaped {
            escaped.push(character);
        } else {
            escaped += &format!("_u{:04x}_", u32::from(character));
        }
    }
    escaped
}
