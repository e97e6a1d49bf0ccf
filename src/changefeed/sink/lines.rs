//! Messages as lines of JSON.

use std::io::{self, BufWriter, Write};

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;

use super::{ResolvedMessage, RowMessage, Sink};
use crate::changefeed::Format;
use crate::changefeed::encode::append;

/// Newline-delimited JSON to a writer, which it buffers. It has one partition.
///
/// A row is `{"topic":"foo","key":[1],"value":{...}}`, with a null `value` if it has none, and a
/// resolved message is its value alone. Keys and values that are not JSON appear as base64 strings.
/// The writer is given whole lines.
#[derive(Debug)]
pub struct WriterSink<W: Write> {
    pub(super) writer: BufWriter<W>,
    line: Vec<u8>,
}

impl<W: Write> WriterSink<W> {
    /// A sink that writes to `writer`.
    pub fn new(writer: W) -> Self {
        Self {
            writer: BufWriter::with_capacity(64 << 10, writer),
            line: Vec::new(),
        }
    }
}

/// Replaces what `line` holds.
pub(super) fn row_line(line: &mut Vec<u8>, message: RowMessage<'_>) -> io::Result<()> {
    line.clear();
    line.extend_from_slice(b"{\"topic\":");
    serde_json::to_writer(&mut *line, message.topic)?;
    line.extend_from_slice(b",\"key\":");
    payload(line, message.key, message.format);
    line.extend_from_slice(b",\"value\":");
    match message.value {
        Some(value) => payload(line, value, message.format),
        None => line.extend_from_slice(b"null"),
    }
    line.extend_from_slice(b"}\n");
    Ok(())
}

/// Replaces what `line` holds.
pub(super) fn resolved_line(line: &mut Vec<u8>, message: ResolvedMessage<'_>) {
    line.clear();
    payload(line, message.value, message.format);
    line.push(b'\n');
}

fn payload(line: &mut Vec<u8>, bytes: &[u8], format: Format) {
    if format == Format::Json {
        line.extend_from_slice(bytes);
    } else {
        let text = Base64Display::new(bytes, &STANDARD);
        append(line, format_args!("\"{text}\""));
    }
}

// A `BufWriter` never splits what it is given in one call.
impl<W: Write + Send + 'static> Sink for WriterSink<W> {
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
        row_line(&mut self.line, message)?;
        self.writer.write_all(&self.line)
    }

    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
        resolved_line(&mut self.line, message);
        self.writer.write_all(&self.line)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
