//! Finds a built feed's tables in the catalog, and starts it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::ahead::Ahead;
use super::engine::{Engine, Unsaved};
use super::output::Output;
use super::pacing::{Cadence, ResolvedPacing};
use super::progress::{Joining, Progress, ScanProgress, TableProgress};
use super::reader::{Input, Position, Reader};
use super::schema::Naming;
use super::timeline::{Timeline, broken};
use super::{Catalog, ColumnId, Error, Options, TableVersion, Target};
use crate::kv::{Bytes, Timestamp};

/// How a target comes to be in this run.
pub(super) enum Origin {
    /// It begins at the feed's start.
    First {
        scan: bool,
    },
    Saved(Box<TableProgress>),
    /// A resume adds the table that has the name at `named_at`.
    Added {
        scan: bool,
        named_at: Timestamp,
    },
}

impl Origin {
    pub fn scans_at(&self, start: Timestamp) -> bool {
        match self {
            Self::First { scan } => *scan,
            Self::Saved(saved) => saved.scan.as_ref().is_some_and(|it| it.at == start),
            Self::Added { .. } => false,
        }
    }
}

pub(super) struct Parts {
    pub catalog: Box<dyn Catalog>,
    pub options: Options,
    pub input: Input,
    pub output: Output,
    pub cadence: Cadence,
}

/// A built feed that waits for the catalog.
pub(super) struct Launch {
    parts: Parts,
    /// Its tables are those that were dropped in earlier runs.
    progress: Progress,
    waiting: VecDeque<(Target, Origin)>,
    /// The version whose names and key the target that is being looked up refers to.
    named: Option<TableVersion>,
    /// Its earliest version so far. Only an added table has an earlier one.
    earliest: Option<TableVersion>,
    found: Vec<(Target, TableVersion, Position)>,
}

impl Launch {
    pub fn new(
        parts: Parts,
        mut progress: Progress,
        targets: impl Iterator<Item = (Target, Origin)>,
    ) -> Self {
        let mut waiting = VecDeque::new();
        for (target, origin) in targets {
            match origin {
                Origin::Saved(saved) if saved.dropped => progress.tables.push(*saved),
                origin => waiting.push_back((target, origin)),
            }
        }
        Self {
            parts,
            progress,
            waiting,
            named: None,
            earliest: None,
            found: Vec::new(),
        }
    }

    pub fn poll_tables(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let (catalog, start) = (&*self.parts.catalog, self.progress.frontier);
        while let Some((target, origin)) = self.waiting.front() {
            let (name, at) = match origin {
                Origin::First { .. } => (&target.table, start),
                Origin::Saved(it) => (&it.name, it.joining.map_or(start, |it| it.since.max(start))),
                Origin::Added { named_at, .. } => (&target.table, *named_at),
            };
            if self.earliest.is_none() {
                self.earliest = ready!(look_up(catalog, cx, name, at))?;
                self.named.clone_from(&self.earliest);
                // A column that a saved target names may have been dropped since its first start.
                if let Some(version) = &self.earliest
                    && !matches!(origin, Origin::Saved(_))
                    && let Some(column) = target.unknown_column(version)
                {
                    let (table, column) = (version.name().to_owned(), column.clone());
                    return Poll::Ready(Err(Error::UnknownColumn { table, column }));
                }
            }
            // An added table is read from the start, or else from when it came by its name.
            while matches!(origin, Origin::Added { .. })
                && let Some(later) = self.earliest.as_ref().filter(|it| it.since() > start)
                && let Some(earlier) = ready!(look_up(catalog, cx, name, later.since().prev()))?
                && earlier.id() == later.id()
            {
                self.earliest = Some(earlier);
            }
            let table = name.clone();
            let versions = self.named.take().zip(self.earliest.take());
            let (named, version) = versions.ok_or(Error::UnknownTable { table, at })?;
            if self.found.iter().any(|it| it.1.id() == version.id()) {
                return Poll::Ready(Err(watched_twice(version.name())));
            }
            if let Some((mut target, origin)) = self.waiting.pop_front() {
                let version = view(&mut target, &origin, &named, &version)?;
                let position = position(origin, &version, start);
                self.found.push((target, version, position));
            }
        }
        Poll::Ready(match self.progress.tables.first() {
            Some(dropped) if self.found.is_empty() => Err(Error::UnknownTable {
                table: dropped.target.clone(),
                at: start,
            }),
            _ => Ok(()),
        })
    }

    /// Call it once [`Self::poll_tables`] is ready.
    pub fn start(self) -> Result<Engine, Error> {
        let Self {
            parts, progress, ..
        } = self;
        let (start, reported) = (progress.frontier, progress.reported);
        let tables = self.found.iter().map(|it| (&it.0, it.1.clone()));
        let timeline = Timeline::new(parts.catalog, &parts.options, tables, start, reported);
        let mut readers = Vec::new();
        for (target, _, position) in self.found {
            let mut reader = Reader::new(readers.len(), target, start, position);
            reader.resume_initial_scan(&parts.input, &*parts.output.decoder, &timeline)?;
            readers.push(reader);
        }
        let saves = parts.output.has_store();
        let mut engine = Engine {
            control: Arc::clone(&parts.input.control),
            input: parts.input,
            output: parts.output,
            timeline,
            in_initial_scan: readers.iter().any(Reader::in_initial_scan),
            readers,
            first_reader: 0,
            dropped: progress.tables,
            cadence: parts.cadence,
            pacing: ResolvedPacing::new(parts.options.resolved, start),
            frontier: start,
            saved: start,
            unsaved: Unsaved::Nothing,
            reported,
            attempts: progress.attempts.saturating_add(saves.into()),
        };
        // Before any row: a restart from a later start would miss the deletes in between.
        engine.save()?;
        Ok(engine)
    }
}

fn look_up(
    catalog: &dyn Catalog,
    cx: &mut Context<'_>,
    name: &str,
    at: Timestamp,
) -> Poll<Result<Option<TableVersion>, Error>> {
    let version = ready!(catalog.poll_table(cx, name, at)).map_err(Error::Catalog)?;
    Poll::Ready(match version.filter(|it| !it.is_dropped()) {
        Some(it) if it.since() > at => {
            Err(broken(format!("its {name:?} at {at} is a later version")))
        }
        version => Ok(version),
    })
}

/// Ties the target to its table, and gives the version as the feed sees it.
fn view(
    target: &mut Target,
    origin: &Origin,
    named: &TableVersion,
    version: &TableVersion,
) -> Result<TableVersion, Error> {
    let (name, id) = (version.name(), version.id());
    let (naming, key_range) = match origin {
        Origin::Saved(saved) if saved.id != id.0 => {
            let reason = format!("its {name:?} has the ID {}, not {id}", saved.id);
            return Err(mismatch(reason));
        }
        Origin::Saved(saved) => {
            let aliases = saved.aliases.iter();
            let naming = Naming {
                topic: saved.topic.as_ref().unwrap_or(&saved.name).clone(),
                aliases: aliases.map(|it| (it.0.clone(), ColumnId(*it.1))).collect(),
            };
            (naming, saved.key_range.as_ref())
        }
        Origin::First { .. } | Origin::Added { .. } => (version.naming_as_of(named), None),
    };
    if let Some(range) = &mut target.key_range {
        range.bind(named, key_range)?;
        range.bind(version, Some(&range.progress()))?;
    }
    Ok(version.viewed(naming, target.columns.as_deref()))
}

fn position(origin: Origin, first: &TableVersion, start: Timestamp) -> Position {
    match origin {
        Origin::First { scan } => Position {
            scan: scan.then(|| ScanProgress {
                at: start,
                next_key: Bytes::new(),
            }),
            ..Position::default()
        },
        Origin::Saved(saved) => Position {
            ahead: Ahead::load(&saved.ahead),
            scan: saved.scan,
            joining: saved.joining,
        },
        // Above the start, which may have been announced as resolved.
        Origin::Added { scan, .. } => Position {
            joining: Some(Joining {
                at: first.since().max(start.next()),
                since: first.since(),
                scan,
            }),
            ..Position::default()
        },
    }
}

pub(super) fn watched_twice(table: &str) -> Error {
    Error::InvalidConfig {
        option: "targets",
        reason: format!("table {table:?} is watched twice"),
    }
}

pub(super) fn mismatch(reason: String) -> Error {
    Error::ProgressMismatch { reason }
}
