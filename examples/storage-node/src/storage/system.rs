//! The versions of the system range, whose keys are a space of their own.

use std::sync::Arc;

use bytes::Bytes;
use turnwheel::kv::{Span, Timestamp, Version};

use super::encode;
use super::engine::{Change, Engine};
use super::keys::{self, SYSTEM_VERSIONS};
use crate::replica::WriteReply;

/// A value, and when it was written.
pub(crate) type Stamped = (Bytes, Timestamp);

/// The system range's part of a `DiskWrite`.
#[derive(Default)]
pub(crate) struct SystemWrite {
    /// Committed, and still to be decided by the disk thread.
    pub batches: Vec<CommittedBatch>,
    /// The writes of the batches whose guards held.
    pub versions: Vec<Version>,
    /// Old versions to delete.
    pub erased: Vec<(Bytes, Timestamp)>,
}

pub(crate) struct CommittedBatch {
    pub encoded: Bytes,
    /// The wall time of its first write. Each later one takes the next nanosecond.
    pub first_wall: u64,
    pub client: Option<WriteReply>,
}

impl SystemWrite {
    pub(super) fn size(&self) -> usize {
        let batches = self.batches.iter().map(|it| it.encoded.len());
        batches.chain(self.erased.iter().map(|it| it.0.len())).sum()
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        let written = self.versions.iter();
        let written =
            written.map(|it| (stored_key(&it.key, it.timestamp), Some(encode(&it.value))));
        written.chain((self.erased.iter()).map(|(key, at)| (stored_key(key, *at), None)))
    }
}

fn stored_key(key: &[u8], timestamp: Timestamp) -> Vec<u8> {
    let mut stored = keys::version_key(key, timestamp);
    stored[0] = SYSTEM_VERSIONS;
    stored
}

#[derive(Clone)]
pub(crate) struct SystemStore(pub(super) Arc<dyn Engine>);

impl SystemStore {
    /// The stored keys of all its versions, for a snapshot.
    pub fn stored_span() -> std::ops::Range<Bytes> {
        vec![SYSTEM_VERSIONS].into()..vec![SYSTEM_VERSIONS + 1].into()
    }

    pub fn get(&self, key: &[u8], at: Timestamp) -> anyhow::Result<Option<Stamped>> {
        let (start, mut end) = (stored_key(key, Timestamp::ZERO), stored_key(key, at));
        end.push(0);
        let Some((key, value)) = self.0.scan(&start..&end).next_back().transpose()? else {
            return Ok(None);
        };
        let value: Option<Bytes> = postcard::from_bytes(&value)?;
        Ok(value.zip(Some(keys::timestamp_of(&key)?)))
    }

    /// The versions from `start` up to the key `end`, by key and then by timestamp.
    pub fn versions(
        &self,
        start: (&[u8], Timestamp),
        end: &[u8],
    ) -> impl Iterator<Item = anyhow::Result<Version>> + use<'_> {
        let (start, end) = (
            stored_key(start.0, start.1),
            stored_key(end, Timestamp::ZERO),
        );
        self.0.scan(&start..&end).map(|row| {
            let (key, value) = row?;
            let (key, timestamp) = keys::parse_version_key(&key)?;
            Ok(Version {
                key,
                timestamp,
                value: postcard::from_bytes(&value)?,
                provisional: false,
            })
        })
    }

    /// The keys that have a value at `at`, in order.
    pub fn live(
        &self,
        span: &Span,
        at: Timestamp,
    ) -> impl Iterator<Item = anyhow::Result<(Bytes, Stamped)>> + use<'_> {
        let versions = self.versions((span.start(), Timestamp::ZERO), span.end());
        let mut versions = versions
            .filter(move |it| !it.as_ref().is_ok_and(|it| it.timestamp > at))
            .peekable();
        std::iter::from_fn(move || {
            loop {
                let version = match versions.next()? {
                    Ok(version) => version,
                    Err(error) => return Some(Err(error)),
                };
                // After an error, this may not be the key's last.
                let is_last = |next: &anyhow::Result<Version>| {
                    next.as_ref().is_ok_and(|next| next.key != version.key)
                };
                if versions.peek().is_none_or(is_last)
                    && let Some(value) = version.value
                {
                    return Some(Ok((version.key, (value, version.timestamp))));
                }
            }
        })
    }
}
