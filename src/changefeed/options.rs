//! What a changefeed emits, and when.

use std::time::Duration;

use super::Error;
use crate::kv::Timestamp;

/// The shape of a row's message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Envelope {
    /// The value holds the row under `after`, beside any other fields.
    #[default]
    Wrapped,
    /// The value is the row itself. A delete has no value.
    Row,
    /// There is no value.
    KeyOnly,
    /// Debezium's JSON without its schema part: `before`, `after`, `op`, `ts_ms` and `source`.
    /// The key is an object of the key's columns.
    Debezium,
}

/// How keys and values are encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// JSON text.
    #[default]
    Json,
    /// Avro with Confluent framing. See [`Options::avro`].
    #[cfg(feature = "avro")]
    Avro,
    /// Bytes that only a [`MessageEncoder`](super::MessageEncoder) and its consumers understand.
    Opaque,
}

/// Whether a feed begins with the rows that exist at its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InitialScan {
    /// Scan, then follow changes. The default without a cursor.
    Yes,
    /// Only follow changes. The default with a cursor.
    No,
    /// Scan, then finish.
    Only,
}

/// Which column changes the [`SchemaChangePolicy`] applies to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SchemaChangeEvents {
    /// Dropping a column, changing its type, and adding one that gives existing rows a value.
    #[default]
    Default,
    /// Those, and adding a nullable column without a default.
    ColumnChanges,
}

/// What a feed does at a column change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SchemaChangePolicy {
    /// Emit every row of the changed table again, and go on.
    #[default]
    Backfill,
    /// Just go on.
    NoBackfill,
    /// Deliver all that came before the change, then fail with [`Error::SchemaChange`].
    Stop,
}

/// What a feed does when it resumes with other tables than its progress holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableChanges {
    /// Fail with [`Error::ProgressMismatch`].
    #[default]
    Refuse,
    /// Forget the tables that are left out. Emit every row of an added one, and then its changes.
    ScanAdded,
    /// Forget the tables that are left out. Emit only the changes to an added one.
    FollowAdded,
}

/// A changefeed's options. They are checked when the feed is built.
///
/// ```
/// use std::time::Duration;
/// use turnwheel::changefeed::{Envelope, Options};
///
/// let options = Options::new().diff(true).resolved(Duration::from_secs(10));
/// assert!(options.validate().is_ok());
///
/// let refusal = options.envelope(Envelope::Row).validate().unwrap_err();
/// assert_eq!(refusal.to_string(), "envelope=row can't be combined with diff");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) cursor: Option<Timestamp>,
    initial_scan: Option<InitialScan>,
    pub(super) end_time: Option<Timestamp>,
    pub(super) resolved: Option<Duration>,
    pub(super) fields: Fields,
    pub(super) schema_change_events: SchemaChangeEvents,
    pub(super) schema_change_policy: SchemaChangePolicy,
    pub(super) backfill_on_key_change: bool,
    pub(super) scan_page_bytes: usize,
    pub(super) idle_save_interval: Duration,
    pub(super) table_changes: TableChanges,
    pub(super) skip_dropped_tables: bool,
    #[cfg(feature = "avro")]
    pub(super) registry: Option<super::registry::SharedRegistry>,
}

/// The options that shape a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fields {
    pub envelope: Envelope,
    pub diff: bool,
    pub updated: bool,
    pub key_in_value: bool,
    pub topic_in_value: bool,
    pub cockroach: bool,
}

impl Fields {
    pub fn has_before(self) -> bool {
        self.diff || self.envelope == Envelope::Debezium
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// The defaults: start now with an initial scan, never end, and write wrapped JSON.
    pub fn new() -> Self {
        Self {
            cursor: None,
            initial_scan: None,
            end_time: None,
            resolved: None,
            fields: Fields::default(),
            schema_change_events: SchemaChangeEvents::default(),
            schema_change_policy: SchemaChangePolicy::default(),
            backfill_on_key_change: false,
            scan_page_bytes: crate::feed::DEFAULT_PAGE_BYTES,
            idle_save_interval: Duration::from_secs(1),
            table_changes: TableChanges::default(),
            skip_dropped_tables: false,
            #[cfg(feature = "avro")]
            registry: None,
        }
    }

    /// Emits the changes above this timestamp instead of above now. Zero means no cursor.
    /// Saved progress takes precedence.
    pub fn cursor(mut self, start: Timestamp) -> Self {
        self.cursor = Some(start).filter(|start| !start.is_zero());
        self
    }

    /// Says whether to begin with the rows that exist at the start.
    pub fn initial_scan(mut self, initial_scan: InitialScan) -> Self {
        self.initial_scan = Some(initial_scan);
        self
    }

    /// Finishes once all changes below this timestamp are delivered.
    pub fn end_time(mut self, end: Timestamp) -> Self {
        self.end_time = Some(end);
        self
    }

    /// Sends a resolved message whenever the resolved timestamp has advanced this far, and in any
    /// case before a backfill and before the feed ends at a timestamp.
    pub fn resolved(mut self, min_advance: Duration) -> Self {
        self.resolved = Some(min_advance);
        self
    }

    /// Sets the shape of row messages.
    pub fn envelope(mut self, envelope: Envelope) -> Self {
        self.fields.envelope = envelope;
        self
    }

    /// Adds `before`: the row as it was just before the change.
    pub fn diff(mut self, on: bool) -> Self {
        self.fields.diff = on;
        self
    }

    /// Adds `updated`: the timestamp of the change.
    pub fn updated(mut self, on: bool) -> Self {
        self.fields.updated = on;
        self
    }

    /// Adds `key` to the value.
    pub fn key_in_value(mut self, on: bool) -> Self {
        self.fields.key_in_value = on;
        self
    }

    /// Adds `topic` to the value.
    pub fn topic_in_value(mut self, on: bool) -> Self {
        self.fields.topic_in_value = on;
        self
    }

    /// Writes exactly CockroachDB's messages, which differ in two ways. In JSON, bytes are
    /// `"\\x00ff"` and not base64. In Avro, each topic has resolved messages of its own.
    pub fn cockroach_compatible(mut self, on: bool) -> Self {
        self.fields.cockroach = on;
        self
    }

    /// Encodes as Avro instead of JSON, and registers the schemas in `registry`.
    #[cfg(feature = "avro")]
    pub fn avro(mut self, registry: impl super::SchemaRegistry) -> Self {
        self.registry = Some(std::sync::Arc::new(registry).into());
        self
    }

    /// Chooses which column changes the policy applies to.
    pub fn schema_change_events(mut self, events: SchemaChangeEvents) -> Self {
        self.schema_change_events = events;
        self
    }

    /// Chooses what happens at a column change.
    pub fn schema_change_policy(mut self, policy: SchemaChangePolicy) -> Self {
        self.schema_change_policy = policy;
        self
    }

    /// Emits every row again under its new key when an index swap changes the key's columns,
    /// whatever the policy. Without this, a consumer keyed on messages holds two half tables.
    pub fn backfill_on_key_change(mut self, on: bool) -> Self {
        self.backfill_on_key_change = on;
        self
    }

    /// Sets how much a scan reads and emits at a time. The default is 512 KiB.
    pub fn scan_page_bytes(mut self, bytes: usize) -> Self {
        self.scan_page_bytes = bytes;
        self
    }

    /// Sets how often progress is saved while no row changes. The default is one second.
    /// [`resolved`](super::Changefeed::resolved) and resolved messages follow the saves.
    pub fn idle_save_interval(mut self, interval: Duration) -> Self {
        self.idle_save_interval = interval;
        self
    }

    /// Chooses whether a resume may add and remove tables.
    pub fn table_changes(mut self, changes: TableChanges) -> Self {
        self.table_changes = changes;
        self
    }

    /// Goes on with the other tables when one is dropped. The last still ends the feed, with
    /// [`Error::Dropped`].
    pub fn skip_dropped_tables(mut self, on: bool) -> Self {
        self.skip_dropped_tables = on;
        self
    }

    /// Checks the options without building a feed.
    ///
    /// # Errors
    ///
    /// [`Error::IncompatibleOptions`] names a pair that exclude each other, and
    /// [`Error::InvalidConfig`] one with an impossible value.
    pub fn validate(&self) -> Result<(), Error> {
        let Fields { envelope, .. } = self.fields;
        let row = ("envelope=row", envelope == Envelope::Row);
        let key_only = ("envelope=key_only", envelope == Envelope::KeyOnly);
        let debezium = ("envelope=debezium", envelope == Envelope::Debezium);
        let scan_only = ("initial_scan=only", self.scan() == InitialScan::Only);
        let avro = ("format=avro", self.format() != Format::Json);
        let diff = ("diff", self.fields.diff);
        let updated = ("updated", self.fields.updated);
        let key_in_value = ("key_in_value", self.fields.key_in_value);
        let topic_in_value = ("topic_in_value", self.fields.topic_in_value);
        let exclusions = [
            (avro, row),
            (avro, debezium),
            (debezium, key_in_value),
            (debezium, topic_in_value),
            (row, diff),
            (row, key_in_value),
            (row, topic_in_value),
            (key_only, diff),
            (key_only, updated),
            (key_only, key_in_value),
            (key_only, topic_in_value),
            (scan_only, ("end_time", self.end_time.is_some())),
            (scan_only, ("resolved", self.resolved.is_some())),
            (scan_only, diff),
            (scan_only, updated),
        ];
        for exclusion in exclusions {
            if let ((first, true), (second, true)) = exclusion {
                return Err(Error::IncompatibleOptions { first, second });
            }
        }
        if self.scan_page_bytes == 0 {
            return Err(Error::InvalidConfig {
                option: "scan_page_bytes",
                reason: "it is zero".into(),
            });
        }
        self.check_end_time(self.cursor.unwrap_or_default())
    }

    pub(super) fn check_end_time(&self, start: Timestamp) -> Result<(), Error> {
        match self.end_time {
            Some(end) if end <= start => Err(Error::InvalidConfig {
                option: "end_time",
                reason: format!("{end} is not above the start, {start}"),
            }),
            _ => Ok(()),
        }
    }

    pub(super) fn scan(&self) -> InitialScan {
        self.initial_scan.unwrap_or(match self.cursor {
            Some(_) => InitialScan::No,
            None => InitialScan::Yes,
        })
    }

    pub(super) fn format(&self) -> Format {
        #[cfg(feature = "avro")]
        if self.registry.is_some() {
            return Format::Avro;
        }
        Format::Json
    }
}
