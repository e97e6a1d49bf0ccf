use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use turnwheel::kv::{Bytes, Span, Timestamp};
use turnwheel::memstore::{Cleanup, Error, MemStore, Txn};
use turnwheel::rangefeed;

use crate::oracle::History;

/// Few keys, so that writers collide.
const KEYS: u8 = 16;
const MAX_OPEN_TXNS: usize = 4;

type Writes = BTreeMap<Bytes, Option<Bytes>>;

fn key(index: u8) -> Bytes {
    vec![b'a' + index].into()
}

pub fn all_keys() -> Span {
    Span::new(key(0), key(KEYS)).unwrap()
}

pub fn random_span(rng: &mut Rng) -> Span {
    let start = rng.u8(..KEYS);
    Span::new(key(start), key(rng.u8(start + 1..=KEYS))).unwrap()
}

/// Writes at random, and notes what committed.
pub struct Workload<'a> {
    store: &'a MemStore,
    history: &'a Mutex<History>,
    rng: Rng,
    open: Vec<(Txn, Writes)>,
    pub commits_below_closed: usize,
}

impl<'a> Workload<'a> {
    pub fn new(store: &'a MemStore, history: &'a Mutex<History>, rng: Rng) -> Self {
        Self {
            store,
            history,
            rng,
            open: Vec::new(),
            commits_below_closed: 0,
        }
    }

    pub fn act(&mut self) {
        let outcome = match self.rng.u8(..100) {
            0..25 => self.write(MemStore::write),
            25..29 => self.write(MemStore::ingest_sst),
            29..32 => self.delete_range(),
            32..62 => self.write_intent(),
            62..74 => self.finish_txn(),
            74..77 => self.read(),
            77..84 => self
                .store
                .close(self.store.now().saturating_sub(Duration::from_nanos(5))),
            84..94 => self.store.close(self.store.now().next()),
            _ => {
                self.store
                    .advance_clock(Duration::from_nanos(self.rng.u64(..40)));
                Ok(())
            }
        };
        assert!(
            matches!(outcome, Ok(()) | Err(Error::WriteConflict { .. })),
            "{outcome:?}"
        );
    }

    /// Ends the streams of some range.
    pub fn disturb(&mut self) {
        let at = key(self.rng.u8(..KEYS));
        match self.rng.u8(..3) {
            0 => self.store.split(at).unwrap(),
            1 => {
                let range = self.store.ranges(&Span::point(at)).remove(0);
                let merged = self.store.merge(range.start());
                assert!(matches!(merged, Ok(()) | Err(Error::NotABoundary { .. })));
            }
            _ => self
                .store
                .stop_rangefeeds(&Span::point(at), rangefeed::Error::SnapshotApplied),
        }
    }

    fn random_write(&mut self) -> (Bytes, Option<Bytes>) {
        let size = if self.rng.u8(..40) == 0 {
            3000
        } else {
            self.rng.usize(..6)
        };
        let value = vec![self.rng.alphabetic() as u8; size].into();
        (
            key(self.rng.u8(..KEYS)),
            (self.rng.u8(..6) > 0).then_some(value),
        )
    }

    fn note(&self, writes: Writes, at: Timestamp) {
        let mut history = self.history.lock().unwrap();
        for (key, value) in writes {
            history.write(key, at, value);
        }
    }

    fn write(
        &mut self,
        apply: fn(&MemStore, turnwheel::memstore::Batch) -> Result<Timestamp, Error>,
    ) -> Result<(), Error> {
        let writes: Writes = (0..self.rng.u8(1..4))
            .map(|_| self.random_write())
            .collect();
        let at = apply(self.store, writes.clone().into_iter().collect())?;
        self.note(writes, at);
        Ok(())
    }

    fn delete_range(&mut self) -> Result<(), Error> {
        let span = random_span(&mut self.rng);
        let at = self.store.delete_range(&span)?;
        self.history.lock().unwrap().delete_range(span, at);
        Ok(())
    }

    /// A read pushes the transactions that it meets.
    fn read(&mut self) -> Result<(), Error> {
        let span = random_span(&mut self.rng);
        self.store
            .scan(&span, self.store.now(), usize::MAX)
            .map(drop)
    }

    fn write_intent(&mut self) -> Result<(), Error> {
        let index = self.rng.usize(..MAX_OPEN_TXNS).min(self.open.len());
        if index == self.open.len() {
            self.open.push((self.store.begin(), Writes::new()));
        }
        let (key, value) = self.random_write();
        let (txn, writes) = &mut self.open[index];
        if self.rng.u8(..8) == 0 {
            if let Some((key, _)) = writes.pop_first() {
                txn.undo_write(key);
            }
            return Ok(());
        }
        match &value {
            Some(value) => txn.put(key.clone(), value.clone())?,
            None => txn.delete(key.clone())?,
        }
        writes.insert(key, value);
        Ok(())
    }

    fn finish_txn(&mut self) -> Result<(), Error> {
        if self.open.is_empty() {
            return Ok(());
        }
        let (txn, writes) = self.open.swap_remove(self.rng.usize(..self.open.len()));
        let cleanup = [Cleanup::Now, Cleanup::Deferred, Cleanup::Lagging][self.rng.usize(..3)];
        if self.rng.u8(..4) == 0 {
            txn.abort_with(cleanup);
        } else {
            let at = txn.commit_with(cleanup);
            self.commits_below_closed +=
                usize::from(at <= self.store.closed() && !writes.is_empty());
            self.note(writes, at);
        }
        Ok(())
    }
}
