use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use turnwheel::feed::Builder;
use turnwheel::kv::{Bytes, Span, Timestamp};
use turnwheel::memstore::{Batch, Cleanup, Txn};
use turnwheel::rangefeed::HubBuilder;

use super::flaky::{Flaky, passing_error};
use crate::pool::Pool;
use crate::support::Rig;

type Writes = BTreeMap<Bytes, Option<Bytes>>;

/// A store with small limits, and all that can happen to it.
pub struct World {
    pub rig: Rig,
    pub rng: fastrand::Rng,
    /// Every committed point write.
    pub log: Vec<(Bytes, Timestamp)>,
    source: Arc<Flaky>,
    txns: Vec<(Txn, Writes)>,
    deletes_ranges: bool,
    permits: usize,
}

impl World {
    pub fn new(seed: u64, deletes_ranges: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let permits = rng.usize(1..5);
        let hub = HubBuilder::default()
            .buffer_capacity(rng.usize(2..24))
            .queue_capacity(rng.usize(8..64))
            .catch_up_scans(permits)
            .scan_page_bytes(rng.usize(1..2000))
            .push_age(Duration::from_nanos(20))
            .push_interval(Duration::from_millis(50));
        let rig = Rig::with_hub(Pool::stepped(seed), hub);
        Self {
            source: Arc::new(Flaky::new(rig.store.clone(), rng.fork())),
            rig,
            rng,
            log: Vec::new(),
            txns: Vec::new(),
            deletes_ranges,
            permits,
        }
    }

    pub fn keys() -> impl Iterator<Item = Bytes> {
        (b'a'..=b'y').map(|letter| vec![letter].into())
    }

    pub fn source(&self) -> Arc<Flaky> {
        self.source.clone()
    }

    pub fn client(&mut self) -> Builder {
        let builder = Rig::client_of(self.source.clone()).restart_on_failure(true);
        builder.catch_up_streams(self.rng.usize(1..8))
    }

    pub fn past_timestamp(&mut self) -> Timestamp {
        Timestamp::from_wall(self.rng.u64(1..=self.rig.store.now().wall))
    }

    /// Does one random thing, and lets the scheduler take a few steps.
    pub fn act(&mut self) {
        let store = self.rig.store.clone();
        match self.rng.u8(..100) {
            0..30 => self.write(|batch| store.write(batch).ok()),
            30..32 => self.write(|batch| store.ingest_sst(batch).ok()),
            32..34 if self.deletes_ranges => {
                let span = self.span();
                if let Ok(at) = store.delete_range(&span) {
                    self.rig.history.delete_range(span, at);
                }
            }
            34..38 if self.txns.len() < 3 => self.txns.push((store.begin(), Writes::new())),
            38..50 => self.write_intent(),
            50..56 => self.finish_txn(),
            56..72 => _ = store.close_now(),
            72..74 => store.split(self.key()).unwrap(),
            // Most keys are not boundaries.
            74..82 => _ = store.merge(self.key()),
            82 => store.stop_rangefeeds(&self.span(), passing_error(&mut self.rng)),
            _ => self
                .rig
                .pool
                .advance(Duration::from_millis(self.rng.u64(..20))),
        }
        for _ in 0..self.rng.u8(..12) {
            self.rig.pool.step();
        }
    }

    /// Ends the writes and the faults, and returns the last closed timestamp.
    pub fn calm_down(&mut self) -> Timestamp {
        while !self.txns.is_empty() {
            self.finish_txn();
        }
        self.source.end_faults();
        self.rig.store.resolve_intents();
        self.rig.store.close_now()
    }

    /// Checks that the consumers, now dropped, have left nothing behind.
    pub fn verify_released(&self) {
        self.rig.pool.run_until_idle();
        let (stats, hub) = (self.rig.store.stats(), self.rig.store.hub());
        assert_eq!((stats.processors, hub.memory_used()), (0, 0));
        assert_eq!(hub.catch_up_permits_free(), self.permits);
    }

    fn key(&mut self) -> Bytes {
        vec![self.rng.u8(b'a'..=b'y')].into()
    }

    pub fn span(&mut self) -> Span {
        Span::point(self.key()).hull(&Span::point(self.key()))
    }

    fn change(&mut self) -> (Bytes, Option<Bytes>) {
        let value = (self.rng.u8(..5) > 0).then(|| self.rng.u32(..).to_string().into());
        (self.key(), value)
    }

    /// `apply` gives `None` if an intent is in the way.
    fn write(&mut self, apply: impl FnOnce(Batch) -> Option<Timestamp>) {
        let writes: Writes = (0..self.rng.u8(1..4)).map(|_| self.change()).collect();
        if let Some(at) = apply(writes.clone().into_iter().collect()) {
            self.record(writes, at);
        }
    }

    fn write_intent(&mut self) {
        let (key, value) = self.change();
        let Some(index) = self.rng.choice(0..self.txns.len()) else {
            return;
        };
        let (txn, writes) = &mut self.txns[index];
        let outcome = match value.clone() {
            Some(value) => txn.put(key.clone(), value),
            None => txn.delete(key.clone()),
        };
        if outcome.is_ok() {
            writes.insert(key, value);
        }
    }

    fn finish_txn(&mut self) {
        let Some(index) = self.rng.choice(0..self.txns.len()) else {
            return;
        };
        let (txn, writes) = self.txns.swap_remove(index);
        let cleanups = [Cleanup::Now, Cleanup::Deferred, Cleanup::Lagging];
        let cleanup = self.rng.choice(cleanups).unwrap();
        if self.rng.u8(..4) == 0 {
            txn.abort_with(cleanup);
        } else {
            self.record(writes, txn.commit_with(cleanup));
        }
    }

    fn record(&mut self, writes: Writes, at: Timestamp) {
        for (key, value) in writes {
            self.log.push((key.clone(), at));
            self.rig.history.write(key, at, value);
        }
    }
}
