//! A folder of files that appear whole.
//!
//! Rows are in `TIMESTAMP-NUMBER.ndjson`, and a marker is `TIMESTAMP.RESOLVED`. Both parts have a
//! fixed width. A file's timestamp is above every marker written before it, and `-` sorts below `.`.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::lines::{resolved_line, row_line};
use super::{ResolvedMessage, RowMessage, Sink, SinkContext};
use crate::changefeed::files::{ExclusiveFile, naming, sync_parent, write_synced};
use crate::changefeed::url::{Url, parsed};
use crate::kv::Timestamp;

/// The file that is being written. What a killed feed left in it was never flushed.
const DRAFT: &str = ".turnwheel.tmp";

/// Writes the lines of a [`FileSink`](super::FileSink) to a folder of `.ndjson` files, each renamed
/// into place whole. It has one partition.
///
/// Names sort in the order to read them, also across restarts. `TIMESTAMP.RESOLVED` promises that
/// the files that sort before it hold every change up to that timestamp. A consumer may remove what
/// it has read. A second sink is kept out of the folder until this one is dropped.
#[derive(Debug)]
pub struct RollingFileSink {
    folder: PathBuf,
    max_bytes: u64,
    max_age: Duration,
    /// The timestamp in the next file's name.
    floor: Timestamp,
    /// The timestamp and the number in the last file's name.
    last: (Timestamp, u64),
    /// With its length.
    draft: Option<(BufWriter<File>, u64)>,
    line: Vec<u8>,
    _claim: ExclusiveFile,
}

impl RollingFileSink {
    /// Opens the folder, and creates it if need be.
    ///
    /// # Errors
    ///
    /// If it can't be created or read, or another sink is using it.
    pub fn open(folder: impl Into<PathBuf>) -> io::Result<Self> {
        let folder = folder.into();
        Self::claim(&folder).map_err(naming(&folder))
    }

    /// Cuts a file before it passes this size, unless it has only one row. The default is 16 MiB.
    #[must_use]
    pub fn max_bytes(mut self, bytes: u64) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// Cuts a file when it is this old, by having the feed flush at this interval. Progress and
    /// markers wait for that too. The default is 5 s.
    #[must_use]
    pub fn max_age(mut self, age: Duration) -> Self {
        self.max_age = age;
        self
    }

    /// `file:///FOLDER?max_bytes=N&max_age_ms=N`.
    pub(super) fn from_url(url: &str) -> io::Result<Self> {
        let url = Url::parse(url)?;
        let folder = url.folder()?;
        let [bytes, age] = url.parameters(["max_bytes", "max_age_ms"])?;
        let (bytes, age) = (parsed("max_bytes", bytes)?, parsed("max_age_ms", age)?);
        let mut sink = Self::open(folder)?;
        sink.max_bytes = bytes.unwrap_or(sink.max_bytes);
        sink.max_age = age.map_or(sink.max_age, Duration::from_millis);
        Ok(sink)
    }

    fn claim(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        sync_parent(folder)?;
        let claim = if cfg!(unix) {
            ExclusiveFile::claim(File::open(folder)?)?
        } else {
            ExclusiveFile::open(&folder.join(".turnwheel.lock"))?
        };
        let (mut floor, mut last) = (Timestamp::ZERO, (Timestamp::ZERO, 0));
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name().into_string().unwrap_or_default();
            if name == DRAFT {
                fs::remove_file(entry.path())?;
            } else if let Some(marker) = name.strip_suffix(".RESOLVED").and_then(timestamp) {
                floor = floor.max(marker.next());
            } else if let Some(rows) = rows_name(&name) {
                last = last.max(rows);
            }
        }
        Ok(Self {
            folder: folder.to_owned(),
            max_bytes: 16 << 20,
            max_age: Duration::from_secs(5),
            floor: floor.max(last.0),
            last,
            draft: None,
            line: Vec::new(),
            _claim: claim,
        })
    }

    fn append_line(&mut self) -> io::Result<()> {
        let length = self.line.len() as u64;
        if (self.draft.as_ref()).is_some_and(|(_, held)| held + length > self.max_bytes) {
            self.cut()?;
        }
        let (file, held) = match &mut self.draft {
            Some(draft) => draft,
            none => {
                let file = File::create(self.folder.join(DRAFT))?;
                none.insert((BufWriter::with_capacity(64 << 10, file), 0))
            }
        };
        *held += length;
        file.write_all(&self.line)
    }

    fn cut(&mut self) -> io::Result<()> {
        let Some((file, _)) = self.draft.take() else {
            return Ok(());
        };
        file.into_inner()?.sync_all()?;
        // The clock keeps numbers rising after a consumer has removed the earlier files.
        let micros = (SystemTime::UNIX_EPOCH.elapsed()).map_or(0, |it| it.as_micros() as u64);
        let number = micros.max(self.last.1.saturating_add(1));
        self.last = (self.floor, number);
        self.publish(&format!("{}-{number:020}.ndjson", padded(self.floor)))
    }

    fn mark(&mut self, resolved: Timestamp) -> io::Result<()> {
        self.cut()?;
        // A feed that went back in time would put its marker before the rows that it stands for.
        if resolved < self.last.0 {
            return Ok(());
        }
        self.floor = self.floor.max(resolved.next());
        write_synced(&self.folder.join(DRAFT), &self.line)?;
        self.publish(&format!("{}.RESOLVED", padded(resolved)))
    }

    fn publish(&self, name: &str) -> io::Result<()> {
        let path = self.folder.join(name);
        fs::rename(self.folder.join(DRAFT), &path)?;
        sync_parent(&path)
    }
}

fn padded(at: Timestamp) -> String {
    format!("{:020}.{:010}", at.wall, at.logical)
}

fn timestamp(text: &str) -> Option<Timestamp> {
    text.parse().ok().filter(|at| padded(*at) == text)
}

fn rows_name(name: &str) -> Option<(Timestamp, u64)> {
    let (at, number) = name.strip_suffix(".ndjson")?.split_once('-')?;
    timestamp(at).zip(number.parse().ok())
}

impl Sink for RollingFileSink {
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
        row_line(&mut self.line, message)?;
        self.append_line().map_err(naming(&self.folder))
    }

    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
        resolved_line(&mut self.line, message);
        self.mark(message.resolved).map_err(naming(&self.folder))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.cut().map_err(naming(&self.folder))
    }

    fn attach(&mut self, feed: SinkContext) -> io::Result<()> {
        self.floor = self.floor.max(feed.earliest);
        Ok(())
    }

    fn flush_interval(&self) -> Duration {
        self.max_age
    }
}
