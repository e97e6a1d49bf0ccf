//! Finds the header among a file's first lines, and with it the separator.

use std::cmp::Reverse;

use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder};

use super::cells;

const SEPARATORS: [u8; 4] = *b",\t;|";
const SEARCHED_LINES: usize = 100;

pub struct Header {
    pub separator: u8,
    /// Counted from one.
    pub line: u64,
    /// Where its line begins.
    pub offset: usize,
    names: Vec<String>,
}

impl Header {
    /// Picks the line that has most of the wanted names; of those the widest, then the first.
    /// A title or an export's details therefore lose to the real header.
    pub fn find(start: &[u8], wanted: &[&str]) -> Result<Self> {
        let mut candidates = Vec::new();
        let mut offset = 0;
        for (line, text) in (1..).zip(start.split(|&byte| byte == b'\n').take(SEARCHED_LINES)) {
            candidates.extend(SEPARATORS.map(|separator| Self {
                separator,
                line,
                offset,
                names: split(text, separator),
            }));
            offset += text.len() + 1;
        }
        let header = (candidates.into_iter().filter(|header| header.width() > 0))
            .min_by_key(|header| {
                let found = wanted
                    .iter()
                    .filter(|name| !header.matches(name).is_empty())
                    .count();
                Reverse((
                    found,
                    header.names.iter().filter(|name| !name.is_empty()).count(),
                ))
            })
            .context("it is empty")?;
        ensure!(
            !header.names.iter().any(|name| name.contains('\0')),
            "it is not text: unpack it, or save it as CSV in UTF-8"
        );
        Ok(header)
    }

    /// The number of columns up to the last one with a name.
    pub fn width(&self) -> usize {
        self.names
            .iter()
            .rposition(|name| !name.is_empty())
            .map_or(0, |last| last + 1)
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        match self.matches(name)[..] {
            [position] => Ok(position),
            [] => {
                let names = self.names[..self.width()].join(", ");
                let shown: String = names
                    .chars()
                    .filter(|letter| !letter.is_control())
                    .take(400)
                    .collect();
                bail!(
                    "no column is named {name:?}; line {} has: {shown}",
                    self.line
                )
            }
            _ => bail!("line {}: more than one column is named {name:?}", self.line),
        }
    }

    /// Exact matches, or failing those, matches in another letter case.
    fn matches(&self, name: &str) -> Vec<usize> {
        let positions = |same: &dyn Fn(&str) -> bool| -> Vec<usize> {
            (0..self.width())
                .filter(|&position| same(&self.names[position]))
                .collect()
        };
        let (name, lowercase) = (name.trim(), name.trim().to_lowercase());
        let exact = positions(&|own| own == name);
        if !exact.is_empty() {
            return exact;
        }
        // Tracing tools often write their header as a comment.
        positions(&|own| own.trim_start_matches(['#', ' ']).to_lowercase() == lowercase)
    }
}

fn split(line: &[u8], separator: u8) -> Vec<String> {
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .delimiter(separator)
        .from_reader(line);
    let record: ByteRecord = reader
        .byte_records()
        .next()
        .and_then(Result::ok)
        .unwrap_or_default();
    record
        .iter()
        .map(|cell| String::from_utf8_lossy(cells::trim(cell)).trim().to_owned())
        .collect()
}
