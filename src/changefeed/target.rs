//! The rows that a feed watches.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::key_range::KeyRange;
use super::{Column, Datum, Error, Row, TableVersion};

type Predicate = Arc<dyn Fn(Row<'_>) -> bool + Send + Sync>;

/// A table, or a part of one. A table's name converts into the target for all of it.
///
/// ```
/// use turnwheel::changefeed::{Datum, Target};
///
/// let open_orders = Target::table("orders")
///     .shard(0, 4)
///     .predicate(|row| row.get("open") == Some(&Datum::Bool(true)))
///     .columns(["id", "total"]);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Target {
    pub(super) table: String,
    /// Index and count.
    pub(super) shard: (u32, u32),
    pub(super) predicate: Option<Predicate>,
    /// The columns that the predicate reads. `None` stands for all.
    reads: Option<Vec<String>>,
    pub(super) columns: Option<Vec<String>>,
    pub(super) key_range: Option<KeyRange>,
}

impl Target {
    /// All of the table that has this name when the feed first starts.
    pub fn table(name: impl Into<String>) -> Self {
        Self {
            table: name.into(),
            shard: (0, 1),
            predicate: None,
            reads: None,
            columns: None,
            key_range: None,
        }
    }

    /// Keeps shard `index` of `count`. The shards are disjoint and cover the table.
    ///
    /// A row's shard depends only on its primary key's values, so it stays put through index
    /// swaps and from one release to the next.
    pub fn shard(mut self, index: u32, count: u32) -> Self {
        self.shard = (index, count);
        self
    }

    /// Keeps the rows whose leading key columns lie in `range`. If the host's
    /// [`key_spans`](super::RowDecoder::key_spans) can tell where they are, nothing else is read.
    ///
    /// A bound has values for the first one or more columns of the key, and stands for every key
    /// that begins with them. Values have their natural order; strings that of their bytes.
    ///
    /// ```
    /// use turnwheel::changefeed::Target;
    ///
    /// let one_tenant = Target::table("orders").key_range(vec![7.into()]..=vec![7.into()]);
    /// ```
    pub fn key_range(mut self, range: impl RangeBounds<Vec<Datum>>) -> Self {
        self.key_range = KeyRange::new(range);
        self
    }

    /// Keeps the rows that `matches` accepts; it sees all columns, and must be deterministic.
    ///
    /// A row that stops matching is emitted as a delete, and one that starts to as an insert.
    /// To tell, the feed asks the host for previous values even without `diff`.
    pub fn predicate(mut self, matches: impl Fn(Row<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.predicate = Some(Arc::new(matches));
        self
    }

    /// Promises that the predicate reads only these columns. Without this it counts as reading
    /// all, so a change to any column is a schema event even outside the projection.
    pub fn predicate_reads(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.reads = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Keeps only the named columns in `before` and `after`. Message keys stay whole.
    ///
    /// The columns must exist when the feed first starts. One that is renamed later stays in the
    /// messages under its new name, and one that is dropped leaves them.
    pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.columns = Some(names.into_iter().map(Into::into).collect());
        self
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        let (index, count) = self.shard;
        if index < count {
            return Ok(());
        }
        Err(Error::InvalidConfig {
            option: "shard",
            reason: format!("index {index} is not below the count, {count}"),
        })
    }

    /// The first column that the target names and the table lacks.
    pub(super) fn unknown_column(&self, table: &TableVersion) -> Option<&String> {
        let mut named = self.columns.iter().chain(&self.reads).flatten();
        named.find(|name| table.follow(name).is_none())
    }

    /// The columns that decide what the feed's messages are.
    pub(super) fn used_columns<'a>(&self, table: &'a TableVersion) -> Vec<&'a Column> {
        let is_read = |at| {
            let named = |names: &Vec<String>| names.iter().any(|it| table.follow(it) == Some(at));
            self.predicate.is_some() && self.reads.as_ref().is_none_or(named)
        };
        let is_sent = |at| table.shown().contains(&at) || table.key_positions().contains(&at);
        let used = (0..table.columns().len()).filter(|&at| is_sent(at) || is_read(at));
        used.map(|at| &table.columns()[at]).collect()
    }

    pub(super) fn owns(&self, key: &[Datum]) -> bool {
        let (index, count) = self.shard;
        count == 1 || key_hash(key) % count == index
    }

    pub(super) fn matches(&self, row: Row<'_>) -> bool {
        self.predicate.as_ref().is_none_or(|matches| matches(row))
    }
}

/// Running feeds depend on this function's values: it must never change.
pub(super) fn key_hash(key: &[Datum]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for datum in key {
        let text;
        let (fixed, variable): (u64, &[u8]) = match datum {
            Datum::Null => (u64::MAX, &[]),
            Datum::Bool(value) => (u64::from(*value), &[]),
            Datum::Int(value) | Datum::Timestamp(value) | Datum::TimestampTz(value) => {
                (value.cast_unsigned(), &[])
            }
            Datum::Float(value) => (value.to_bits(), &[]),
            Datum::String(value) | Datum::Json(value) => (value.len() as u64, value.as_bytes()),
            Datum::Bytes(value) => (value.len() as u64, value),
            Datum::Decimal(value) => {
                text = value.to_string();
                (text.len() as u64, text.as_bytes())
            }
            Datum::Date(value) => (i64::from(*value).cast_unsigned(), &[]),
            Datum::Uuid(value) => (16, value),
            Datum::Array(items) => (key_hash(items).into(), &[]),
        };
        hasher.update(&fixed.to_be_bytes());
        hasher.update(variable);
    }
    hasher.finalize()
}

impl From<&str> for Target {
    fn from(table: &str) -> Self {
        Self::table(table)
    }
}

impl From<String> for Target {
    fn from(table: String) -> Self {
        Self::table(table)
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target")
            .field("table", &self.table)
            .field("shard", &self.shard)
            .field("predicate", &self.predicate.is_some())
            .field("predicate_reads", &self.reads)
            .field("columns", &self.columns)
            .field("key_range", &self.key_range)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shard_hash_never_changes() {
        assert_eq!(key_hash(&[1.into()]), 0x1225_efff);
        let mixed = ["ab".into(), true.into(), 1.5.into(), Datum::Null];
        assert_eq!(key_hash(&mixed), 0x907e_d7aa);
    }
}
