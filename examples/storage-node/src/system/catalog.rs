//! The tables' schemas. They are stored as the lines that changed them, which every node replays.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, bail};
use bytes::Bytes;
use turnwheel::changefeed::{TableId, TableVersion};
use turnwheel::kv::Timestamp;
use turnwheel::memstore::{Command, CommandError, TableBatch, TableError, TableSchemas};

use super::prefix;
use crate::storage::Versions;

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    pub schemas: TableSchemas,
    pub(super) changes: u32,
    /// Each table's first line, and when that took effect.
    created: BTreeMap<TableId, (Bytes, Timestamp)>,
}

impl Catalog {
    /// Where the next change goes.
    pub(super) fn next_key(&self) -> Bytes {
        [&b"catalog/"[..], &self.changes.to_be_bytes()]
            .concat()
            .into()
    }

    pub fn parse(&self, line: &[u8]) -> Result<Option<Command>, CommandError> {
        Command::parse(line, |name| self.schemas.version(name, Timestamp::MAX))
    }

    /// Makes the change that `line` was parsed to.
    pub(super) fn alter(
        &mut self,
        line: &Bytes,
        batch: &TableBatch,
        at: Timestamp,
    ) -> Result<Vec<TableVersion>, TableError> {
        let versions = self.schemas.alter(batch, at)?;
        for version in &versions {
            let created = self.created.entry(version.id());
            created.or_insert_with(|| (line.clone(), at));
        }
        self.changes += 1;
        Ok(versions)
    }

    /// The line that created the table that now has this name, and when.
    pub(super) fn creation(&self, table: &str) -> Option<&(Bytes, Timestamp)> {
        let version = self.schemas.version(table, Timestamp::MAX).ok()?;
        self.created.get(&version.id())
    }

    /// Replays the stored changes that it lacks, up to `at`.
    pub(super) fn catch_up(
        this: &mut Arc<Self>,
        store: &Versions,
        at: Timestamp,
    ) -> anyhow::Result<()> {
        let (next, all) = (this.next_key(), prefix("catalog/"));
        for version in store.versions((&next, Timestamp::ZERO), all.end()) {
            let version = version?;
            if version.timestamp > at {
                break;
            }
            let line = version.value.context("a schema change is missing")?;
            let Some(Command::Create(_, batch) | Command::Write(batch)) = this.parse(&line)? else {
                bail!("the catalog holds a line that changes no schema");
            };
            Arc::make_mut(this).alter(&line, &batch, version.timestamp)?;
        }
        Ok(())
    }
}

/// Whether two lines differ only in spacing and in the order of their fields.
pub(crate) fn is_same_json(first: &[u8], second: &[u8]) -> bool {
    let parse = |line: &[u8]| {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        serde_json::from_slice::<serde_json::Value>(line).ok()
    };
    first == second || parse(first).is_some_and(|first| Some(first) == parse(second))
}
