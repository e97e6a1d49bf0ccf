//! Reads and writes the node's logs, records and versions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use raft::eraftpb::Entry;
use serde::de::DeserializeOwned;
use turnwheel::kv::Timestamp;

use super::engine::{Engine, Row};
use super::horizon::Horizon;
use super::keys::{self, STATE_INDEX, SYSTEM_VERSIONS, USER_VERSIONS, raft_key, version_key};
use super::{DiskWrite, Membership, RangeState, Split, Versions, encode, entry_size};
use crate::config::Identity;
use crate::ranges::RangeId;
use crate::replica::Log;

/// The most rows that are looked at for one piece of a snapshot.
const PIECE_ROWS: usize = 4096;

#[derive(Clone)]
pub(crate) struct Store {
    engine: Arc<dyn Engine>,
    pub users: Versions,
    pub system: Versions,
    /// Of the users' versions. The system range stores its own.
    pub horizon: Arc<Horizon>,
}

impl Store {
    pub fn new(engine: Arc<dyn Engine>) -> Self {
        let [users, system] = [USER_VERSIONS, SYSTEM_VERSIONS].map(|space| Versions {
            engine: Arc::clone(&engine),
            space,
        });
        Self {
            engine,
            users,
            system,
            horizon: Arc::default(),
        }
    }

    pub fn load_horizon(&self) -> anyhow::Result<()> {
        let (wall, logical) = self.record(keys::HORIZON)?.unwrap_or_default();
        self.horizon.give_up_below(Timestamp::new(wall, logical));
        Ok(())
    }

    pub fn splits(&self) -> anyhow::Result<Vec<Split>> {
        let rows = self.engine.scan(&[keys::SPLITS]..&[keys::SPLITS + 1]);
        rows.map(|row| Ok(postcard::from_bytes(&row?.1)?)).collect()
    }

    /// `None` until the node has founded or joined a cluster.
    pub fn membership(&self) -> anyhow::Result<Option<Membership>> {
        self.record(keys::MEMBERSHIP)
    }

    pub fn clock_floor(&self) -> anyhow::Result<u64> {
        Ok(self.record(keys::CLOCK_FLOOR)?.unwrap_or(0))
    }

    fn record<T: DeserializeOwned>(&self, key: &[u8]) -> anyhow::Result<Option<T>> {
        let row = self
            .engine
            .scan(key..&[key, &[0]].concat())
            .next()
            .transpose()?;
        Ok(row.map(|row| postcard::from_bytes(&row.1)).transpose()?)
    }

    /// The log of every range.
    pub fn load_logs(&self, identity: Identity) -> anyhow::Result<BTreeMap<RangeId, Log>> {
        let new_log = |state| Log::new(identity.nodes, state);
        let mut logs: BTreeMap<_, _> = (0..=identity.ranges.into())
            .map(|range| (range, new_log(RangeState::default())))
            .collect();
        for row in self.engine.scan(&[keys::RAFT]..&[keys::RAFT + 1]) {
            let (key, value) = row?;
            let (range, index) = keys::parse_raft_key(&key)?;
            let log = logs
                .entry(range)
                .or_insert_with(|| new_log(RangeState::default()));
            match index {
                STATE_INDEX => *log = new_log(postcard::from_bytes(&value)?),
                _ => log.append(parse_entry(index, &value)?),
            }
        }
        Ok(logs)
    }

    /// Writes everything atomically, without an fsync. The engine may sleep here, to let
    /// compaction catch up.
    pub fn commit(&self, writes: &[DiskWrite], clock_floor: u64) -> anyhow::Result<()> {
        let mut changes = Vec::new();
        // Of several writes to a key, only the last may reach the engine.
        let (mut raft, mut floor_is_due) = (BTreeMap::new(), false);
        let mut horizon_is_due = false;
        for write in writes {
            let range = write.range;
            for index in write.overruled.clone() {
                raft.insert((range, index), None);
            }
            for entry in &write.entries {
                raft.insert((range, entry.index), Some(encode_entry(entry)));
            }
            for index in write.truncated.clone() {
                raft.insert((range, index), None);
            }
            if let Some(state) = &write.state {
                raft.insert((range, STATE_INDEX), Some(encode(state)));
            }
            for split in write.new_ranges.iter().map(|it| &it.split) {
                changes.push((keys::split_key(range, split.timestamp), Some(encode(split))));
                raft.insert(
                    (split.range, STATE_INDEX),
                    Some(encode(&split.first_state())),
                );
            }
            for (key, timestamp) in &write.garbage {
                changes.push((version_key(USER_VERSIONS, key, *timestamp), None));
            }
            horizon_is_due |= !write.garbage.is_empty() || !write.snapshot_rows.is_empty();
            for version in write.versions() {
                let key = version_key(USER_VERSIONS, &version.key, version.timestamp);
                changes.push((key, Some(encode(&version.value))));
            }
            changes.extend(write.system.changes());
            for (key, value) in &write.snapshot_rows {
                changes.push((key.to_vec(), Some(value.to_vec())));
            }
            if let Some(membership) = &write.membership {
                changes.push((keys::MEMBERSHIP.to_vec(), Some(encode(membership))));
            }
            floor_is_due |= write.membership.is_some() || write.promise.is_some();
        }
        if floor_is_due {
            changes.push((keys::CLOCK_FLOOR.to_vec(), Some(encode(&clock_floor))));
        }
        if horizon_is_due {
            let Timestamp { wall, logical } = self.horizon.complete();
            changes.push((keys::HORIZON.to_vec(), Some(encode(&(wall, logical)))));
        }
        // In order, each insertion finds the path of the one before it in the CPU's cache.
        changes.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        // A snapshot may bring a version that is being deleted. Either will do.
        changes.dedup_by(|a, b| a.0 == b.0);
        let raft = raft.into_iter();
        changes.extend(raft.map(|((range, index), value)| (raft_key(range, index), value)));
        if changes.is_empty() {
            return Ok(());
        }
        self.engine.commit(changes)
    }

    pub fn sync(&self) -> anyhow::Result<()> {
        self.engine.sync()
    }

    /// A prefix of `indexes`, of about `max_bytes` at most. Empty if the log was truncated since.
    pub fn read_entries(
        &self,
        range: RangeId,
        indexes: Range<u64>,
        max_bytes: usize,
    ) -> anyhow::Result<Vec<Entry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let (start, end) = (raft_key(range, indexes.start), raft_key(range, indexes.end));
        for (index, row) in indexes.zip(self.engine.scan(&start..&end)) {
            let (key, value) = row?;
            if bytes >= max_bytes || key != raft_key(range, index) {
                break;
            }
            let entry = parse_entry(index, &value)?;
            bytes += entry_size(&entry);
            entries.push(entry);
        }
        Ok(entries)
    }

    /// The first stored versions in `keys` whose timestamps are `wanted`, about `max_bytes` at
    /// most, and the key to go on from if there may be more.
    pub fn snapshot_piece(
        &self,
        keys: Range<&[u8]>,
        wanted: impl Fn(Timestamp) -> bool,
        max_bytes: usize,
    ) -> anyhow::Result<(Vec<Row>, Option<Bytes>)> {
        ensure!(keys.start <= keys.end, "a snapshot's keys are reversed");
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for (seen, row) in self.engine.scan(keys).enumerate() {
            let (key, value) = row?;
            if bytes >= max_bytes || seen == PIECE_ROWS {
                return Ok((rows, Some(key)));
            }
            if wanted(keys::timestamp_of(&key)?) {
                bytes += key.len() + value.len();
                rows.push((key, value));
            }
        }
        Ok((rows, None))
    }
}

pub(super) fn encode_entry(entry: &Entry) -> Vec<u8> {
    [&entry.term.to_be_bytes()[..], &entry.data].concat()
}

fn parse_entry(index: u64, value: &[u8]) -> anyhow::Result<Entry> {
    let (term, data) = value.split_first_chunk().context("a log entry is short")?;
    Ok(Entry {
        index,
        term: u64::from_be_bytes(*term),
        data: Bytes::copy_from_slice(data),
        ..Entry::default()
    })
}
