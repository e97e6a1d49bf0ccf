//! Watches the three system tables from which a database derives its span configurations, and
//! says which objects' configurations have to be worked out again.
//!
//! ```text
//! cargo run --features watcher,memstore --example span_config
//! ```
//!
//! | Key | Value |
//! |---|---|
//! | `descriptor/ID` | `table`, `database`, `schema` or `type` |
//! | `zone/ID` | anything |
//! | `protected/NAME` | `cluster`, `tenants ID...`, `objects ID...`, or empty for no target |

use std::time::Duration;

use turnwheel::Scheduler;
use turnwheel::feed::{Change, Client, Source};
use turnwheel::kv::{Span, Timestamp};
use turnwheel::memstore::MemStore;
use turnwheel::watcher::{BoxError, Update, Watcher};

const DESCRIPTORS: &str = "descriptor/";
const ZONES: &str = "zone/";
const PROTECTED: &str = "protected/";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// The row that changed names the object, but not its kind.
    Any,
    Table,
    Database,
    Schema,
    Type,
}

/// Something whose span configuration is out of date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stale {
    Descriptor(u64, Kind),
    Tenant(u64),
    Cluster,
}

/// The derived order is a batch's: descriptors by ID, tenants by ID, then the cluster.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Descriptor(u64),
    Tenant(u64),
    Cluster,
}

impl Update for Stale {
    type Target = Target;

    fn target(&self) -> Target {
        match *self {
            Self::Descriptor(id, _) => Target::Descriptor(id),
            Self::Tenant(id) => Target::Tenant(id),
            Self::Cluster => Target::Cluster,
        }
    }

    fn merge(&mut self, newer: Self) -> Result<(), BoxError> {
        if let (Self::Descriptor(id, kind), Self::Descriptor(_, other)) = (self, newer) {
            if *kind == Kind::Any {
                *kind = other;
            } else if other != Kind::Any && other != *kind {
                return Err(format!("descriptor {id} is both {kind:?} and {other:?}").into());
            }
        }
        Ok(())
    }
}

fn id_in_key(change: &Change, prefix: &str) -> Result<u64, BoxError> {
    let id = str::from_utf8(&change.key)?.strip_prefix(prefix);
    Ok(id.ok_or("the key is in another table")?.parse()?)
}

/// The row's text. A deletion is decoded from what it deleted, if that was anything.
fn row(change: &Change) -> Result<Option<&str>, BoxError> {
    let bytes = change.value.as_deref().or(change.previous.as_deref());
    Ok(bytes.map(str::from_utf8).transpose()?)
}

fn decode_descriptor(change: &Change) -> Result<Option<Stale>, BoxError> {
    let kind = match row(change)? {
        None => return Ok(None),
        Some("table") => Kind::Table,
        Some("database") => Kind::Database,
        Some("schema") => Kind::Schema,
        Some("type") => Kind::Type,
        Some(other) => return Err(format!("{other:?} is not a kind of descriptor").into()),
    };
    let id = id_in_key(change, DESCRIPTORS)?;
    Ok(Some(Stale::Descriptor(id, kind)))
}

fn decode_zone(change: &Change) -> Result<[Stale; 1], BoxError> {
    Ok([Stale::Descriptor(id_in_key(change, ZONES)?, Kind::Any)])
}

fn decode_protected(change: &Change) -> Result<Vec<Stale>, BoxError> {
    let mut words = row(change)?.unwrap_or_default().split_whitespace();
    let update: fn(u64) -> Stale = match words.next() {
        None => return Ok(Vec::new()),
        Some("cluster") => return Ok(vec![Stale::Cluster]),
        Some("tenants") => Stale::Tenant,
        Some("objects") => |id| Stale::Descriptor(id, Kind::Any),
        Some(other) => return Err(format!("{other:?} is not a kind of target").into()),
    };
    words.map(|id| Ok(update(id.parse()?))).collect()
}

/// Watches the changes above `start`. Each table may come from a source of its own.
fn watch(
    [descriptors, zones, protected]: [impl Source; 3],
    start: Timestamp,
) -> Result<Watcher<Stale>, BoxError> {
    let table =
        |source, prefix| Span::prefix(prefix).map(|span| Client::builder(source).span(span));
    let watcher = Watcher::builder(start)
        .feed(
            table(descriptors, DESCRIPTORS)?.diff(true),
            decode_descriptor,
        )
        .feed(table(zones, ZONES)?, decode_zone)
        .feed(table(protected, PROTECTED)?.diff(true), decode_protected)
        .build()?;
    Ok(watcher)
}

fn main() -> Result<(), BoxError> {
    let scheduler = Scheduler::builder().workers(1).build()?;
    let store = MemStore::new(&scheduler.handle())?;
    let mut watcher = watch([(); 3].map(|()| store.clone()), store.now())?;

    let rounds: [&[(&str, Option<&str>)]; 2] = [
        &[
            ("protected/backup", Some("tenants 7 3")),
            ("zone/52", Some("replicas=5")),
            ("descriptor/52", Some("table")),
            ("descriptor/50", Some("database")),
        ],
        &[
            ("protected/upgrade", Some("cluster")),
            ("protected/backup", None),
            ("zone/50", Some("gc=1h")),
        ],
    ];
    for writes in rounds {
        for &(key, value) in writes {
            println!("{key} = {}", value.unwrap_or("(deleted)"));
            match value {
                Some(value) => store.put(key, value)?,
                None => store.delete(key)?,
            };
        }
        let closed = store.close_now();
        while watcher.frontier() < closed {
            let batch = watcher.recv_timeout(Duration::from_secs(60))?;
            let batch = batch.ok_or("the feeds have stalled")?;
            if !batch.updates.is_empty() {
                println!("  up to {}: {:?}", batch.frontier, batch.updates);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use turnwheel::Stepper;
    use turnwheel::memstore::Batch;
    use turnwheel::watcher::Error;

    use super::Stale::{Cluster, Descriptor, Tenant};
    use super::*;

    /// A store for each table, so that their frontiers move apart.
    struct Tables {
        stores: [MemStore; 3],
        watcher: Watcher<Stale>,
        stepper: Stepper,
    }

    impl Tables {
        fn new() -> Self {
            let stepper = Scheduler::builder().build_stepped(0).unwrap();
            let store = |()| MemStore::builder().manual_clock().build(&stepper.handle());
            let stores = [(); 3].map(store).map(Result::unwrap);
            Self {
                watcher: watch(stores.clone(), Timestamp::from_wall(1)).unwrap(),
                stores,
                stepper,
            }
        }

        fn store(&self, key: &str) -> &MemStore {
            let mut tables = [DESCRIPTORS, ZONES, PROTECTED].into_iter();
            &self.stores[tables.position(|table| key.starts_with(table)).unwrap()]
        }

        fn write(&self, wall: u64, key: &'static str, value: Option<&'static str>) {
            let batch = Batch::from_iter([(key.into(), value.map(Into::into))]);
            let batch = batch.at(Timestamp::from_wall(wall));
            self.store(key).write(batch).unwrap();
        }

        /// Closes some tables, and returns the updates that follow and the frontier.
        fn close(&mut self, tables: &[(&str, u64)]) -> Result<(Vec<Stale>, u64), Error> {
            for &(table, wall) in tables {
                self.store(table).close(Timestamp::from_wall(wall)).unwrap();
            }
            let mut updates = Vec::new();
            loop {
                match self.watcher.try_recv(Instant::now())? {
                    Some(batch) => updates.extend(batch.updates),
                    None if self.stepper.step() => {}
                    None => return Ok((updates, self.watcher.frontier().wall)),
                }
            }
        }

        fn close_all(&mut self, wall: u64) -> Result<Vec<Stale>, Error> {
            let closed = self.close(&[DESCRIPTORS, ZONES, PROTECTED].map(|table| (table, wall)));
            closed.map(|(updates, _)| updates)
        }
    }

    #[test]
    fn updates_wait_for_the_slowest_table() {
        let mut tables = Tables::new();
        tables.write(10, "descriptor/1", Some("table"));
        tables.write(11, "descriptor/2", Some("table"));
        tables.write(12, "protected/p", Some("cluster"));
        let table = |id| vec![Descriptor(id, Kind::Table)];

        let ahead = [(ZONES, 11), (DESCRIPTORS, 13), (PROTECTED, 1)];
        assert_eq!(tables.close(&ahead), Ok((vec![], 1)));
        assert_eq!(tables.close(&[(PROTECTED, 10)]), Ok((table(1), 10)));
        let ahead = [(DESCRIPTORS, 20), (PROTECTED, 21)];
        assert_eq!(tables.close(&ahead), Ok((table(2), 11)));
        assert_eq!(tables.close(&[(ZONES, 13)]), Ok((vec![Cluster], 13)));
    }

    #[test]
    fn a_batch_is_sorted_and_has_one_update_for_each_target() {
        let mut tables = Tables::new();
        tables.write(2, "protected/a", Some("cluster"));
        tables.write(3, "protected/b", Some("tenants 10 9 10"));
        tables.write(4, "protected/c", Some("objects 30 4"));
        tables.write(5, "protected/d", Some(""));
        tables.write(6, "protected/e", Some("cluster"));
        tables.write(7, "descriptor/4", Some("schema"));
        tables.write(8, "descriptor/4", Some("schema"));
        tables.write(9, "zone/4", Some("gc=1h"));
        let descriptors = [Descriptor(4, Kind::Schema), Descriptor(30, Kind::Any)];
        let expected = [&descriptors[..], &[Tenant(9), Tenant(10), Cluster]].concat();
        assert_eq!(tables.close_all(20), Ok(expected));
    }

    #[test]
    fn a_deletion_is_decoded_from_the_previous_value() {
        let mut tables = Tables::new();
        tables.write(2, "descriptor/1", Some("type"));
        tables.write(2, "protected/p", Some("tenants 5"));
        let stale = vec![Descriptor(1, Kind::Type), Tenant(5)];
        assert_eq!(tables.close_all(10), Ok(stale.clone()));

        for key in ["descriptor/1", "descriptor/2", "protected/p", "protected/q"] {
            tables.write(11, key, None);
        }
        assert_eq!(tables.close_all(20), Ok(stale));
        tables.write(21, "zone/3", None);
        assert_eq!(tables.close_all(30), Ok(vec![Descriptor(3, Kind::Any)]));
    }

    #[test]
    fn two_kinds_for_one_id_end_the_watch() {
        let mut tables = Tables::new();
        tables.write(2, "descriptor/1", Some("table"));
        tables.write(3, "descriptor/1", Some("database"));
        assert!(matches!(tables.close_all(10), Err(Error::Merge { .. })));
    }

    #[test]
    fn a_row_that_cannot_be_decoded_ends_the_watch() {
        for (bad_key, value) in [
            ("descriptor/1", "view"),
            ("zone/x", "gc=1h"),
            ("protected/p", "tenants one"),
            ("protected/p", "everything"),
        ] {
            let mut tables = Tables::new();
            tables.write(2, bad_key, Some(value));
            assert!(
                matches!(tables.close_all(10), Err(Error::Decode { key, .. }) if key == bad_key)
            );
        }
    }

    #[test]
    fn the_tour_runs() {
        main().unwrap();
    }
}
