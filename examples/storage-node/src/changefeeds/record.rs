//! What the system range holds about a changefeed.

use anyhow::bail;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use turnwheel::changefeed::saved_position;
use turnwheel::kv::Timestamp;
use turnwheel::memstore::{Command, WatchCommand};

use crate::storage::{Stamped, StoredTimestamp, Versions, encode};
use crate::system::{Batch, Catalog, prefix};

const RECORDS: &str = "guard/feed/";

/// It is stored, so a new state goes at the end.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum State {
    /// It has no node, and any that has its sink may take it.
    Waiting,
    /// `run` tells one claim of a node from another.
    Running {
        node: u64,
        run: u64,
    },
    Finished,
    Failed,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    /// The `watch` line.
    pub line: Bytes,
    /// The line names tables as they were at this time.
    #[serde(with = "StoredTimestamp")]
    pub named_at: Timestamp,
    /// The cursor, or else `named_at`.
    #[serde(with = "StoredTimestamp")]
    pub start: Timestamp,
    pub sink: String,
    pub registry: Option<String>,
    pub state: State,
}

/// A record as it was read.
#[derive(Clone)]
pub(super) struct Feed {
    pub name: String,
    pub record: Record,
    /// When the record was written.
    pub version: Timestamp,
}

pub(super) fn record_key(name: &str) -> Bytes {
    format!("{RECORDS}{name}").into()
}

impl Feed {
    pub fn read(store: &Versions, name: &str, at: Timestamp) -> anyhow::Result<Option<Self>> {
        let stored = store.get(&record_key(name), at)?;
        stored.map(|it| Self::decode(name, it)).transpose()
    }

    pub fn all(store: &Versions, at: Timestamp) -> anyhow::Result<Vec<Self>> {
        let feeds = store.live(&prefix(RECORDS), at).map(|row| {
            let (key, stored) = row?;
            Self::decode(str::from_utf8(&key[RECORDS.len()..])?, stored)
        });
        feeds.collect()
    }

    fn decode(name: &str, (value, version): Stamped) -> anyhow::Result<Self> {
        Ok(Self {
            name: name.into(),
            record: postcard::from_bytes(&value)?,
            version,
        })
    }

    pub fn progress_key(&self) -> Bytes {
        format!("progress/{}", self.name).into()
    }

    pub fn error_key(&self) -> Bytes {
        format!("error/{}", self.name).into()
    }

    /// A batch that takes effect only while the record is this one.
    pub fn guarded(&self) -> Batch {
        Batch::default().guard(record_key(&self.name), Some(self.version))
    }

    /// Ends `batch` with the record in another state, so that the batch's timestamp is its version.
    pub fn set_state(&self, batch: Batch, state: State) -> Batch {
        let record = Record {
            state,
            ..self.record.clone()
        };
        batch.put(record_key(&self.name), encode(&record))
    }

    pub fn is_current(&self, store: &Versions, at: Timestamp) -> anyhow::Result<bool> {
        let stored = store.get(&record_key(&self.name), at)?;
        Ok(stored.is_some_and(|it| it.1 == self.version))
    }

    /// Where it would resume.
    pub fn position(&self, store: &Versions, at: Timestamp) -> anyhow::Result<Timestamp> {
        match store.get(&self.progress_key(), at)? {
            Some((progress, _)) => Ok(saved_position(&progress)?),
            None => Ok(self.record.start),
        }
    }

    pub fn last_error(&self, store: &Versions, at: Timestamp) -> anyhow::Result<Option<String>> {
        let stored = store.get(&self.error_key(), at)?;
        Ok(stored.map(|it| String::from_utf8_lossy(&it.0).into()))
    }

    pub fn watch(&self, catalog: &Catalog) -> anyhow::Result<WatchCommand> {
        let tables = |name: &str| catalog.schemas.version(name, self.record.named_at);
        let Some(Command::Watch(mut watch)) = Command::parse(&self.record.line, tables)? else {
            bail!("the record of {:?} has no watch line", self.name);
        };
        watch.options = watch.options.cursor(self.record.start);
        Ok(*watch)
    }
}

/// The lowest timestamp from which some feed would resume.
pub(super) fn oldest_needed(store: &Versions, at: Timestamp) -> anyhow::Result<Option<Timestamp>> {
    let feeds = Feed::all(store, at)?.into_iter();
    let unfinished = feeds.filter(|it| it.record.state != State::Finished);
    let positions = unfinished.map(|it| it.position(store, at));
    Ok(positions.collect::<Result<Vec<_>, _>>()?.into_iter().min())
}
