//! Reads the rows of a table, however it was saved, with their true line numbers.

use std::io::{self, Cursor, Read, Take};

use anyhow::{Context, Result, ensure};
use csv::{ByteRecord, Reader, ReaderBuilder};

use super::cells;
use super::header::Header;

const MAX_ROW_BYTES: u64 = 1 << 20;
/// Appended as a last row. The CSV parser lets an unclosed quote swallow the rest of the input
/// without a word, and then this row goes missing too.
const END_ROW: &[u8] = b"\n\0end of input\0\n";

pub struct Table {
    header: Header,
    reader: Reader<Take<Box<dyn Read>>>,
    row: ByteRecord,
    line: u64,
}

/// A column, under the name that the user gave.
pub struct Column<'a> {
    name: &'a str,
    position: usize,
}

impl Table {
    /// Reads up to and including the header that names the `wanted` columns.
    pub fn new(input: impl Read + 'static, wanted: &[&str]) -> Result<Self> {
        let mut input = UnixLineEnds {
            input,
            after_return: false,
        };
        let mut start = Vec::new();
        input
            .by_ref()
            .take(MAX_ROW_BYTES)
            .read_to_end(&mut start)
            .context("cannot read it")?;
        let header = Header::find(&start, wanted)?;
        let rest: Box<dyn Read> = Box::new(
            Cursor::new(start.split_off(header.offset))
                .chain(input)
                .chain(END_ROW),
        );
        let reader = (ReaderBuilder::new().has_headers(false).flexible(true))
            .delimiter(header.separator)
            .from_reader(rest.take(MAX_ROW_BYTES));
        let mut table = Self {
            header,
            reader,
            row: ByteRecord::new(),
            line: 0,
        };
        table.read_record()?;
        Ok(table)
    }

    pub fn column<'a>(&self, name: &'a str) -> Result<Column<'a>> {
        Ok(Column {
            name,
            position: self.header.position(name)?,
        })
    }

    /// Moves to the next row that is not blank. False at the end.
    pub fn advance(&mut self) -> Result<bool> {
        while self.read_record()? {
            let Some(last_filled) =
                (0..self.row.len()).rfind(|&position| !self.cell(position).is_empty())
            else {
                continue;
            };
            let (cells, columns) = (self.row.len(), self.header.width());
            // Such a row's values may have slid into the wrong columns.
            ensure!(
                cells >= columns && last_filled < columns,
                "line {}: the header has {columns} columns, but this row has {cells}",
                self.line
            );
            return Ok(true);
        }
        Ok(false)
    }

    fn read_record(&mut self) -> Result<bool> {
        self.reader.get_mut().set_limit(MAX_ROW_BYTES);
        self.reader
            .read_byte_record(&mut self.row)
            .context("cannot read it")?;
        let bytes = self.row.as_slice();
        if bytes == END_ROW.trim_ascii() {
            return Ok(false);
        }
        // The parser's own line for a row is that of the blank lines before it, so count back.
        let (unclosed, too_long) = (bytes.ends_with(END_ROW), self.reader.get_ref().limit() == 0);
        let line_ends = bytes.iter().filter(|&&byte| byte == b'\n').count() as u64
            + u64::from(!unclosed && !too_long);
        self.line = self.header.line - 1 + self.reader.position().line() - line_ends;
        ensure!(!unclosed, "line {}: a quote is never closed", self.line);
        ensure!(
            !too_long,
            "line {}: the row is over 1 MiB long, or a quote is never closed",
            self.line
        );
        Ok(true)
    }

    /// The line on which the current row begins.
    pub fn line(&self) -> u64 {
        self.line
    }

    pub fn cell(&self, position: usize) -> &[u8] {
        cells::trim(&self.row[position])
    }

    /// The bytes in a column of the current row, which must not be empty.
    pub fn bytes(&self, column: &Column<'_>) -> Result<&[u8]> {
        let cell = self.cell(column.position);
        ensure!(
            !cell.is_empty(),
            "line {}: column {:?} is empty",
            self.line,
            column.name
        );
        Ok(cell)
    }

    /// Parses a column of the current row. An error names the line, the column and the value.
    pub fn parse<T>(
        &self,
        column: &Column<'_>,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        let text = String::from_utf8_lossy(self.bytes(column)?);
        parse(text.trim()).with_context(|| describe(self.line, column.name, &text))
    }
}

/// Names a cell in an error.
pub fn describe(line: u64, column: &str, value: &str) -> String {
    let shown: String = value.chars().take(80).collect();
    format!("line {line}: column {column:?} has {shown:?}")
}

/// Turns CRLF and a lone CR into LF, the only line end that the CSV parser counts.
struct UnixLineEnds<R> {
    input: R,
    after_return: bool,
}

impl<R: Read> Read for UnixLineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.input.read(buffer)?;
            let mut kept = 0;
            for index in 0..read {
                let byte = buffer[index];
                if !(self.after_return && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
                self.after_return = byte == b'\r';
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}
