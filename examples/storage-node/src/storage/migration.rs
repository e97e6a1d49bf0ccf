//! Reads a store in format 1, which fjall 2 wrote, and writes it out in today's format.
//!
//! | partition | key | value |
//! |---|---|---|
//! | `raft` | range, 0 | [`OldState`] |
//! | `raft` | range, index | a log entry in protobuf, whose data is an [`OldCommand`] |
//! | `versions` | as today, without the first byte | as today |

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use bytes::{Buf, Bytes};
use fjall2::{AbstractTree, Keyspace, PartitionCreateOptions, PartitionHandle};
use protobuf::Message as _;
use raft::eraftpb::Entry;
use serde::Deserialize;
use turnwheel::kv::Timestamp;

use super::engine::{Change, Engine};
use super::keys::{self, STATE_INDEX, raft_key};
use super::store::encode_entry;
use super::{Applied, Membership, RangeState, StoredTimestamp, encode};
use crate::replica::{Action, Command, RequestId, Write};

const BATCH_BYTES: usize = 4 << 20;
/// The last bytes of each whole batch in a journal.
const END_OF_BATCH: &[u8] = b"FJL\x02";

#[derive(Deserialize)]
struct OldState {
    term: u64,
    vote: u64,
    applied: u64,
    #[serde(with = "StoredTimestamp")]
    closed: Timestamp,
    truncated_index: u64,
    truncated_term: u64,
}

#[derive(Deserialize)]
struct OldCommand {
    wall: u64,
    action: OldAction,
}

#[derive(Deserialize)]
enum OldAction {
    Noop {
        _node: u64,
    },
    Write {
        request: RequestId,
        /// The write is void in an entry of any other term.
        term: u64,
        key: Bytes,
        value: Option<Bytes>,
    },
}

pub(super) struct OldStore {
    raft: PartitionHandle,
    versions: PartitionHandle,
    _keyspace: Keyspace,
}

impl OldStore {
    /// Opens a copy at `scratch`, because fjall changes what it opens, and checks it.
    pub fn open(path: &Path, scratch: &Path) -> anyhow::Result<Self> {
        ensure!(path.join("version").exists(), "it has no version file");
        copy_tree(path, scratch)?;
        // Unlike `open`, this starts no flush and no compaction.
        let keyspace = Keyspace::create_or_recover(fjall2::Config::new(scratch))?;
        let partition = |name| {
            ensure!(keyspace.partition_exists(name), "`{name}` is missing");
            let partition = keyspace.open_partition(name, PartitionCreateOptions::default())?;
            let broken = partition.tree.verify()?;
            ensure!(broken == 0, "a segment of `{name}` fails its checksum");
            Ok(partition)
        };
        for journal in fs::read_dir(path.join("journals"))? {
            let journal = journal?;
            let recovered = scratch.join("journals").join(journal.file_name());
            check_dropped_end(&journal.path(), &recovered)?;
        }
        Ok(Self {
            raft: partition("raft")?,
            versions: partition("versions")?,
            _keyspace: keyspace,
        })
    }

    pub fn copy_to(&self, engine: &dyn Engine) -> anyhow::Result<()> {
        // The node keeps its vote: it has forgotten nothing.
        let founder = encode(&Membership::default());
        let mut changes = vec![(keys::MEMBERSHIP.to_vec(), Some(founder))];
        let raft = self.raft.iter().map(|row| {
            let (key, value) = row?;
            self.convert_raft_row(&key, &value)
        });
        let versions = self.versions.iter().map(|row| {
            let (key, value) = row?;
            let key = [&[keys::USER_VERSIONS][..], &key].concat();
            Ok((key, Some(value.to_vec())))
        });
        let mut bytes = 0;
        for change in raft.chain(versions) {
            let (key, value) = change?;
            bytes += key.len() + value.as_ref().map_or(0, Vec::len);
            changes.push((key, value));
            if bytes >= BATCH_BYTES {
                engine.commit(std::mem::take(&mut changes))?;
                bytes = 0;
            }
        }
        engine.commit(changes)?;
        engine.sync()
    }

    fn convert_raft_row(&self, mut key: &[u8], value: &[u8]) -> anyhow::Result<Change> {
        let (range, index) = (key.try_get_u32()?, key.try_get_u64()?);
        let value = match index {
            STATE_INDEX => encode(&self.convert_state(range, postcard::from_bytes(value)?)?),
            _ => encode_entry(&convert_entry(Entry::parse_from_bytes(value)?)?),
        };
        Ok((raft_key(range.into(), index), Some(value)))
    }

    fn convert_state(&self, range: u32, old: OldState) -> anyhow::Result<RangeState> {
        let applied_term = if old.applied == old.truncated_index {
            old.truncated_term
        } else {
            let key = [&range.to_be_bytes()[..], &old.applied.to_be_bytes()].concat();
            let entry = self.raft.get(key)?;
            Entry::parse_from_bytes(&entry.context("a log entry is missing")?)?.term
        };
        Ok(RangeState {
            term: old.term,
            vote: old.vote,
            applied: Applied {
                index: old.applied,
                term: applied_term,
                closed: old.closed,
                cluster: None,
            },
            truncated_index: old.truncated_index,
            truncated_term: old.truncated_term,
        })
    }
}

/// Every node converts an entry alike, so their logs still match.
fn convert_entry(mut entry: Entry) -> anyhow::Result<Entry> {
    if !entry.data.is_empty() {
        let OldCommand { wall, action } = postcard::from_bytes(&entry.data)?;
        let action = match action {
            OldAction::Write {
                request,
                term,
                key,
                value,
            } if term == entry.term => Action::Write(Write {
                request,
                key,
                value,
                condition: None,
                new_range: None,
            }),
            OldAction::Noop { .. } | OldAction::Write { .. } => Action::Noop,
        };
        entry.data = encode(&Command { wall, action }).into();
    }
    Ok(entry)
}

/// Recovery cuts a journal off at the first thing that it can't parse. That may be a torn batch,
/// but nothing with a batch's end in it.
fn check_dropped_end(journal: &Path, recovered: &Path) -> anyhow::Result<()> {
    let (bytes, kept) = (fs::read(journal)?, fs::metadata(recovered)?.len());
    let dropped = bytes.get(kept as usize..).unwrap_or_default();
    ensure!(
        memchr::memmem::find(dropped, END_OF_BATCH).is_none(),
        "the journal {} is broken after byte {kept}",
        journal.display()
    );
    Ok(())
}

fn copy_tree(from: &Path, to: &Path) -> anyhow::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &target)?;
        } else if from.ends_with("segments") {
            // They are the bulk of it, and never change.
            fs::hard_link(entry.path(), target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}
