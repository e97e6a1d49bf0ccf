//! The layout of a node's data in fjall.
//!
//! | partition | key | value |
//! |---|---|---|
//! | `raft` | range, 0 | [`RangeState`] |
//! | `raft` | range, index | a log entry |
//! | `versions` | escaped key, timestamp | the value, or none for a deletion |
//!
//! Clients reach only `versions`. No key here is empty or near 64 KiB, on which fjall panics.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use anyhow::Context;
use bytes::{Buf, BufMut, Bytes};
use fjall::{Keyspace, PartitionCreateOptions, PartitionHandle, PersistMode};
use protobuf::Message as _;
use raft::eraftpb::Entry;
use serde::{Deserialize, Serialize};
use turnwheel::kv::{Timestamp, Version};

use super::{DiskWrite, encode, entry_size};
use crate::config::Identity;
use crate::ranges::RangeId;
use crate::replica::Log;

const STATE_INDEX: u64 = 0;

/// What a range needs after a restart, besides its log.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct RangeState {
    pub term: u64,
    pub vote: u64,
    pub applied: u64,
    /// The timestamp of the last applied command.
    #[serde(with = "StoredTimestamp")]
    pub closed: Timestamp,
    pub truncated_index: u64,
    pub truncated_term: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Timestamp")]
struct StoredTimestamp {
    wall: u64,
    logical: u32,
}

#[derive(Clone)]
pub(crate) struct Store {
    keyspace: Keyspace,
    raft: PartitionHandle,
    versions: PartitionHandle,
}

impl Store {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let keyspace = fjall::Config::new(path).open()?;
        let store = Self {
            raft: keyspace.open_partition("raft", PartitionCreateOptions::default())?,
            versions: keyspace.open_partition("versions", PartitionCreateOptions::default())?,
            keyspace,
        };
        // After a kill, some of what was recovered may still be only in the page cache.
        store.sync()?;
        Ok(store)
    }

    /// The log of every range, the liveness range's last.
    pub fn load_logs(&self, identity: Identity) -> anyhow::Result<Vec<Log>> {
        let new_log = |state| Log::new(identity.nodes, state);
        let mut logs: Vec<Log> = (0..=identity.ranges)
            .map(|_| new_log(RangeState::default()))
            .collect();
        for item in self.raft.iter() {
            let (key, value) = item?;
            let mut key = &key[..];
            let log = logs.get_mut(key.try_get_u32()? as usize);
            let log = log.context("the store has more ranges than the FORMAT file says")?;
            match key.try_get_u64()? {
                STATE_INDEX => *log = new_log(postcard::from_bytes(&value)?),
                _ => log.append(Entry::parse_from_bytes(&value)?),
            }
        }
        Ok(logs)
    }

    /// Writes everything atomically, without an fsync. fjall may sleep here, to let compaction
    /// catch up.
    pub fn commit(&self, writes: &[DiskWrite]) -> anyhow::Result<()> {
        let mut batch = self.keyspace.batch().durability(None);
        // A fjall batch has one sequence number, so it should name each key once.
        let mut raft = BTreeMap::new();
        for write in writes {
            let key = |index| raft_key(write.range, index);
            for entry in &write.entries {
                raft.insert(key(entry.index), Some(entry.write_to_bytes()?));
            }
            for index in write.overruled.clone().chain(write.truncated.clone()) {
                raft.insert(key(index), None);
            }
            if let Some(state) = &write.state {
                raft.insert(key(STATE_INDEX), Some(encode(state)));
            }
            for version in &write.versions {
                let key = version_key(&version.key, version.timestamp);
                batch.insert(&self.versions, key, encode(&version.value));
            }
        }
        for (key, value) in raft {
            match value {
                Some(value) => batch.insert(&self.raft, key, value),
                None => batch.remove(&self.raft, key),
            }
        }
        if !batch.is_empty() {
            batch.commit()?;
        }
        Ok(())
    }

    pub fn sync(&self) -> anyhow::Result<()> {
        Ok(self.keyspace.persist(PersistMode::SyncData)?)
    }

    /// A prefix of `indexes`, of about `max_bytes` at most. Empty if the log was truncated since.
    pub fn read_entries(
        &self,
        range: RangeId,
        indexes: Range<u64>,
        max_bytes: usize,
    ) -> anyhow::Result<Vec<Entry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for index in indexes {
            let Some(value) = self.raft.get(raft_key(range, index))? else {
                break;
            };
            let entry = Entry::parse_from_bytes(&value)?;
            bytes += entry_size(&entry);
            entries.push(entry);
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }

    /// The value of `key` just before `timestamp`.
    pub fn value_before(&self, key: &[u8], timestamp: Timestamp) -> anyhow::Result<Option<Bytes>> {
        let older = version_key(key, Timestamp::ZERO)..version_key(key, timestamp);
        match self.versions.range(older).next_back() {
            Some(item) => Ok(postcard::from_bytes(&item?.1)?),
            None => Ok(None),
        }
    }

    /// The versions from `start` up to the key `end`, by key and then by timestamp.
    pub fn versions(
        &self,
        start: (&[u8], Timestamp),
        end: &[u8],
    ) -> impl Iterator<Item = anyhow::Result<Version>> + use<> {
        let keys = version_key(start.0, start.1)..version_key(end, Timestamp::ZERO);
        self.versions.range(keys).map(|item| {
            let (key, value) = item?;
            let (key, timestamp) = parse_version_key(&key)?;
            Ok(Version {
                key,
                timestamp,
                value: postcard::from_bytes(&value)?,
                provisional: false,
            })
        })
    }
}

fn raft_key(range: RangeId, index: u64) -> [u8; 12] {
    let mut key = [0; 12];
    key[..4].copy_from_slice(&range.to_be_bytes());
    key[4..].copy_from_slice(&index.to_be_bytes());
    key
}

/// Sorts by key and then by timestamp: `00` in the key becomes `00 01`, and `00 00` ends it.
fn version_key(key: &[u8], timestamp: Timestamp) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(key.len() + 16);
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

fn parse_version_key(mut encoded: &[u8]) -> anyhow::Result<(Bytes, Timestamp)> {
    let mut key = Vec::with_capacity(encoded.len());
    loop {
        let byte = encoded.try_get_u8()?;
        if byte == 0 && encoded.try_get_u8()? == 0 {
            let timestamp = Timestamp::new(encoded.try_get_u64()?, encoded.try_get_u32()?);
            return Ok((key.into(), timestamp));
        }
        key.push(byte);
    }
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
                let encoded = version_key(key, timestamp);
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
