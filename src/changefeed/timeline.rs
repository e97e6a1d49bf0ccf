//! The schema history of the watched tables, and the boundaries that it sets.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use super::events::react;
use super::{Catalog, Error, InitialScan, Options, TableId, TableVersion, Target};
use crate::kv::{HostError, Timestamp};

/// Why a feed goes no further. At one timestamp, the first of these wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    EndTime,
    Dropped,
    Truncated,
    KeyRangeLost(String),
    SchemaChange,
}

/// The timestamp from which no row of any table passes. The earliest is the least.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ending {
    pub at: Timestamp,
    cause: Cause,
    table: Option<(TableId, String)>,
}

impl Ending {
    pub fn into_result(self) -> Result<(), Error> {
        let (at, (_, table)) = (self.at, self.table.unwrap_or((TableId(0), String::new())));
        match self.cause {
            Cause::EndTime => Ok(()),
            Cause::Dropped => Err(Error::Dropped { table, at }),
            Cause::Truncated => Err(Error::Truncated { table, at }),
            Cause::KeyRangeLost(column) => Err(Error::KeyRangeLost { table, column, at }),
            Cause::SchemaChange => Err(Error::SchemaChange { table, at }),
        }
    }
}

/// A timestamp from which one table is read afresh.
#[derive(Clone, Copy, Debug)]
pub(super) struct Boundary {
    pub at: Timestamp,
    pub step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Reopen,
    Scan,
    /// The table is dropped, and the feed goes on without it.
    Leave,
}

struct TableTimeline {
    target: Target,
    /// When the version that the feed began with took effect. Earlier ones don't concern it.
    first: Timestamp,
    /// The version in force at the feed's frontier, then all later ones that are known.
    versions: VecDeque<TableVersion>,
    /// Those not yet passed, oldest first.
    boundaries: VecDeque<Boundary>,
}

/// Tables are addressed by their position among the feed's targets.
pub(super) struct Timeline {
    catalog: Box<dyn Catalog>,
    options: Options,
    /// The tables that are not known to be dropped.
    ids: Vec<TableId>,
    tables: Vec<TableTimeline>,
    known: Timestamp,
    /// The lowest timestamp for which the catalog said "pending" in this round.
    awaited: Option<Timestamp>,
    ending: Option<Ending>,
    /// The feed has already stopped for the schema changes at or below this.
    reported: Timestamp,
}

impl Timeline {
    /// `tables` holds each target's first version, as the feed sees it.
    pub fn new<'a>(
        catalog: Box<dyn Catalog>,
        options: &Options,
        tables: impl Iterator<Item = (&'a Target, TableVersion)>,
        start: Timestamp,
        reported: Timestamp,
    ) -> Self {
        let (ids, tables) = tables
            .map(|(target, version)| {
                let id = version.id();
                let table = TableTimeline {
                    target: target.clone(),
                    first: version.since(),
                    versions: VecDeque::from([version]),
                    boundaries: VecDeque::new(),
                };
                (id, table)
            })
            .unzip();
        let end_time = match options.scan() {
            InitialScan::Only => Some(start.next()),
            InitialScan::Yes | InitialScan::No => options.end_time,
        };
        Self {
            catalog,
            options: options.clone(),
            ids,
            tables,
            known: start,
            awaited: None,
            ending: end_time.map(|at| Ending {
                at,
                cause: Cause::EndTime,
                table: None,
            }),
            reported,
        }
    }

    pub fn begin_round(&mut self) {
        self.awaited = None;
    }

    /// The history is complete up to and including this.
    pub fn known(&self) -> Timestamp {
        self.known
    }

    /// Lowers `at` to just below the table's next boundary or the feed's ending, if it reaches
    /// one. `None` means that the catalog can't tell yet, and will wake the feed.
    pub fn clamp(
        &mut self,
        cx: &mut Context<'_>,
        table: usize,
        at: Timestamp,
    ) -> Result<Option<Timestamp>, Error> {
        let needed = at.min(self.ceiling(table));
        if needed > self.known && !self.learn(cx, needed)? {
            return Ok(None);
        }
        Ok(Some(at.min(self.ceiling(table))))
    }

    /// The last timestamp that the table may pass, as far as is known.
    pub fn ceiling(&self, table: usize) -> Timestamp {
        let boundary = self.tables[table].boundaries.front().map(|it| it.at);
        let ending = self.ending.as_ref().map(|it| it.at);
        let first = boundary.into_iter().chain(ending).min();
        first.map_or(Timestamp::MAX, Timestamp::prev)
    }

    /// `at` must lie between the feed's frontier and [`Self::known`].
    pub fn version(&self, table: usize, at: Timestamp) -> &TableVersion {
        let versions = &self.tables[table].versions;
        let later = versions.partition_point(|version| version.since() <= at);
        &versions[later.saturating_sub(1)]
    }

    /// Whether nothing lies between the frontier and the ending, or some table's boundary.
    pub fn is_at_boundary(&self, frontier: Timestamp) -> bool {
        (0..self.tables.len()).any(|table| self.ceiling(table) <= frontier)
    }

    /// The ending, if nothing lies between it and the frontier.
    pub fn ending_after(&self, frontier: Timestamp) -> Option<Ending> {
        let ending = self.ending.as_ref();
        ending.filter(|it| it.at.prev() <= frontier).cloned()
    }

    /// Passes the table's next boundary, if nothing lies between it and the frontier.
    pub fn pass_boundary(&mut self, table: usize, frontier: Timestamp) -> Option<Boundary> {
        let boundaries = &mut self.tables[table].boundaries;
        boundaries.front().filter(|it| it.at.prev() <= frontier)?;
        boundaries.pop_front()
    }

    /// Forgets the versions that were replaced at or below `frontier`.
    pub fn prune(&mut self, frontier: Timestamp) {
        for TableTimeline { versions, .. } in &mut self.tables {
            while versions.get(1).is_some_and(|it| it.since() <= frontier) {
                versions.pop_front();
            }
        }
    }

    fn learn(&mut self, cx: &mut Context<'_>, through: Timestamp) -> Result<bool, Error> {
        // A catalog may remember only the last question, so that must be the lowest.
        if self.awaited.is_some_and(|awaited| awaited <= through) {
            return Ok(false);
        }
        let Poll::Ready(history) = (self.catalog).poll_history(cx, &self.ids, self.known, through)
        else {
            self.awaited = Some(through);
            return Ok(false);
        };
        let mut history = history.map_err(Error::Catalog)?;
        if history.through < through {
            let ends = history.through;
            return Err(broken(format!(
                "its history ends at {ends}, below {through}"
            )));
        }
        history.versions.sort_by_key(|it| (it.since(), it.id()));
        for version in history.versions {
            let asked_for = self.known < version.since() && version.since() <= history.through;
            let owns = |it: &TableTimeline| {
                it.versions[0].id() == version.id() && it.first < version.since()
            };
            let table = self.tables.iter().position(owns);
            if let Some(table) = table.filter(|_| asked_for) {
                self.append(table, version)?;
            }
        }
        self.known = history.through;
        Ok(true)
    }

    fn append(&mut self, table: usize, new: TableVersion) -> Result<(), Error> {
        let at = new.since();
        let old = self.version(table, at);
        if old.since() == at {
            let name = new.name();
            return Err(broken(format!("table {name:?} has two versions at {at}")));
        }
        if old.is_dropped() {
            return Ok(());
        }
        let target = &self.tables[table].target;
        let new = new.viewed(old.naming_for(&new), target.columns.as_deref());
        let reaction = react(&self.options, target, old, &new);
        let lost = (target.key_range.as_ref()).and_then(|range| range.lost(old, &new));
        let leaves = new.is_dropped() && self.options.skip_dropped_tables && self.ids.len() > 1;
        let cause = if new.is_dropped() {
            (!leaves).then_some(Cause::Dropped)
        } else if new.is_truncated() {
            Some(Cause::Truncated)
        } else if let Some(column) = lost {
            Some(Cause::KeyRangeLost(column.name().to_owned()))
        } else {
            (reaction.stop && at > self.reported).then_some(Cause::SchemaChange)
        };
        let boundaries = &mut self.tables[table].boundaries;
        if let Some(cause) = cause {
            let table = Some((new.id(), new.name().to_owned()));
            let ending = Ending { at, cause, table };
            self.ending = self.ending.take().into_iter().chain([ending]).min();
        } else if leaves {
            self.ids.retain(|id| *id != new.id());
            let step = Step::Leave;
            boundaries.push_back(Boundary { at, step });
        } else if reaction.reopen {
            let step = if reaction.scan {
                Step::Scan
            } else {
                Step::Reopen
            };
            boundaries.push_back(Boundary { at, step });
        }
        self.tables[table].versions.push_back(new);
        Ok(())
    }
}

/// The catalog broke its contract.
pub(super) fn broken(how: String) -> Error {
    Error::Catalog(HostError::new(how))
}
