//! Carries out a request's lines as one batch, which is guarded by the schemas that it assumed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use turnwheel::changefeed::TableVersion;
use turnwheel::kv::Timestamp;
use turnwheel::memstore::{Command, TableBatch, TableError};

use super::{Batch, Catalog, Failure, Session, System, is_same_json};
use crate::ranges::MAX_KEY_BYTES;

const SCHEMA: &str = "guard/schema";
/// A batch is one log entry, which must fit a frame between nodes.
const MAX_BATCH_BYTES: usize = 3 << 20;
/// The most that the lengths of a write's key and value take, with its tag.
const WRITE_OVERHEAD_BYTES: usize = 8;
/// Every node keeps each version of each table in memory.
const MAX_SCHEMA_CHANGES: u32 = 10_000;
const MAX_COLUMNS: usize = 500;
const MAX_SCHEMA_LINE_BYTES: usize = 64 << 10;
/// Writers wait this long for a node that checks a table's rows, and then take it for dead.
const HOLD_PATIENCE: Duration = Duration::from_secs(5);
const HOLD_POLL: Duration = Duration::from_millis(20);

/// Returns the highest timestamp of the lines' writes. If one line is bad, nothing is written.
pub(crate) fn write_lines(session: &Session, lines: &Bytes) -> Result<Timestamp, Failure> {
    let (system, deadline) = (&session.host.system, session.deadline());
    let (mut own_hold, mut others_hold) = (None, None);
    loop {
        let at = session.catch_up(deadline)?;
        let schema = system.store.get(SCHEMA.as_bytes(), at)?;
        let is_held = schema.as_ref().is_some_and(|it| !it.0.is_empty());
        let version = schema.map(|it| it.1);
        let holds = is_held && version == own_hold;
        if is_held && !holds {
            let now = session.threads.now();
            others_hold.take_if(|(seen, _)| *seen != version);
            if now < others_hold.get_or_insert((version, now + HOLD_PATIENCE)).1 {
                session.sleep(HOLD_POLL);
                continue;
            }
        }
        let guarded = Batch::default().guard(SCHEMA, version);
        let plan = match Plan::of(system, lines, holds.then_some(at)) {
            Ok(plan) => plan,
            Err(failure) if holds => {
                let _ = session.commit(&guarded.put(SCHEMA, ""), deadline);
                return Err(failure);
            }
            Err(failure) => return Err(failure),
        };
        if plan.needs_hold {
            own_hold = session.commit(&guarded.put(SCHEMA, "held"), deadline)?;
            continue;
        } else if plan.writes.is_empty() {
            return Ok(plan.repeats.unwrap_or(at));
        }
        let mut batch = match plan.alters || is_held {
            true => guarded.put(SCHEMA, ""),
            false => guarded,
        };
        batch.writes.extend(plan.writes);
        if let Some(timestamp) = session.commit(&batch, deadline)? {
            return Ok(timestamp);
        }
    }
}

/// What the lines so far come to.
struct Plan<'a> {
    system: &'a System,
    catalog: Arc<Catalog>,
    /// While this request holds off the other writers, the time at which to read the rows.
    rows_at: Option<Timestamp>,
    writes: Vec<(Bytes, Option<Bytes>)>,
    bytes: usize,
    alters: bool,
    /// A line changes a column's type, and the rows are yet to be checked.
    needs_hold: bool,
    /// When the last of the tables was created that a line creates again.
    repeats: Option<Timestamp>,
}

impl<'a> Plan<'a> {
    fn of(system: &'a System, lines: &Bytes, rows_at: Option<Timestamp>) -> Result<Self, Failure> {
        let mut plan = Self {
            system,
            catalog: system.catalog()?,
            rows_at,
            writes: Vec::new(),
            bytes: 0,
            alters: false,
            needs_hold: false,
            repeats: None,
        };
        let mut has_command = false;
        for (number, line) in (1..).zip(lines.split(|&byte| byte == b'\n')) {
            let placed = |cause| format!("line {number}: {cause}");
            has_command |= plan.add_line(line).map_err(|failure| match failure {
                Failure::Invalid(cause) => Failure::Invalid(placed(cause)),
                Failure::Conflict(cause) => Failure::Conflict(placed(cause)),
                Failure::TooLarge(cause) => Failure::TooLarge(placed(cause)),
                other => other,
            })?;
        }
        match has_command {
            true => Ok(plan),
            false => Err(Failure::invalid("the body has no command")),
        }
    }

    /// False if the line is blank or a comment.
    fn add_line(&mut self, line: &[u8]) -> Result<bool, Failure> {
        match self.catalog.parse(line).map_err(Failure::invalid)? {
            None => return Ok(false),
            Some(Command::Create(table, batch)) => match self.catalog.creation(&table) {
                None => self.alter(line, &batch)?,
                Some((first, at)) if is_same_json(first, line) => {
                    self.repeats = self.repeats.max(Some(*at));
                }
                Some(_) => {
                    let cause = format!("there is a table {table:?} already, created otherwise");
                    return Err(Failure::Conflict(cause));
                }
            },
            Some(Command::Write(batch)) if batch.alters() => self.alter(line, &batch)?,
            Some(Command::Write(batch)) => {
                for (key, value) in self.catalog.schemas.encode(batch).map_err(refusal)? {
                    self.push(key, value)?;
                }
            }
            // So that the playground's scripts run as they are.
            Some(Command::Metrics(_)) => {}
            Some(_) => return Err(Failure::invalid("`watch` goes to PUT /changefeeds/NAME")),
        }
        Ok(true)
    }

    fn alter(&mut self, line: &[u8], batch: &TableBatch) -> Result<(), Failure> {
        if self.catalog.changes >= MAX_SCHEMA_CHANGES {
            let cause = format!("the catalog is full: it takes {MAX_SCHEMA_CHANGES} changes");
            return Err(Failure::Conflict(cause));
        } else if line.len() > MAX_SCHEMA_LINE_BYTES {
            let cause = format!("a schema change may take {MAX_SCHEMA_LINE_BYTES} bytes");
            return Err(Failure::TooLarge(cause));
        }
        let line = Bytes::copy_from_slice(line);
        self.push(self.catalog.next_key(), Some(line.clone()))?;
        self.alters = true;
        let versions = Arc::make_mut(&mut self.catalog).alter(&line, batch, Timestamp::MAX);
        for version in versions.map_err(refusal)? {
            if version.columns().len() > MAX_COLUMNS {
                return Err(Failure::Invalid(format!(
                    "a table may have {MAX_COLUMNS} columns"
                )));
            } else if self.catalog.schemas.is_retyped(version.id()) {
                match self.rows_at {
                    Some(at) => self.check_rows(&version, at)?,
                    None => self.needs_hold = true,
                }
            }
        }
        Ok(())
    }

    /// Checks that the stored rows, and those of earlier lines, can be read under `table`.
    fn check_rows(&self, table: &TableVersion, at: Timestamp) -> Result<(), Failure> {
        let check = |key, value| self.catalog.schemas.check_row(table, key, value);
        let own = self.writes.iter().map(|(key, value)| (key, value));
        let own: BTreeMap<_, _> = own.filter(|it| table.span().contains_key(it.0)).collect();
        for (key, value) in &own {
            value
                .iter()
                .try_for_each(|it| check(key, it))
                .map_err(refusal)?;
        }
        for row in self.system.store.live(table.span(), at) {
            let (key, (value, _)) = row?;
            if !own.contains_key(&key) {
                let checked = self.catalog.schemas.check_row(table, &key, &value);
                checked.map_err(refusal)?;
            }
        }
        Ok(())
    }

    fn push(&mut self, key: Bytes, value: Option<Bytes>) -> Result<(), Failure> {
        self.bytes += WRITE_OVERHEAD_BYTES + key.len() + value.as_ref().map_or(0, Bytes::len);
        if key.len() > MAX_KEY_BYTES {
            let cause = format!("the primary key is too long: the limit is {MAX_KEY_BYTES} bytes");
            return Err(Failure::TooLarge(cause));
        } else if self.bytes > MAX_BATCH_BYTES {
            let cause = format!("the rows take over {MAX_BATCH_BYTES} bytes; send fewer at a time");
            return Err(Failure::TooLarge(cause));
        }
        self.writes.push((key, value));
        Ok(())
    }
}

fn refusal(error: TableError) -> Failure {
    match error {
        TableError::TableExists { .. } => Failure::Conflict(error.to_string()),
        _ => Failure::invalid(error),
    }
}
