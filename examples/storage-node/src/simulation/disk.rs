//! A disk that forgets what was not synced, and fails when it is told to.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use anyhow::ensure;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::storage::{Change, Engine, Rows};

pub(super) const DISK_IS_FULL: &str = "the disk is full";

#[derive(Default)]
pub(super) struct Disk(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    rows: BTreeMap<Bytes, Bytes>,
    /// For each commit since the last sync, the rows as they were before it.
    undo: Vec<Vec<(Bytes, Option<Bytes>)>>,
    /// How many more commits and syncs succeed.
    fails_after: Option<u32>,
}

impl Contents {
    fn set(&mut self, key: Bytes, value: Option<Bytes>) -> Option<Bytes> {
        match value {
            Some(value) => self.rows.insert(key, value),
            None => self.rows.remove(&key),
        }
    }

    fn count_write(&mut self) -> anyhow::Result<()> {
        ensure!(self.fails_after != Some(0), DISK_IS_FULL);
        self.fails_after = self.fails_after.map(|writes| writes - 1);
        Ok(())
    }
}

impl Disk {
    pub fn fail_after(&self, writes: Option<u32>) {
        self.0.lock().fails_after = writes;
    }

    /// Loses some of the newest commits that were not synced, and ends the failures.
    pub fn lose_power(&self, random: &mut fastrand::Rng) {
        let mut contents = self.0.lock();
        let mut undo = std::mem::take(&mut contents.undo);
        let lost = undo.split_off(random.usize(..=undo.len()));
        for (key, value) in lost.into_iter().flatten().rev() {
            contents.set(key, value);
        }
        contents.fails_after = None;
    }
}

impl Engine for Disk {
    fn commit(&self, changes: Vec<Change>) -> anyhow::Result<()> {
        let mut contents = self.0.lock();
        contents.count_write()?;
        let apply = |(key, value): Change| {
            let key = Bytes::from(key);
            (key.clone(), contents.set(key, value.map(Bytes::from)))
        };
        let undo = changes.into_iter().map(apply).collect();
        contents.undo.push(undo);
        Ok(())
    }

    fn sync(&self) -> anyhow::Result<()> {
        let mut contents = self.0.lock();
        contents.count_write()?;
        contents.undo.clear();
        Ok(())
    }

    fn scan(&self, keys: Range<&[u8]>) -> Rows<'_> {
        let contents = self.0.lock();
        let bounds = (Bound::Included(keys.start), Bound::Excluded(keys.end));
        let rows = contents.rows.range::<[u8], _>(bounds);
        let rows = Vec::from_iter(rows.map(|(key, value)| Ok((key.clone(), value.clone()))));
        Box::new(rows.into_iter())
    }
}
