//! What parts a table's cells and ends its lines, put in terms that the CSV parser knows.

use std::io::{self, Read, Take};
use std::str::FromStr;

use csv::{Reader, ReaderBuilder};

use super::cells;

#[derive(Clone, Copy, PartialEq)]
pub struct Separator(u8);

impl FromStr for Separator {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_bytes() {
            b"space" | b" " => Ok(Self::BLANKS),
            b"tab" | b"\\t" | b"\t" => Ok(Self(b'\t')),
            b"comma" => Ok(Self(b',')),
            b"semicolon" => Ok(Self(b';')),
            b"pipe" => Ok(Self(b'|')),
            &[mark] if mark.is_ascii_punctuation() && !b"\"_".contains(&mark) => Ok(Self(mark)),
            _ => Err("expected space, tab, or one mark such as , ; | or :"),
        }
    }
}

impl Separator {
    /// Any run of spaces and tabs.
    pub const BLANKS: Self = Self(b' ');

    /// The one that the user chose, or else those that a file may have unannounced.
    pub fn candidates(chosen: Option<Self>) -> Vec<Self> {
        chosen.map_or(b",\t;|".map(Self).to_vec(), |chosen| vec![chosen])
    }

    pub fn symbol(self) -> char {
        self.0.into()
    }

    /// A parser that takes `limit` bytes of the input, until the limit is set anew.
    pub fn reader<'a>(self, input: impl Read + 'a, limit: u64) -> Reader<Take<Box<dyn Read + 'a>>> {
        let input: Box<dyn Read> = if self == Self::BLANKS {
            Box::new(single_spaces(input))
        } else {
            Box::new(input)
        };
        (ReaderBuilder::new().has_headers(false).flexible(true))
            .delimiter(self.0)
            .from_reader(input.take(limit))
    }

    /// The rows of some text, with their cells trimmed.
    pub fn split(self, text: &[u8]) -> impl Iterator<Item = Vec<String>> {
        let trimmed = |cell: &[u8]| String::from_utf8_lossy(cells::trim(cell)).trim().to_owned();
        (self.reader(text, u64::MAX).into_byte_records())
            .map_while(Result::ok)
            .map(move |row| row.iter().map(trimmed).collect())
    }
}

/// Turns CRLF and a lone CR into LF, the only line end that the CSV parser counts.
pub fn unix_line_ends(input: impl Read) -> impl Read {
    let mut previous = 0;
    let rewrite = move |byte: u8| match (std::mem::replace(&mut previous, byte), byte) {
        (b'\r', b'\n') => None,
        (_, b'\r') => Some(b'\n'),
        _ => Some(byte),
    };
    Rewritten { input, rewrite }
}

/// Leaves one space after each cell, and quoted cells as they are.
fn single_spaces(input: impl Read) -> impl Read {
    #[derive(Clone, Copy)]
    enum Place {
        Between,
        Bare,
        Quoted,
        AfterQuote,
    }
    let mut place = Place::Between;
    let rewrite = move |byte: u8| {
        let kept;
        (place, kept) = match (place, byte) {
            (Place::Quoted, b'"') => (Place::AfterQuote, Some(byte)),
            (Place::Quoted, _) | (Place::Between | Place::AfterQuote, b'"') => {
                (Place::Quoted, Some(byte))
            }
            (Place::Between, b' ' | b'\t') => (Place::Between, None),
            (_, b' ' | b'\t') => (Place::Between, Some(b' ')),
            (_, b'\n') => (Place::Between, Some(byte)),
            _ => (Place::Bare, Some(byte)),
        };
        kept
    };
    Rewritten { input, rewrite }
}

/// Replaces or drops each byte of its input.
struct Rewritten<R, F> {
    input: R,
    rewrite: F,
}

impl<R: Read, F: FnMut(u8) -> Option<u8>> Read for Rewritten<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.input.read(buffer)?;
            let mut kept = 0;
            for index in 0..read {
                if let Some(byte) = (self.rewrite)(buffer[index]) {
                    buffer[kept] = byte;
                    kept += 1;
                }
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_blanks_part_cells_except_within_quotes() {
        let text = b"  1 \t\"a  \"\"b\"\" c\"   \"\" 5\"  x\n\t2  y";
        assert_eq!(
            Separator::BLANKS.split(text).collect::<Vec<_>>(),
            [vec!["1", "a  \"b\" c", "", "5\"", "x"], vec!["2", "y"]]
        );
    }
}
