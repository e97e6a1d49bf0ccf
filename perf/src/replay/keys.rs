//! Numbers a trace's distinct keys, orders them, and cuts them into contiguous ranges.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::{cells, table};

#[derive(Default)]
pub struct Keys {
    ids: HashMap<Box<[u8]>, u32>,
    /// What a key is estimated to take, summed.
    memory: u64,
    numbers: usize,
    first_text: Option<(u64, String)>,
}

pub struct Ranges {
    /// The range of each key, by its ID.
    pub of_key: Vec<u32>,
    pub distinct_keys: usize,
    pub order: &'static str,
}

fn number(key: &[u8]) -> Option<i128> {
    cells::whole_number(str::from_utf8(key).ok()?.trim())
}

impl Keys {
    /// The key's ID. IDs count up from zero, in order of first appearance.
    pub fn id(&mut self, key: &[u8], line: u64) -> u32 {
        // The map's entry and its slack, the allocation, and the arrays used for sorting.
        const OVERHEAD: u64 = 100;
        if let Some(&id) = self.ids.get(key) {
            return id;
        }
        if number(key).is_some() {
            self.numbers += 1;
        } else if self.first_text.is_none() {
            self.first_text = Some((line, String::from_utf8_lossy(key).into_owned()));
        }
        self.memory += OVERHEAD + key.len() as u64;
        let id = self.ids.len() as u32;
        self.ids.insert(key.into(), id);
        id
    }

    pub fn memory(&self) -> u64 {
        self.memory
    }

    /// Gives each range an equal share of the distinct keys, as a store that splits by size would.
    pub fn into_ranges(self, ranges: u32, column: &str, as_text: bool) -> Result<Ranges> {
        if as_text || self.numbers * 2 < self.ids.len() {
            return Ok(cut(self.ids.into_iter().collect(), ranges, "text"));
        }
        // One "n/a" among numbers is a bad row, and no reason to reorder all the keys.
        if let Some((line, text)) = self.first_text {
            let cell = table::describe(line, column, &text);
            bail!(
                "{cell}: the other keys are mostly whole numbers; mend the row, or pass --text-keys"
            );
        }
        Ok(cut(
            self.ids
                .into_iter()
                .map(|(key, id)| (number(&key), id))
                .collect(),
            ranges,
            "numeric",
        ))
    }
}

fn cut<K: Ord>(mut keys: Vec<(K, u32)>, ranges: u32, order: &'static str) -> Ranges {
    keys.sort_unstable();
    // One number may have been spelled in several ways.
    let distinct = || keys.chunk_by(|left, right| left.0 == right.0);
    let distinct_keys = distinct().count();
    let mut of_key = vec![0; keys.len()];
    for (rank, spellings) in (0_u64..).zip(distinct()) {
        for (_, id) in spellings {
            of_key[*id as usize] = (rank * u64::from(ranges) / distinct_keys as u64) as u32;
        }
    }
    Ranges {
        of_key,
        distinct_keys,
        order,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges_of(column: &[&str], ranges: u32, as_text: bool) -> Vec<u32> {
        let mut keys = Keys::default();
        let ids: Vec<u32> = column
            .iter()
            .map(|key| keys.id(key.as_bytes(), 1))
            .collect();
        let cut = keys.into_ranges(ranges, "key", as_text).unwrap();
        ids.iter().map(|&id| cut.of_key[id as usize]).collect()
    }

    #[test]
    fn neighbouring_keys_share_a_range() {
        assert_eq!(
            ranges_of(&["100", "9", "20", "-3", "9.0", "9"], 2, false),
            [1, 0, 1, 0, 0, 0]
        );
        assert_eq!(ranges_of(&["100", "9", "20", "3"], 2, true), [0, 1, 0, 1]);
        assert_eq!(
            ranges_of(&["pear", "7", "fig", "plum"], 2, false),
            [1, 0, 0, 1]
        );
        assert_eq!(
            ranges_of(&["18446744073709551615", "18446744073709551614"], 8, false),
            [4, 0]
        );
    }
}
