//! Where messages go.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;

use super::Format;
use super::files::{ExclusiveFile, naming, sync_parent};
use crate::kv::Timestamp;

/// An encoded change to one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowMessage<'a> {
    /// The table's name.
    pub topic: &'a str,
    /// The primary key.
    pub key: &'a [u8],
    /// The envelope, if the message has one.
    pub value: Option<&'a [u8]>,
    /// The timestamp of the change.
    pub updated: Timestamp,
    /// How the key and the value are encoded.
    pub format: Format,
}

/// An encoded promise that every change at or below a timestamp has been delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResolvedMessage<'a> {
    /// The resolved timestamp.
    pub resolved: Timestamp,
    /// The encoded message.
    pub value: &'a [u8],
    /// How the value is encoded.
    pub format: Format,
}

/// Delivers a feed's messages.
///
/// A sink has one or more *partitions*, each an ordered output. Its methods are called by whoever
/// polls the feed, and may block. After an error the feed ends and calls the sink no more, so do
/// any retrying inside.
///
/// ```
/// use std::io;
/// use turnwheel::changefeed::{ResolvedMessage, RowMessage, Sink};
///
/// /// Spreads rows over other sinks by key.
/// struct Partitioned<const N: usize>([Box<dyn Sink>; N]);
///
/// impl<const N: usize> Sink for Partitioned<N> {
///     fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
///         let sum: usize = message.key.iter().map(|&byte| usize::from(byte)).sum();
///         self.0[sum % N].emit_row(message)
///     }
///
///     fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
///         self.0.iter_mut().try_for_each(|sink| sink.emit_resolved(message))
///     }
///
///     fn flush(&mut self) -> io::Result<()> {
///         self.0.iter_mut().try_for_each(Sink::flush)
///     }
/// }
/// ```
pub trait Sink: Send + 'static {
    /// Appends a row to a partition. Equal topics and keys must go to the same one.
    ///
    /// # Errors
    ///
    /// An error ends the feed with [`Error::Sink`](super::Error::Sink).
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()>;

    /// Appends a resolved message to every partition.
    ///
    /// # Errors
    ///
    /// An error ends the feed with [`Error::Sink`](super::Error::Sink).
    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()>;

    /// Returns once all that was emitted is durable. Progress is saved only after this.
    ///
    /// # Errors
    ///
    /// An error ends the feed with [`Error::Sink`](super::Error::Sink).
    fn flush(&mut self) -> io::Result<()>;
}

impl<S: Sink + ?Sized> Sink for Box<S> {
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
        (**self).emit_row(message)
    }

    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
        (**self).emit_resolved(message)
    }

    fn flush(&mut self) -> io::Result<()> {
        (**self).flush()
    }
}

/// Newline-delimited JSON to a writer, which it buffers. It has one partition.
///
/// A row is `{"topic":"foo","key":[1],"value":{...}}`, with a null `value` if it has none, and a
/// resolved message is its value alone. Avro keys and values appear as base64 strings.
#[derive(Debug)]
pub struct WriterSink<W: Write> {
    writer: BufWriter<W>,
}

impl<W: Write> WriterSink<W> {
    /// A sink that writes to `writer`.
    pub fn new(writer: W) -> Self {
        Self {
            writer: BufWriter::with_capacity(64 << 10, writer),
        }
    }

    fn payload(&mut self, bytes: &[u8], format: Format) -> io::Result<()> {
        if format == Format::Json {
            self.writer.write_all(bytes)
        } else {
            write!(self.writer, "\"{}\"", Base64Display::new(bytes, &STANDARD))
        }
    }
}

impl<W: Write + Send + 'static> Sink for WriterSink<W> {
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
        self.writer.write_all(b"{\"topic\":")?;
        serde_json::to_writer(&mut self.writer, message.topic)?;
        self.writer.write_all(b",\"key\":")?;
        self.payload(message.key, message.format)?;
        self.writer.write_all(b",\"value\":")?;
        match message.value {
            Some(value) => self.payload(value, message.format)?,
            None => self.writer.write_all(b"null")?,
        }
        self.writer.write_all(b"}\n")
    }

    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
        self.payload(message.value, message.format)?;
        self.writer.write_all(b"\n")
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// The lines of a [`WriterSink`], appended to a file that is synced to disk at each flush.
///
/// It keeps other sinks out of the file until it is dropped. Anyone may read.
#[derive(Debug)]
pub struct FileSink {
    path: PathBuf,
    lines: WriterSink<ExclusiveFile>,
}

impl FileSink {
    /// Opens or creates the file. If a killed feed left half a line at its end, that is cut off;
    /// it was never flushed, so the resumed feed sends it again.
    ///
    /// # Errors
    ///
    /// If the file can't be opened for writing, is in use by another sink, or ends in something
    /// other than a sink's output.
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
        let mut first = [0];
        file.seek(SeekFrom::Start(whole_lines))?;
        file.read_exact(&mut first)?;
        // A power cut can leave zeros where the data was not yet written.
        if !matches!(first, [b'{' | b'"' | 0]) {
            let message = "the file ends in an unfinished line that no changefeed wrote";
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        file.set_len(whole_lines)?;
    }
    file.seek(SeekFrom::End(0))?;
    Ok(exclusive)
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
