//! Lines appended to one file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;

use super::{ResolvedMessage, RowMessage, Sink, WriterSink};
use crate::changefeed::files::{ExclusiveFile, naming, sync_parent};

/// An unfinished line is read into memory to be judged. A longer one is refused.
const MAX_TAIL_BYTES: u64 = 256 << 20;

/// The lines of a [`WriterSink`], appended to a file that is synced to disk at each flush.
///
/// It keeps other sinks out of the file until it is dropped. Anyone may read, and on Unix the file
/// may be copied and truncated.
#[derive(Debug)]
pub struct FileSink {
    path: PathBuf,
    lines: WriterSink<ExclusiveFile>,
}

impl FileSink {
    /// Opens or creates the file. If a killed feed left half a line at its end, that is cut off;
    /// it was never flushed, so the resumed feed sends it again. A whole message that lacks only
    /// its line end is kept.
    ///
    /// # Errors
    ///
    /// If the file can't be opened for writing, is in use by another sink, or ends in something
    /// other than a line end or a sink's output.
    pub fn open(path: impl Into<PathBuf>) -> io::Result<Self> {
        let path = path.into();
        let file = open_at_line_end(&path).map_err(naming(&path))?;
        let lines = WriterSink::new(file);
        Ok(Self { path, lines })
    }
}

fn open_at_line_end(path: &Path) -> io::Result<ExclusiveFile> {
    let mut exclusive = ExclusiveFile::open(path)?;
    let file = &mut exclusive.0;
    sync_parent(path)?;
    let length = file.metadata()?.len();
    let whole_lines = length_of_whole_lines(file, length)?;
    if whole_lines < length {
        mend(file, whole_lines)?;
    }
    file.seek(SeekFrom::End(0))?;
    Ok(exclusive)
}

/// Ends or cuts the unfinished line that begins at `start`.
fn mend(file: &mut File, start: u64) -> io::Result<()> {
    let mut tail = Vec::new();
    file.seek(SeekFrom::Start(start))?;
    let read = Read::take(&*file, MAX_TAIL_BYTES).read_to_end(&mut tail)?;
    // A power cut can leave zeros where the data was not yet written.
    while tail.pop_if(|byte| *byte == 0).is_some() {}
    let parsed = serde_json::from_slice::<IgnoredAny>(&tail);
    let is_own = (read as u64) < MAX_TAIL_BYTES && begins_as_a_message(&tail);
    match parsed {
        Ok(_) if is_own => {
            file.set_len(start + tail.len() as u64)?;
            file.seek(SeekFrom::End(0))?;
            file.write_all(b"\n")
        }
        // A cut after a number's sign or point is a syntax error, at the very end.
        Err(error) if is_own && error.column() >= tail.len() => file.set_len(start),
        _ => {
            let message = "the file ends in an unfinished line that no changefeed wrote";
            Err(io::Error::new(io::ErrorKind::InvalidData, message))
        }
    }
}

fn begins_as_a_message(tail: &[u8]) -> bool {
    let agree = |bytes: &[u8], own: &[u8]| bytes.starts_with(own) || own.starts_with(bytes);
    if let Some(rest) = tail.strip_prefix(br#"{"topic":""#) {
        let mut escaped = false;
        let closing = rest.iter().position(|&byte| {
            let closes = byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            closes
        });
        return closing.is_none_or(|at| agree(&rest[at..], br#"","key":"#));
    }
    // Avro's framing begins with zeros, which are `AA` in base64.
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"\"+/=".contains(byte);
    let openings = [
        r#"{"topic":""#,
        r#"{"resolved":""#,
        r#"{"__crdb__":{"resolved":""#,
    ];
    openings.iter().any(|own| agree(tail, own.as_bytes()))
        || (agree(tail, b"\"AA") && tail.iter().all(is_base64))
}

fn length_of_whole_lines(file: &mut File, mut end: u64) -> io::Result<u64> {
    let mut buffer = [0; 4096];
    while end > 0 {
        let start = end.saturating_sub(buffer.len() as u64);
        let block = &mut buffer[..(end - start) as usize];
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(block)?;
        if let Some(newline) = block.iter().rposition(|&byte| byte == b'\n') {
            return Ok(start + newline as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

impl Sink for FileSink {
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
        self.lines.emit_row(message).map_err(naming(&self.path))
    }

    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
        let written = self.lines.emit_resolved(message);
        written.map_err(naming(&self.path))
    }

    fn flush(&mut self) -> io::Result<()> {
        let written = self.lines.flush();
        let synced = written.and_then(|()| self.lines.writer.get_ref().0.sync_data());
        synced.map_err(naming(&self.path))
    }
}
