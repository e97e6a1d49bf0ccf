//! What a feed saves in order to resume, and where.
//!
//! The stored form is a header line, `turnwheel-changefeed-progress VERSION CRC32`, and a line of
//! JSON that the checksum covers. Version 1 lacks the fields that have defaults here.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::Error;
use super::files::{ExclusiveFile, naming, sync_parent, write_synced};
use crate::kv::{Bytes, Timestamp};

const MAGIC: &str = "turnwheel-changefeed-progress";
const VERSION: u32 = 2;

/// Keeps one feed's progress. The bytes carry their own format version and checksum.
pub trait ProgressStore: Send + 'static {
    /// What was saved last, or `None` if nothing ever was.
    ///
    /// # Errors
    ///
    /// An error ends the feed with [`Error::ProgressStore`].
    fn load(&mut self) -> io::Result<Option<Vec<u8>>>;

    /// Replaces what is saved, durably and atomically: a crash leaves the old bytes or the new.
    ///
    /// # Errors
    ///
    /// An error ends the feed with [`Error::ProgressStore`].
    fn save(&mut self, progress: &[u8]) -> io::Result<()>;
}

impl<S: ProgressStore + ?Sized> ProgressStore for Box<S> {
    fn load(&mut self) -> io::Result<Option<Vec<u8>>> {
        (**self).load()
    }

    fn save(&mut self, progress: &[u8]) -> io::Result<()> {
        (**self).save(progress)
    }
}

/// Where a feed with this saved progress would resume, and so which history it still needs. It
/// serves a host whose feeds may be down, or run on another node.
///
/// # Errors
///
/// [`Error::ProgressDamaged`] or [`Error::ProgressVersion`].
pub fn saved_position(progress: &[u8]) -> Result<Timestamp, Error> {
    Progress::decode(progress).map(|progress| progress.frontier)
}

/// Progress in a file, replaced by syncing `PATH.tmp` and renaming it.
///
/// From its first use until it is dropped, it holds a lock on the empty file `PATH.lock`, and a
/// second feed on the same path is refused. A lock ends with its process, so a crash leaves nothing
/// to clean up.
#[derive(Debug)]
pub struct ProgressFile {
    path: PathBuf,
    lock: Option<ExclusiveFile>,
}

impl ProgressFile {
    /// Progress at `path`. The file need not exist, but its directory must.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { path, lock: None }
    }

    fn sibling(&self, suffix: &str) -> PathBuf {
        let mut path = self.path.clone();
        path.as_mut_os_string().push(suffix);
        path
    }

    /// The lock has a file of its own, because each save replaces the other.
    fn claim(&mut self) -> io::Result<()> {
        if self.lock.is_none() {
            self.lock = Some(ExclusiveFile::open(&self.sibling(".lock"))?);
        }
        Ok(())
    }
}

impl ProgressStore for ProgressFile {
    fn load(&mut self) -> io::Result<Option<Vec<u8>>> {
        self.claim().map_err(naming(&self.path))?;
        match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(naming(&self.path)),
        }
    }

    fn save(&mut self, progress: &[u8]) -> io::Result<()> {
        let draft = self.sibling(".tmp");
        self.claim()
            .and_then(|()| write_synced(&draft, progress))
            .and_then(|()| fs::rename(&draft, &self.path))
            .and_then(|()| sync_parent(&self.path))
            .map_err(naming(&self.path))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Progress {
    /// Every change at or below this is flushed, once no initial scan is left.
    #[serde(with = "timestamp_text")]
    pub frontier: Timestamp,
    /// The last schema change that the feed stopped for, or zero.
    #[serde(with = "timestamp_text")]
    pub reported: Timestamp,
    /// How many runs have begun since the frontier last rose, or a scan last advanced.
    #[serde(default)]
    pub attempts: u32,
    pub tables: Vec<TableProgress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TableProgress {
    /// The name that the feed was given.
    pub target: String,
    pub shard: (u32, u32),
    pub id: u64,
    /// The table's name at the frontier, by which a resumed feed looks it up.
    pub name: String,
    pub scan: Option<ScanProgress>,
    /// Without one, it is `name`.
    #[serde(default)]
    pub topic: Option<String>,
    /// The other names of columns, with their IDs.
    #[serde(default)]
    pub aliases: BTreeMap<String, u32>,
    #[serde(default)]
    pub key_range: Option<KeyRangeProgress>,
    #[serde(default)]
    pub joining: Option<Joining>,
    /// The feed has passed the table's drop.
    #[serde(default)]
    pub dropped: bool,
    /// The parts that are flushed beyond the frontier, in key order.
    #[serde(default)]
    pub ahead: Vec<SpanProgress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct KeyRangeProgress {
    /// Tells one pair of bounds from another.
    pub bounds: String,
    /// The IDs of the columns that they limit.
    pub columns: Vec<u32>,
}

/// A table that a resume added, until the frontier reaches `at`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Joining {
    /// The first timestamp of its rows.
    #[serde(with = "timestamp_text")]
    pub at: Timestamp,
    /// When its first version began. It may not have existed at the frontier.
    #[serde(with = "timestamp_text")]
    pub since: Timestamp,
    pub scan: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SpanProgress {
    #[serde(with = "key_text")]
    pub start: Bytes,
    #[serde(with = "key_text")]
    pub end: Bytes,
    #[serde(with = "timestamp_text")]
    pub through: Timestamp,
}

/// How far one scan of one table has come. It is an initial scan if `at` is the frontier, and a
/// backfill or an added table's scan if `at` is above it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ScanProgress {
    #[serde(with = "timestamp_text")]
    pub at: Timestamp,
    /// The rows with lower keys are flushed.
    #[serde(with = "key_text")]
    pub next_key: Bytes,
}

impl Progress {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let body = serde_json::to_string(self)?;
        let checksum = crc32fast::hash(body.as_bytes());
        Ok(format!("{MAGIC} {VERSION} {checksum:08x}\n{body}\n").into_bytes())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let damaged = |reason: &str| Error::ProgressDamaged {
            reason: reason.to_owned(),
        };
        if bytes.is_empty() {
            return Err(damaged("it is empty"));
        }
        // Lossy, so that a later version with a binary body is still recognised by its header.
        let text = String::from_utf8_lossy(bytes);
        let (header, body) = text.split_once('\n').unwrap_or((&text, ""));
        let mut words = header.split_ascii_whitespace();
        if words.next() != Some(MAGIC) {
            return Err(damaged("it does not begin as a changefeed's progress does"));
        }
        match words.next().and_then(|word| word.parse().ok()) {
            Some(1..=VERSION) => {}
            Some(version) => return Err(Error::ProgressVersion { version }),
            None => return Err(damaged("it has no format version")),
        }
        let body = body.trim_ascii_end();
        let checksum = format!("{:08x}", crc32fast::hash(body.as_bytes()));
        if words.next() != Some(&checksum) {
            return Err(damaged("its checksum does not match"));
        }
        let progress: Self = serde_json::from_str(body).map_err(|it| damaged(&it.to_string()))?;
        if progress.frontier.is_zero() {
            return Err(damaged("its frontier is zero"));
        }
        Ok(progress)
    }
}

mod timestamp_text {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use crate::kv::Timestamp;

    pub fn serialize<S: Serializer>(timestamp: &Timestamp, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(timestamp)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Timestamp, D::Error> {
        let text = String::deserialize(from)?;
        text.parse().map_err(de::Error::custom)
    }
}

mod key_text {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    use crate::kv::Bytes;

    pub fn serialize<S: Serializer>(key: &Bytes, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64_STANDARD.encode(key))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
        let key = BASE64_STANDARD.decode(String::deserialize(from)?);
        key.map(Bytes::from).map_err(de::Error::custom)
    }
}
