use super::MemStore;
use super::state::{Phase, Record};
use super::store::WeakStore;
use crate::kv::{HostError, Intent, PushAnswer, Pusher, Span, Timestamp, TxnStatus};

/// Pushes transactions for the rangefeed of one range.
pub(super) struct RangePusher {
    pub(super) store: WeakStore,
    pub(super) range_id: u64,
}

impl RangePusher {
    fn store(&self) -> Result<MemStore, HostError> {
        let store = self.store.upgrade();
        store.ok_or_else(|| HostError::new("the store has been dropped"))
    }
}

fn status(record: Option<&Record>) -> TxnStatus {
    let Some(record) = record.filter(|record| !record.lagging) else {
        return TxnStatus::Aborted {
            intents: Vec::new(),
            ambiguous: true,
        };
    };
    let timestamp = record.timestamp;
    let intents = || record.keys.iter().cloned().map(Span::point).collect();
    match record.phase {
        Phase::Pending => TxnStatus::Pending { timestamp },
        Phase::Committed => TxnStatus::Committed {
            timestamp,
            intents: intents(),
        },
        Phase::Aborted => TxnStatus::Aborted {
            intents: intents(),
            ambiguous: false,
        },
    }
}

impl Pusher for RangePusher {
    fn push(&self, txns: &[Intent], to: Timestamp) -> Result<Vec<PushAnswer>, HostError> {
        let store = self.store()?;
        let mut state = store.lock();
        let answers = txns.iter().map(|intent| {
            let txn = intent.txn.id;
            state.push(txn, to);
            state.stats.pushes += 1;
            let status = status(state.txns.get(&txn));
            PushAnswer { txn, status }
        });
        Ok(answers.collect())
    }

    fn barrier(&self, span: &Span) -> Result<(), HostError> {
        let store = self.store()?;
        let mut state = store.lock();
        let range = state.ranges.containing(span.start());
        if range.is_none_or(|range| range.id != self.range_id) {
            return Err(HostError::new("the range has been split or merged"));
        }
        state.stats.barriers += 1;
        state.resolve_where(span, |record| record.lagging);
        Ok(())
    }

    fn resolve(&self, finished: &[PushAnswer]) -> Result<(), HostError> {
        let store = self.store()?;
        let mut state = store.lock();
        for answer in finished {
            if let TxnStatus::Committed { intents, .. } | TxnStatus::Aborted { intents, .. } =
                &answer.status
            {
                // One batch for the range, not one for each key.
                if let Some(span) = intents.iter().cloned().reduce(|all, one| all.hull(&one)) {
                    state.resolve(answer.txn, &span);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scheduler;
    use crate::memstore::Cleanup;

    #[test]
    fn a_barrier_fails_once_its_range_has_been_split_or_merged() {
        let stepper = Scheduler::builder().build_stepped(1).unwrap();
        let store = MemStore::new(&stepper.handle()).unwrap();
        let barrier_of_first_range = || {
            let mut state = store.lock();
            let range = state.ranges.containing(b"").unwrap();
            let (store, range_id, span) = (store.downgrade(), range.id, range.span.clone());
            move || RangePusher { store, range_id }.barrier(&span)
        };
        let mut txn = store.begin();
        txn.put("a", "1").unwrap();
        txn.commit_with(Cleanup::Lagging);

        let (before_split, with_the_same_bounds) =
            (barrier_of_first_range(), barrier_of_first_range());
        store.split("m").unwrap();
        assert!(before_split().is_err());
        let before_merge = barrier_of_first_range();
        store.merge("m").unwrap();
        assert!(before_merge().is_err() && with_the_same_bounds().is_err());
        assert_eq!((store.stats().barriers, store.stats().intents), (0, 1));

        assert_eq!(barrier_of_first_range()(), Ok(()));
        assert_eq!((store.stats().barriers, store.stats().intents), (1, 0));
    }
}
