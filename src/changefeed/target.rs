//! The rows that a feed watches.

use std::fmt;
use std::sync::Arc;

use super::{Datum, Error, Row};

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
    pub(super) columns: Option<Vec<String>>,
}

impl Target {
    /// All of the table that has this name when the feed first starts.
    pub fn table(name: impl Into<String>) -> Self {
        Self {
            table: name.into(),
            shard: (0, 1),
            predicate: None,
            columns: None,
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

    /// Keeps the rows that `matches` accepts; it sees all columns, and must be deterministic.
    ///
    /// A row that stops matching is emitted as a delete, and one that starts to as an insert.
    /// To tell, the feed asks the host for previous values even without `diff`.
    pub fn predicate(mut self, matches: impl Fn(Row<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.predicate = Some(Arc::new(matches));
        self
    }

    /// Keeps only the named columns in `before` and `after`. Message keys stay whole.
    ///
    /// The columns must exist when the feed first starts. One that is dropped or renamed later
    /// leaves the messages.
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

    pub(super) fn owns(&self, key: &[Datum]) -> bool {
        let (index, count) = self.shard;
        count == 1 || key_hash(key) % count == index
    }

    pub(super) fn matches(&self, row: Row<'_>) -> bool {
        self.predicate.as_ref().is_none_or(|matches| matches(row))
    }
}

/// Running feeds depend on this function's values: it must never change.
fn key_hash(key: &[Datum]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for datum in key {
        let (fixed, variable): (u64, &[u8]) = match datum {
            Datum::Null => (u64::MAX, &[]),
            Datum::Bool(value) => (u64::from(*value), &[]),
            Datum::Int(value) => (value.cast_unsigned(), &[]),
            Datum::Float(value) => (value.to_bits(), &[]),
            Datum::String(value) => (value.len() as u64, value.as_bytes()),
            Datum::Bytes(value) => (value.len() as u64, value),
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
            .field("columns", &self.columns)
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
