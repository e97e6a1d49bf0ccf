//! Reads the rows of a table, however it was saved, with their true line numbers.

use std::io::{Cursor, Read, Take};

use anyhow::{Context, Result, ensure};
use csv::{ByteRecord, Reader};

use super::cells;
use super::header::Header;
use super::separator::{self, Separator};

const MAX_ROW_BYTES: u64 = 1 << 20;
/// Appended as a last row. The CSV parser lets an unclosed quote swallow the rest of the input
/// without a word, and then this row goes missing too.
const END_ROW: &[u8] = b"\n\0end_of_input\0\n";

/// What the user says about how a table is written.
#[derive(clap::Args)]
pub struct Layout {
    /// The first row is data, and columns are numbered from 1
    #[arg(long)]
    no_header: bool,
    /// What parts the cells: space (runs of blanks), tab, or one character [default: found among , ; | and tab]
    #[arg(long, value_name = "S")]
    separator: Option<Separator>,
}

pub struct Table {
    header: Header,
    reader: Reader<Take<Box<dyn Read>>>,
    row: ByteRecord,
    line: u64,
}

/// A column, under the name that the user gave.
pub struct Column<'a> {
    pub name: &'a str,
    position: usize,
}

impl Table {
    /// Reads up to the first row of data.
    pub fn new(input: impl Read + 'static, layout: &Layout, wanted: &[&str]) -> Result<Self> {
        let mut input = separator::unix_line_ends(input);
        let mut start = Vec::new();
        input
            .by_ref()
            .take(MAX_ROW_BYTES)
            .read_to_end(&mut start)
            .context("cannot read it")?;
        let header = if layout.no_header {
            Header::numbered(&start, layout.separator)?
        } else {
            Header::find(&start, layout.separator, wanted)?
        };
        let rest = Cursor::new(start.split_off(header.offset))
            .chain(input)
            .chain(END_ROW);
        let mut table = Self {
            reader: header.separator.reader(rest, MAX_ROW_BYTES),
            header,
            row: ByteRecord::new(),
            line: 0,
        };
        if !layout.no_header {
            table.read_record()?;
        }
        Ok(table)
    }

    pub fn column<'a>(&self, name: &'a str) -> Result<Column<'a>> {
        Ok(Column {
            name,
            position: self.header.position(name)?,
        })
    }

    /// The column of this name or, failing that, those that it lists with commas.
    pub fn columns<'a>(&self, list: &'a str) -> Result<Vec<Column<'a>>> {
        let names = self.header.names_in(list);
        names.into_iter().map(|name| self.column(name)).collect()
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
            let standard = if self.header.is_numbered {
                "most rows have"
            } else {
                "the header has"
            };
            // Such a row's values may have slid into the wrong columns.
            ensure!(
                self.header.allows_any_width() || (cells >= columns && last_filled < columns),
                "line {}: {standard} {columns} columns, but this row has {cells}{}",
                self.line,
                self.advice()
            );
            return Ok(true);
        }
        Ok(false)
    }

    fn advice(&self) -> &'static str {
        if self.header.is_numbered && self.line == 1 {
            "; with --no-header every line is data, so remove a title"
        } else {
            ""
        }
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
        cells::trim(self.row.get(position).unwrap_or_default())
    }

    /// Whether the current row ends before a column, in a table whose rows may.
    pub fn leaves_out(&self, column: &Column<'_>) -> bool {
        self.header.allows_any_width() && self.cell(column.position).is_empty()
    }

    /// The bytes in a column of the current row, which must not be empty.
    pub fn bytes(&self, column: &Column<'_>) -> Result<&[u8]> {
        let cell = self.cell(column.position);
        ensure!(
            !cell.is_empty(),
            "line {}: column {:?} is empty{}",
            self.line,
            column.name,
            self.advice()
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

    /// Parses several columns as one, with a space between them.
    pub fn parse_joined<T>(
        &self,
        columns: &[Column<'_>],
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        if let [column] = columns {
            return self.parse(column, parse);
        }
        let cells: Result<Vec<_>> = columns.iter().map(|column| self.bytes(column)).collect();
        let text = String::from_utf8_lossy(&cells?.join(&b' ')).into_owned();
        parse(&text).with_context(|| {
            let names: Vec<_> = columns.iter().map(|column| column.name).collect();
            describe(self.line, &names.join(","), &text)
        })
    }
}

/// Names a cell in an error.
pub fn describe(line: u64, column: &str, value: &str) -> String {
    let shown: String = value.chars().take(80).collect();
    format!("line {line}: column {column:?} has {shown:?}")
}
