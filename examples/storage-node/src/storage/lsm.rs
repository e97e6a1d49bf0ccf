//! The engine on fjall, with the checks that it holds all that was synced.
//!
//! fjall takes a damaged journal for a torn one, and silently drops the rest. So each commit
//! replaces the previous commit's number with its own. A gap leaves two numbers in the store, and
//! a lost end leaves one that is below the number in the `SYNCED` file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use bytes::{Buf, Bytes};
use fjall::{AbstractTree, Database, Keyspace, KeyspaceCreateOptions, PersistMode, Readable};
use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3Default;

use super::engine::{Change, Engine, Rows};
use super::keys::COMMITS;

const SYNCED_FILE: &str = "SYNCED";
const MEMTABLE_BYTES: u64 = 32 << 20;

pub(super) struct Lsm {
    database: Database,
    /// Only one, because fjall flushes each on its own, which a loss of power could set apart.
    rows: Keyspace,
    last_commit: Mutex<u64>,
    /// Written after each fsync, with none of its own: a number that is too low accuses nobody.
    synced: File,
}

impl Lsm {
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        fs::create_dir(path)?;
        let lsm = Self::open_unchecked(path, File::create(path.join(SYNCED_FILE))?)?;
        lsm.commit(Vec::new())?;
        lsm.sync()?;
        lsm.synced.sync_all()?;
        File::open(path)?.sync_all()?;
        Ok(lsm)
    }

    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let mut options = File::options();
        let file = options.read(true).write(true).open(path.join(SYNCED_FILE));
        let mut file = file.context("cannot open its SYNCED file")?;
        let synced = read_synced(&mut file).context("its SYNCED file is damaged")?;
        let lsm = Self::open_unchecked(path, file)?;
        lsm.check_tables()?;

        let commits = lsm.scan(&[COMMITS]..&[COMMITS + 1]).take(2);
        let commits = commits.map(|row| Ok(row?.0.slice(1..).try_get_u64()?));
        match commits.collect::<anyhow::Result<Vec<u64>>>()?[..] {
            [last] if last >= synced => *lsm.last_commit.lock() = last,
            [last] => bail!("its journal ends at commit {last}, but {synced} were synced"),
            [before_gap, ..] => bail!("its journal has a gap after commit {before_gap}"),
            [] => bail!("its journal has lost all of {synced} commits"),
        }
        // After a kill, some of what was recovered may still be only in the page cache.
        lsm.sync()?;
        Ok(lsm)
    }

    fn open_unchecked(path: &Path, synced: File) -> anyhow::Result<Self> {
        let database = Database::builder(path).open();
        let database = database.context("cannot recover its journal and tables")?;
        let options = || KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE_BYTES);
        Ok(Self {
            rows: database.keyspace("rows", options)?,
            database,
            last_commit: Mutex::new(0),
            synced,
        })
    }

    /// fjall checks a block only when it reads it, by which time the node would have served.
    fn check_tables(&self) -> anyhow::Result<()> {
        for table in self.rows.tree.current_version().iter_tables() {
            let mut hasher = Xxh3Default::new();
            io::copy(&mut File::open(&*table.path)?, &mut hasher)?;
            ensure!(
                hasher.digest128() == table.checksum().into_u128(),
                "the table {} fails its checksum",
                table.path.display()
            );
        }
        Ok(())
    }
}

/// The file holds the number and its complement.
fn read_synced(file: &mut File) -> anyhow::Result<u64> {
    let mut bytes = [0; 16];
    file.read_exact(&mut bytes)?;
    let mut bytes = &bytes[..];
    let number = bytes.get_u64();
    ensure!(bytes.get_u64() == !number, "its halves disagree");
    Ok(number)
}

fn commit_key(number: u64) -> Vec<u8> {
    [&[COMMITS][..], &number.to_be_bytes()].concat()
}

impl Engine for Lsm {
    fn commit(&self, changes: Vec<Change>) -> anyhow::Result<()> {
        let mut last_commit = self.last_commit.lock();
        let mut batch = self.database.batch().durability(None);
        batch.remove(&self.rows, commit_key(*last_commit));
        batch.insert(&self.rows, commit_key(*last_commit + 1), []);
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(&self.rows, key, value),
                None => batch.remove(&self.rows, key),
            }
        }
        batch.commit().context("cannot write to the store")?;
        *last_commit += 1;
        Ok(())
    }

    fn sync(&self) -> anyhow::Result<()> {
        const FAILED: &str = "cannot sync the store";
        let number = *self.last_commit.lock();
        let synced = self.database.persist(PersistMode::SyncData);
        synced.context(FAILED)?;
        let halves = [number.to_be_bytes(), (!number).to_be_bytes()];
        let noted = self.synced.write_all_at(halves.as_flattened(), 0);
        noted.context(FAILED)
    }

    fn scan(&self, keys: Range<&[u8]>) -> Rows<'_> {
        // The keyspace's own `range` would see later commits, and parts of them.
        let rows = self.database.snapshot().range(&self.rows, keys);
        Box::new(rows.map(|row| {
            let (key, value) = row.into_inner().context("cannot read the store")?;
            Ok((Bytes::from_owner(key), Bytes::from_owner(value)))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A closed store that has synced ten commits.
    fn closed_store(flush: bool) -> (tempfile::TempDir, std::path::PathBuf) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("store");
        let lsm = Lsm::create(&path).unwrap();
        for number in 0..10 {
            lsm.commit(vec![(vec![9, number], Some(vec![b'v'; 20]))])
                .unwrap();
        }
        lsm.sync().unwrap();
        if flush {
            lsm.rows.rotate_memtable_and_wait().unwrap();
        }
        (directory, path)
    }

    /// Opens a new store after each change of one byte: it must be refused, or be whole.
    fn refusals(file: &str, offsets: impl Iterator<Item = u64>, flush: bool) -> usize {
        let is_refused = |&offset: &u64| {
            let (_directory, path) = closed_store(flush);
            let mut options = File::options();
            let file = options.read(true).write(true).open(path.join(file));
            let (file, mut byte) = (file.unwrap(), [0]);
            file.read_exact_at(&mut byte, offset).unwrap();
            file.write_all_at(&[byte[0] ^ 0x10], offset).unwrap();
            // With debug assertions, fjall panics on some damage.
            let Ok(Ok(lsm)) = std::panic::catch_unwind(|| Lsm::open(&path)) else {
                return true;
            };
            assert_eq!(lsm.scan(&[9]..&[10]).flatten().count(), 10, "at {offset}");
            false
        };
        offsets.filter(is_refused).count()
    }

    #[test]
    fn a_changed_byte_in_the_journal_is_noticed() {
        // One commit takes 129 bytes, so these reach all of its parts.
        assert_eq!(refusals("0.jnl", (400..529).step_by(7), false), 19);
    }

    #[test]
    fn a_changed_byte_in_a_table_is_noticed() {
        let offsets = (0..1000).step_by(200);
        assert_eq!(refusals("keyspaces/1/tables/0", offsets, true), 5);
    }

    #[test]
    fn a_scan_sees_nothing_of_a_later_commit() {
        let lsm = closed_store(false);
        let (lsm, _directory) = (Lsm::open(&lsm.1).unwrap(), lsm.0);
        let rows = lsm.scan(&[9]..&[10]);
        let changes = vec![(vec![9, 5], None), (vec![9, 20], Some(Vec::new()))];
        lsm.commit(changes).unwrap();
        assert!(rows.map(|row| row.unwrap().0[1]).eq(0..10));
    }

    #[test]
    fn a_gap_between_commits_is_noticed() {
        let (_directory, path) = closed_store(false);
        let lsm = Lsm::open(&path).unwrap();
        *lsm.last_commit.lock() += 1;
        lsm.commit(Vec::new()).unwrap();
        lsm.sync().unwrap();
        drop(lsm);
        let refusal = Lsm::open(&path).err().unwrap().to_string();
        assert!(refusal.contains("a gap after commit 11"), "{refusal}");
    }
}
