//! A key of one or more cells.

use super::cells;

/// Ends each of a key's cells. It sorts below all that a cell can go on with, a NUL included.
const CELL_END: [u8; 2] = [0, 0];
const ESCAPED_NUL: [u8; 2] = [0, 1];

/// A key's cells, joined so that comparing the bytes compares them cell by cell.
#[derive(Default, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub Vec<u8>);

impl Key {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn push(&mut self, cell: &[u8]) {
        for &byte in cell {
            match byte {
                0 => self.0.extend_from_slice(&ESCAPED_NUL),
                _ => self.0.push(byte),
            }
        }
        self.0.extend_from_slice(&CELL_END);
    }

    /// With NULs still escaped, which changes neither their order nor whether they are numbers.
    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (cell, end) = rest.split_at(rest.windows(2).position(|pair| pair == CELL_END)?);
            rest = &end[CELL_END.len()..];
            Some(cell)
        })
    }

    /// Respells the cells of numeric columns so that they sort as numbers, and 9.0 equals 9.
    pub fn respelled(&self, numeric: &[bool]) -> Self {
        let mut key = Self::default();
        for (cell, &is_numeric) in self.cells().zip(numeric) {
            match number(cell).filter(|_| is_numeric) {
                Some(number) => key.push(&(number ^ i128::MIN).to_be_bytes()),
                None => key.0.extend(cell.iter().chain(&CELL_END)),
            }
        }
        key
    }
}

/// One of [`Key::cells`] as the file had it.
pub fn text(cell: &[u8]) -> String {
    String::from_utf8_lossy(cell).replace("\0\x01", "\0")
}

pub fn number(cell: &[u8]) -> Option<i128> {
    cells::whole_number(str::from_utf8(cell).ok()?.trim())
}
