//! The store's SST format: a version byte, then for each entry a key, a tag and, after `PUT`, a
//! value. Keys and values follow their lengths, which take eight big-endian bytes.

use bytes::{Buf, BufMut};

use super::Error;
use crate::kv::{Bytes, Span, Sst, Timestamp};

const FORMAT_VERSION: u8 = 1;
const DELETE: u8 = 0;
const PUT: u8 = 1;

/// The SST of `entries`, which ascend by key, or `None` if there are none.
pub(super) fn encode(entries: &[(Bytes, Option<Bytes>)], timestamp: Timestamp) -> Option<Sst> {
    let ((first, _), (last, _)) = (entries.first()?, entries.last()?);
    let mut data = vec![FORMAT_VERSION];
    for (key, value) in entries {
        put_field(&mut data, key);
        data.put_u8(if value.is_some() { PUT } else { DELETE });
        if let Some(value) = value {
            put_field(&mut data, value);
        }
    }
    Some(Sst {
        span: Span::point(first.clone()).hull(&Span::point(last.clone())),
        timestamp,
        data: data.into(),
    })
}

fn put_field(data: &mut Vec<u8>, field: &[u8]) {
    data.put_u64(field.len() as u64);
    data.put_slice(field);
}

/// Lists the keys and values in an SST from [`MemStore::ingest_sst`](super::MemStore::ingest_sst),
/// in key order. `None` is a deletion.
///
/// # Errors
///
/// [`Error::MalformedSst`] if the data is damaged or in another format.
pub fn decode_sst(sst: &Sst) -> Result<Vec<(Bytes, Option<Bytes>)>, Error> {
    decode(sst.data.clone()).ok_or(Error::MalformedSst)
}

fn decode(mut data: Bytes) -> Option<Vec<(Bytes, Option<Bytes>)>> {
    if take(&mut data, 1)?.get_u8() != FORMAT_VERSION {
        return None;
    }
    let mut entries = Vec::new();
    while !data.is_empty() {
        let key = take_field(&mut data)?;
        let value = match take(&mut data, 1)?.get_u8() {
            DELETE => None,
            PUT => Some(take_field(&mut data)?),
            _ => return None,
        };
        entries.push((key, value));
    }
    Some(entries)
}

fn take_field(data: &mut Bytes) -> Option<Bytes> {
    let length = usize::try_from(take(data, 8)?.get_u64()).ok()?;
    take(data, length)
}

fn take(data: &mut Bytes, length: usize) -> Option<Bytes> {
    (length <= data.len()).then(|| data.split_to(length))
}
