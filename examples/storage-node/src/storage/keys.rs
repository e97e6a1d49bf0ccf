//! The store's keys. The first byte says what a row is.
//!
//! | key | value |
//! |---|---|
//! | 0, commit number | nothing: the engine's check that no commit is missing |
//! | 1, name | a record of the whole node |
//! | 2, range, 0 | a `RangeState` |
//! | 2, range, index | a log entry's term and command |
//! | 3, escaped key, timestamp | a user's value, or none for a deletion |
//! | 4, escaped key, timestamp | the same for the system range |
//! | 5, range, timestamp | a `Split` of that range |
//!
//! Clients' keys are only under 3. No key is empty or near 64 KiB, on which fjall panics.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use turnwheel::kv::{Span, Timestamp};

use crate::ranges::RangeId;

pub(super) const COMMITS: u8 = 0;
pub(super) const MEMBERSHIP: &[u8] = b"\x01membership";
pub(super) const CLOCK_FLOOR: &[u8] = b"\x01clock floor";
pub(super) const HORIZON: &[u8] = b"\x01horizon";
pub(super) const RAFT: u8 = 2;
pub(super) const USER_VERSIONS: u8 = 3;
pub(super) const SYSTEM_VERSIONS: u8 = 4;
pub(super) const SPLITS: u8 = 5;

pub(super) const STATE_INDEX: u64 = 0;
const TIMESTAMP_BYTES: usize = 12;

pub(super) fn raft_key(range: RangeId, index: u64) -> Vec<u8> {
    [&[RAFT][..], &range.to_be_bytes(), &index.to_be_bytes()].concat()
}

pub(super) fn parse_raft_key(mut key: &[u8]) -> anyhow::Result<(RangeId, u64)> {
    key.try_get_u8()?;
    Ok((key.try_get_u64()?, key.try_get_u64()?))
}

pub(super) fn split_key(range: RangeId, timestamp: Timestamp) -> Vec<u8> {
    let mut key = vec![SPLITS];
    key.put_u64(range);
    key.put_u64(timestamp.wall);
    key.put_u32(timestamp.logical);
    key
}

/// The stored keys of a range's splits above a timestamp.
pub(crate) fn split_keys(range: RangeId, above: Timestamp) -> Range<Bytes> {
    split_key(range, above.next()).into()..split_key(range, Timestamp::MAX).into()
}

/// Sorts by key and then by timestamp: `00` in the key becomes `00 01`, and `00 00` ends it.
pub(super) fn version_key(space: u8, key: &[u8], timestamp: Timestamp) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(key.len() + 20);
    encoded.push(space);
    for &byte in key {
        encoded.push(byte);
        if byte == 0 {
            encoded.push(1);
        }
    }
    encoded.put_u16(0);
    encoded.put_u64(timestamp.wall);
    encoded.put_u32(timestamp.logical);
    encoded
}

pub(super) fn parse_version_key(encoded: &[u8]) -> anyhow::Result<(Bytes, Timestamp)> {
    let (mut key, mut rest) = (Vec::with_capacity(encoded.len()), encoded);
    rest.try_get_u8()?;
    loop {
        let byte = rest.try_get_u8()?;
        if byte == 0 && rest.try_get_u8()? == 0 {
            return Ok((key.into(), timestamp_of(encoded)?));
        }
        key.push(byte);
    }
}

pub(super) fn timestamp_of(version_key: &[u8]) -> anyhow::Result<Timestamp> {
    let mut tail = &version_key[version_key.len().saturating_sub(TIMESTAMP_BYTES)..];
    Ok(Timestamp::new(tail.try_get_u64()?, tail.try_get_u32()?))
}

/// The stored keys of every version in a span of the users' keys.
pub(crate) fn stored_span(span: &Span) -> Range<Bytes> {
    let first_version = |key| version_key(USER_VERSIONS, key, Timestamp::ZERO).into();
    first_version(span.start())..first_version(span.end())
}

/// The stored keys of every version of the system range.
pub(crate) fn stored_system_span() -> Range<Bytes> {
    vec![SYSTEM_VERSIONS].into()..vec![SYSTEM_VERSIONS + 1].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_keys_parse_back_and_sort_by_key_then_timestamp() {
        let keys: [&[u8]; 6] = [b"\0", b"a", b"a\0", b"a\0\0", b"a\x01", b"a\xff"];
        let timestamps = [(1, 0), (1, 7), (u64::MAX, 0)].map(|(w, l)| Timestamp::new(w, l));
        let mut previous = Vec::new();
        for key in keys {
            for timestamp in timestamps {
                let encoded = version_key(USER_VERSIONS, key, timestamp);
                assert!(previous < encoded);
                assert_eq!(
                    parse_version_key(&encoded).unwrap(),
                    (key.into(), timestamp)
                );
                previous = encoded;
            }
        }
    }
}
