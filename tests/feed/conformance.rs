//! The suite passes sound hosts, and names the duty behind each planted mistake.

use std::sync::Arc;

use turnwheel::conformance::{self, Duty, Host};
use turnwheel::feed::Source;
use turnwheel::kv::{Bytes, HostError, Timestamp};

use crate::pool::Pool;
use crate::support::{Mistake, Node};

impl Host for Node {
    fn source(&self) -> Arc<dyn Source> {
        Arc::new(self.clone())
    }

    fn write(&self, key: Bytes, value: Option<Bytes>) -> Result<Timestamp, HostError> {
        Node::write(self, key, value).map_err(HostError::new)
    }

    fn close(&self) -> Result<(), HostError> {
        Node::close(self);
        Ok(())
    }

    fn split(&self, key: Bytes) -> Option<Result<(), HostError>> {
        Some(Node::split(self, key).map_err(HostError::new))
    }

    fn restart(&self) -> Option<Result<(), HostError>> {
        Node::restart(self);
        Some(Ok(()))
    }
}

#[test]
fn a_host_built_on_replicas_passes() {
    let pool = Pool::threads(2);
    let passed = conformance::check(&Node::new(&pool.handle(), Mistake::None)).unwrap();
    assert_eq!(passed.checked.len(), 8);
    assert!(passed.skipped.iter().all(|it| *it == Duty::CatalogPromise));
}

#[test]
fn each_planted_mistake_fails_the_duty_that_it_breaks() {
    for (mistake, duty) in [
        (Mistake::FeedsNoDeletions, Duty::LiveEvents),
        (Mistake::FeedsBeforeSync, Duty::DurableBeforeFed),
        (Mistake::ForgetsClock, Duty::ClockAfterRestart),
        (Mistake::RecoversClockFromData, Duty::ClockAfterRestart),
        (Mistake::OldestValueAsPrevious, Duty::PreviousValues),
        (Mistake::SnapshotWithoutDeletions, Duty::CatchUp),
        (Mistake::SnapshotWhenOpened, Duty::SnapshotUnderLock),
        (Mistake::SnapshotJustBeforeLock, Duty::SnapshotUnderLock),
        (Mistake::ScansLatest, Duty::ScanAtTimestamp),
        (Mistake::KeepsStreamsOnSplit, Duty::HandOver),
    ] {
        let pool = Pool::threads(1);
        let outcome = conformance::check(&Node::new(&pool.handle(), mistake));
        let failure = outcome.expect_err(&format!("{mistake:?} passed"));
        assert_eq!(failure.duty, duty, "{mistake:?}: {failure}");
        assert!(failure.to_string().contains(&duty.to_string()));
    }
}

#[cfg(feature = "changefeed")]
mod with_tables {
    use std::task::{Context, Poll};

    use turnwheel::changefeed::{Catalog, ColumnType, History, TableId, TableVersion};
    use turnwheel::kv::Span;
    use turnwheel::memstore::{Batch, MemStore, TableBatch, Tables};

    use super::*;

    #[derive(Clone)]
    struct Store {
        tables: Tables,
        is_final_for_ever: bool,
    }

    impl Store {
        fn new(pool: &Pool, is_final_for_ever: bool) -> Self {
            let tables = Tables::new(MemStore::new(&pool.handle()).unwrap());
            let create = TableBatch::new().create("t", [("a", ColumnType::Int)], ["a"]);
            tables.write(create).unwrap();
            Self {
                tables,
                is_final_for_ever,
            }
        }
    }

    impl Catalog for Store {
        fn poll_table(
            &self,
            cx: &mut Context<'_>,
            name: &str,
            at: Timestamp,
        ) -> Poll<Result<Option<TableVersion>, HostError>> {
            self.tables.poll_table(cx, name, at)
        }

        fn poll_history(
            &self,
            cx: &mut Context<'_>,
            tables: &[TableId],
            after: Timestamp,
            through: Timestamp,
        ) -> Poll<Result<History, HostError>> {
            let history = self.tables.poll_history(cx, tables, after, through);
            history.map_ok(|it| match self.is_final_for_ever {
                true => History::new(it.versions().to_vec(), Timestamp::MAX),
                false => it,
            })
        }
    }

    impl Host for Store {
        fn source(&self) -> Arc<dyn Source> {
            Arc::new(self.tables.store().clone())
        }

        fn write(&self, key: Bytes, value: Option<Bytes>) -> Result<Timestamp, HostError> {
            let batch = Batch::from_iter([(key, value)]);
            self.tables.store().write(batch).map_err(HostError::new)
        }

        fn close(&self) -> Result<(), HostError> {
            self.tables.store().close_now();
            Ok(())
        }

        fn delete_range(&self, span: &Span) -> Option<Result<Timestamp, HostError>> {
            let deleted = self.tables.store().delete_range(span);
            Some(deleted.map_err(HostError::new))
        }

        fn split(&self, key: Bytes) -> Option<Result<(), HostError>> {
            Some(self.tables.store().split(key).map_err(HostError::new))
        }

        fn catalog(&self) -> Option<(Box<dyn Catalog>, String)> {
            Some((Box::new(self.clone()), "t".to_owned()))
        }

        fn alter_table(&self) -> Option<Result<Timestamp, HostError>> {
            let change = TableBatch::new().add_column("t", "b", ColumnType::String, "d");
            Some(self.tables.write(change).map_err(HostError::new))
        }
    }

    #[test]
    fn the_memstore_passes_all_that_needs_no_disk() {
        let pool = Pool::threads(2);
        let passed = conformance::check(&Store::new(&pool, false)).unwrap();
        assert_eq!(
            passed.skipped,
            [Duty::ClockAfterRestart, Duty::DurableBeforeFed]
        );
    }

    #[test]
    fn a_catalog_that_calls_its_answer_final_for_ever_fails() {
        let pool = Pool::threads(1);
        let failure = conformance::check(&Store::new(&pool, true)).unwrap_err();
        assert_eq!(failure.duty, Duty::CatalogPromise, "{failure}");
    }
}
