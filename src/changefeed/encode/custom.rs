//! A user's own encoding.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use super::Change;
use crate::changefeed::Format;
use crate::kv::{HostError, Timestamp};

/// Encodes a feed's messages in place of JSON and Avro. Pass one to
/// [`Builder::encoder`](crate::changefeed::Builder::encoder).
///
/// The buffers come empty. A change may be encoded again after a restart, and must then give the
/// same bytes.
///
/// ```
/// use std::io::Write;
/// use turnwheel::changefeed::{Change, MessageEncoder};
/// use turnwheel::kv::{HostError, Timestamp};
///
/// /// Writes `id=1 total=9.5 `.
/// struct Pairs;
///
/// impl MessageEncoder for Pairs {
///     fn encode_row(
///         &mut self,
///         change: &Change<'_>,
///         key: &mut Vec<u8>,
///         value: &mut Vec<u8>,
///     ) -> Result<(), HostError> {
///         write!(key, "{}", change.key()[0]).map_err(HostError::new)?;
///         for (column, datum) in change.new_row().iter().flat_map(|row| row.shown()) {
///             write!(value, "{}={datum} ", column.name()).map_err(HostError::new)?;
///         }
///         Ok(())
///     }
///
///     fn encode_resolved(&mut self, at: Timestamp, value: &mut Vec<u8>) -> Result<(), HostError> {
///         write!(value, "resolved {at}").map_err(HostError::new)
///     }
/// }
/// ```
pub trait MessageEncoder: Send + 'static {
    /// Writes a row's key and value. Equal keys must give equal bytes. If `value` stays empty, the
    /// message has none.
    ///
    /// # Errors
    ///
    /// An error ends the feed with [`Error::Encode`](crate::changefeed::Error::Encode).
    fn encode_row(
        &mut self,
        change: &Change<'_>,
        key: &mut Vec<u8>,
        value: &mut Vec<u8>,
    ) -> Result<(), HostError>;

    /// Writes a resolved message.
    ///
    /// # Errors
    ///
    /// An error ends the feed with [`Error::Encode`](crate::changefeed::Error::Encode).
    fn encode_resolved(
        &mut self,
        resolved: Timestamp,
        value: &mut Vec<u8>,
    ) -> Result<(), HostError>;

    /// What the bytes are; [`Format::Opaque`] by default. [`Format::Json`] promises that each key
    /// and value is JSON on one line, which sinks then write as it is and not as base64.
    fn format(&self) -> Format {
        Format::Opaque
    }
}

/// The mutex is never locked. It keeps `Encoder` `Sync`.
pub(super) struct Custom(pub Mutex<Box<dyn MessageEncoder>>);

impl Custom {
    pub fn get(&mut self) -> &mut dyn MessageEncoder {
        &mut **self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MessageEncoder")
    }
}
