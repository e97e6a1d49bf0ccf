//! Numbers a trace's distinct keys, orders them, and cuts them into contiguous ranges.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};

use anyhow::{Result, bail, ensure};

use super::key::{self, Key, number};
use super::sorter::{self, Record, Sorted, Sorter};
use super::table;
use crate::load::{MAX_TENANTS, Tenant, Tenants};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    key: Key,
    id: u64,
}

impl Record for Entry {
    fn write(&self, file: &mut impl Write) -> io::Result<()> {
        sorter::write_words(file, [self.id, self.key.0.len() as u64])?;
        file.write_all(&self.key.0)
    }

    fn read(file: &mut impl Read) -> io::Result<Self> {
        let [id, len] = sorter::read_words(file)?;
        let mut key = Key(vec![0; len as usize]);
        file.read_exact(&mut key.0)?;
        Ok(Self { key, id })
    }

    fn heap_bytes(&self) -> usize {
        self.key.0.capacity().next_multiple_of(16)
    }
}

/// The range in which the key with this ID lies.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Placement {
    pub id: u64,
    pub range: u32,
}

impl Record for Placement {
    fn write(&self, file: &mut impl Write) -> io::Result<()> {
        sorter::write_words(file, [self.id, self.range.into()])
    }

    fn read(file: &mut impl Read) -> io::Result<Self> {
        let [id, range] = sorter::read_words(file)?;
        let range = range as u32;
        Ok(Self { id, range })
    }
}

/// What has been seen in one of the key's columns.
struct KeyColumn {
    name: String,
    /// The first cell that is no number, and its line.
    first_text: Option<(u64, String)>,
    first_len: Option<usize>,
    /// Hashes are hexadecimal and of one length. Many have only digits by chance.
    holds_hashes: bool,
}

impl KeyColumn {
    fn observe(&mut self, cell: &[u8], line: u64) {
        const SHORTEST_HASH: usize = 4;
        if self.first_text.is_none() && number(cell).is_none() {
            self.first_text = Some((line, key::text(cell)));
        }
        self.holds_hashes &= cell.len() == *self.first_len.get_or_insert(cell.len())
            && cell.len() >= SHORTEST_HASH
            && cell.iter().all(u8::is_ascii_hexdigit);
    }

    fn is_numeric(&self, numbers: u64, keys: u64) -> Result<bool> {
        let Some((line, text)) = &self.first_text else {
            return Ok(true);
        };
        // One "n/a" among numbers is a bad row, and no reason to reorder all the keys.
        if numbers * 2 >= keys && !self.holds_hashes {
            let cell = table::describe(*line, &self.name, text);
            bail!(
                "{cell}: the other keys are mostly whole numbers; mend the row, or pass --text-keys"
            );
        }
        Ok(false)
    }
}

pub struct Keys {
    /// If there are tenants, a key's first cell names its own, ahead of those of the `columns`.
    tenants: Option<HashSet<Vec<u8>>>,
    columns: Vec<KeyColumn>,
    /// Emptied when it is full, so a key may get several IDs.
    recent: HashMap<Key, u64>,
    recent_bytes: usize,
    /// For each of the two collections that exist at a time.
    limit: usize,
    entries: Sorter<Entry>,
    next_id: u64,
}

pub struct Ranges {
    /// One for each ID.
    pub placements: Sorted<Placement>,
    pub count: u32,
    pub tenants: Tenants,
    pub distinct_keys: u64,
    pub order: &'static str,
}

impl Keys {
    /// `memory` is in bytes.
    pub fn new<'a>(
        columns: impl Iterator<Item = &'a str>,
        has_tenants: bool,
        memory: usize,
    ) -> Self {
        let column = |name: &str| KeyColumn {
            name: name.to_owned(),
            first_text: None,
            first_len: None,
            holds_hashes: true,
        };
        Self {
            tenants: has_tenants.then(HashSet::new),
            columns: columns.map(column).collect(),
            recent: HashMap::new(),
            recent_bytes: 0,
            limit: memory / 2,
            entries: Sorter::new(memory / 2),
            next_id: 0,
        }
    }

    /// An ID for the key. IDs count up from zero.
    pub fn id(&mut self, key: &Key, line: u64) -> Result<u64> {
        // The map's entry, its slack and its copy as the map grows.
        const OVERHEAD: usize = 128;
        if let Some(&id) = self.recent.get(key) {
            return Ok(id);
        }
        let mut cells = key.cells();
        if let Some(tenants) = &mut self.tenants
            && let Some(name) = cells.next().filter(|name| !tenants.contains(*name))
        {
            const LONGEST_NAME: usize = 256;
            ensure!(
                name.len() <= LONGEST_NAME,
                "line {line}: a tenant's name is over {LONGEST_NAME} bytes long"
            );
            ensure!(
                tenants.len() < MAX_TENANTS,
                "line {line}: there are more than {MAX_TENANTS} tenants, and each needs a group; merge the small ones, or leave out --tenant"
            );
            tenants.insert(name.to_vec());
        }
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            column.observe(cell, line);
        }
        if self.recent_bytes > self.limit {
            self.recent.clear();
            self.recent_bytes = 0;
        }
        let (id, key) = (self.next_id, key.clone());
        self.next_id += 1;
        self.recent_bytes += OVERHEAD + key.0.len();
        self.recent.insert(key.clone(), id);
        self.entries.push(Entry { key, id })?;
        Ok(id)
    }

    /// Gives each range an equal share of the distinct keys, as a store that splits by size would.
    /// A range also ends where a tenant's keys do.
    pub fn into_ranges(self, ranges: u32, as_text: bool) -> Result<Ranges> {
        let (limit, has_tenants) = (self.limit, self.tenants.is_some());
        let borders = (self.tenants.as_ref()).map_or(0, |tenants| tenants.len() as u32 - 1);
        let count = ranges.max(borders + 1);
        let (mut entries, numeric) = self.into_order(as_text)?;
        let distinct_keys = for_each_ranked(&mut entries, |_, _| Ok(()))?;
        let (mut placements, mut tenants, mut owner) = (Sorter::new(limit), Vec::new(), None);
        for_each_ranked(&mut entries, |entry, rank| {
            let share = (rank * u64::from(count - borders) / distinct_keys) as u32;
            let name = entry.key.cells().next().filter(|_| has_tenants);
            if name != owner.as_deref() {
                owner = name.map(<[u8]>::to_vec);
                tenants.push(Tenant {
                    name: key::text(name.unwrap_or_default()),
                    first_range: share + tenants.len() as u32,
                });
            }
            let range = share + tenants.len().saturating_sub(1) as u32;
            placements.push(Placement {
                id: entry.id,
                range,
            })
        })?;
        Ok(Ranges {
            placements: placements.finish()?,
            count,
            tenants: Tenants(tenants),
            distinct_keys,
            order: match (numeric.contains(&true), numeric.contains(&false)) {
                (true, false) => "numeric",
                (true, true) => "mixed",
                (false, _) => "text",
            },
        })
    }

    /// The keys in their final order, and which columns are ordered as numbers.
    fn into_order(self, as_text: bool) -> Result<(Sorted<Entry>, Vec<bool>)> {
        drop(self.recent);
        let first_cell = usize::from(self.tenants.is_some());
        let mut entries = self.entries.finish()?;
        if as_text {
            return Ok((entries, vec![false; self.columns.len()]));
        }
        let (mut numbers, mut counted) = (vec![0; self.columns.len()], None);
        let spellings = for_each_ranked(&mut entries, |entry, rank| {
            if counted.replace(rank) != Some(rank) {
                for (count, cell) in numbers.iter_mut().zip(entry.key.cells().skip(first_cell)) {
                    *count += u64::from(number(cell).is_some());
                }
            }
            Ok(())
        })?;
        let numeric: Vec<bool> = (self.columns.iter().zip(numbers))
            .map(|(column, numbers)| column.is_numeric(numbers, spellings))
            .collect::<Result<_>>()?;
        if !numeric.contains(&true) {
            return Ok((entries, numeric));
        }
        let numeric_cells = [&[false][..first_cell], &numeric].concat();
        let mut respelled = Sorter::new(self.limit);
        for entry in entries.read()? {
            let Entry { key, id } = entry?;
            let key = key.respelled(&numeric_cells);
            respelled.push(Entry { key, id })?;
        }
        Ok((respelled.finish()?, numeric))
    }
}

/// Visits each entry with its key's place among the distinct keys, and returns their number.
fn for_each_ranked(
    entries: &mut Sorted<Entry>,
    mut visit: impl FnMut(&Entry, u64) -> Result<()>,
) -> Result<u64> {
    let (mut distinct, mut previous) = (0, None);
    for entry in entries.read()? {
        let entry = entry?;
        distinct += u64::from(previous.as_ref() != Some(&entry.key));
        visit(&entry, distinct - 1)?;
        previous = Some(entry.key);
    }
    Ok(distinct)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Spaces part the keys, and commas their cells.
    fn ranges_with(memory: usize, column: &str, ranges: u32, as_text: bool) -> Vec<u32> {
        let first = column.split(' ').next().unwrap();
        let mut keys = Keys::new(first.split(','), false, memory);
        let mut id_of = |cells: &str| {
            let mut key = Key::default();
            cells.split(',').for_each(|cell| key.push(cell.as_bytes()));
            keys.id(&key, 1).unwrap()
        };
        let ids: Vec<u64> = column.split(' ').map(&mut id_of).collect();
        let mut cut = keys.into_ranges(ranges, as_text).unwrap();
        let placements: Vec<_> = cut.placements.read().unwrap().map(Result::unwrap).collect();
        ids.iter()
            .map(|&id| placements[id as usize].range)
            .collect()
    }

    fn ranges_of(column: &str, ranges: u32, as_text: bool) -> Vec<u32> {
        let in_memory = ranges_with(1 << 20, column, ranges, as_text);
        assert_eq!(ranges_with(0, column, ranges, as_text), in_memory);
        in_memory
    }

    #[test]
    fn neighbouring_keys_share_a_range() {
        assert_eq!(ranges_of("100 9 20 -3 9.0 9", 2, false), [1, 0, 1, 0, 0, 0]);
        assert_eq!(ranges_of("100 9 20 3", 2, true), [0, 1, 0, 1]);
        assert_eq!(
            ranges_of("pear 7 fig 7 7 plum", 2, false),
            [1, 0, 0, 0, 0, 1]
        );
        assert_eq!(
            ranges_of("18446744073709551615 18446744073709551614", 8, false),
            [4, 0]
        );
    }

    #[test]
    fn a_key_of_several_columns_is_ordered_column_by_column() {
        assert_eq!(ranges_of("1,23 12,3 1,3 2,1", 4, false), [1, 3, 0, 2]);
        assert_eq!(ranges_of("ab,10 a,10 a,9 a\0,1", 4, false), [3, 1, 0, 2]);
        assert_eq!(ranges_of("ab,c a,bc", 2, false), [1, 0]);
    }

    #[test]
    fn no_range_has_keys_of_two_tenants() {
        let rows = [
            ("b", "10"),
            ("a", "5"),
            ("c", "5"),
            ("b", "9"),
            ("b", "8"),
            ("b", "7"),
        ];
        for (asked, expected) in [(1, [1, 0, 2, 1, 1, 1]), (5, [3, 0, 4, 2, 2, 1])] {
            let mut keys = Keys::new(["key"].into_iter(), true, 1 << 20);
            for (tenant, cell) in rows {
                let mut key = Key::default();
                key.push(tenant.as_bytes());
                key.push(cell.as_bytes());
                keys.id(&key, 1).unwrap();
            }
            let mut cut = keys.into_ranges(asked, false).unwrap();
            let placed: Vec<_> = cut
                .placements
                .read()
                .unwrap()
                .map(|found| found.unwrap().range)
                .collect();
            assert_eq!(
                (&placed[..], cut.count, cut.order),
                (&expected[..], asked.max(3), "numeric")
            );
            let owner = |range| &cut.tenants.0[usize::from(cut.tenants.of(range).unwrap())].name;
            assert!(placed.into_iter().map(owner).eq(rows.map(|row| row.0)));
        }
    }

    #[test]
    fn hashes_are_text_though_most_have_only_digits() {
        assert_eq!(ranges_of("0010 000a 0009 01e1", 4, false), [2, 1, 0, 3]);
    }
}
