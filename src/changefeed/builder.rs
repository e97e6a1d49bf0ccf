//! Builds a feed, and matches its targets with its progress.

use std::fmt;
use std::sync::Arc;

use super::control::Control;
use super::key_range::KeyRange;
use super::launch::{Launch, Origin, Parts, mismatch, watched_twice};
use super::output::Output;
use super::pacing::Cadence;
use super::progress::{Progress, TableProgress};
use super::reader::{Input, RetryHook};
use super::{
    Catalog, Changefeed, Encoder, Error, InitialScan, MessageEncoder, Monitor, Options,
    ProgressStore, RowDecoder, Sink, SinkContext, TableChanges, Target,
};
use crate::feed::{Backoff, Source};
use crate::kv::{Span, Timestamp};
use crate::rangefeed;

/// How many of a table's ranges catch up at once, by the number of earlier runs that got nowhere.
/// The fewer there are, the sooner the first is done and can be saved.
const CATCH_UP_STREAMS: [usize; 3] = [16, 4, 1];

/// Builds a [`Changefeed`].
#[must_use]
pub struct Builder {
    source: Arc<dyn Source>,
    catalog: Box<dyn Catalog>,
    decoder: Box<dyn RowDecoder>,
    targets: Vec<Target>,
    options: Options,
    encoder: Option<Box<dyn MessageEncoder>>,
    store: Option<Box<dyn ProgressStore>>,
    backoff: Backoff,
    on_retry: RetryHook,
}

impl Builder {
    pub(super) fn new(
        source: impl Source,
        catalog: impl Catalog,
        decoder: impl RowDecoder,
    ) -> Self {
        Self {
            source: Arc::new(source),
            catalog: Box::new(catalog),
            decoder: Box::new(decoder),
            targets: Vec::new(),
            options: Options::new(),
            encoder: None,
            store: None,
            backoff: Backoff::default(),
            on_retry: Box::new(|_, _| {}),
        }
    }

    /// Adds a table, or a part of one. A feed has at least one, and each table at most once.
    pub fn watch(mut self, target: impl Into<Target>) -> Self {
        self.targets.push(target.into());
        self
    }

    /// Sets the options.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// Lets `encoder` write the messages. Of the options that shape them, only
    /// [`diff`](Options::diff) goes with it.
    pub fn encoder(mut self, encoder: impl MessageEncoder) -> Self {
        self.encoder = Some(Box::new(encoder));
        self
    }

    /// Saves progress in `store`, and resumes from what it holds. By default nothing is saved.
    pub fn progress(mut self, store: impl ProgressStore) -> Self {
        self.store = Some(Box::new(store));
        self
    }

    /// Sets the waits between attempts to read from the source, and their limits.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.backoff = backoff;
        self
    }

    /// Calls `hook` for each failure of the source that the feed retries by itself.
    pub fn on_retry(mut self, hook: impl FnMut(Span, rangefeed::Error) + Send + 'static) -> Self {
        self.on_retry = Box::new(hook);
        self
    }

    /// Loads the progress and fixes the start. The tables are looked up when the feed is polled.
    ///
    /// # Errors
    ///
    /// Those of [`Options::validate`]; [`Error::InvalidConfig`] for bad targets; [`Error::Sink`]
    /// if the sink can't carry such messages; and
    /// [`Error::ProgressStore`], [`Error::ProgressDamaged`], [`Error::ProgressVersion`] or
    /// [`Error::ProgressMismatch`] if the feed can't resume.
    pub fn build(mut self, mut sink: impl Sink) -> Result<Changefeed, Error> {
        let mut encoder = Encoder::new(&self.options)?;
        if let Some(custom) = self.encoder.take() {
            encoder.replace(custom)?;
        }
        self.check_targets()?;
        let saved = self.store.as_mut().map_or(Ok(None), |store| store.load());
        let saved = saved.map_err(Error::ProgressStore)?;
        let saved = saved.as_deref().map(Progress::decode).transpose()?;
        let (progress, origins) = match saved {
            Some(saved) => self.adopt(saved)?,
            None => self.begin()?,
        };
        let (start, control) = (progress.frontier, Arc::<Control>::default());
        let scans = origins.iter().any(|it| it.scans_at(start));
        let context = SinkContext {
            format: encoder.format,
            envelope: encoder.fields.envelope,
            earliest: if scans { start } else { start.next() },
            control: Arc::clone(&control),
        };
        #[cfg(feature = "avro")]
        encoder.attach(&context);
        sink.attach(context).map_err(Error::Sink)?;
        let monitor = Monitor {
            control: Arc::clone(&control),
            source: Arc::clone(&self.source),
            start,
        };
        let tables: Vec<&str> = self.targets.iter().map(|it| &*it.table).collect();
        let identity = rangefeed::Reader::new(format!("changefeed {}", tables.join(",")), start);
        self.source.attach(&identity);
        let failed_runs = (progress.attempts as usize).min(CATCH_UP_STREAMS.len() - 1);
        let parts = Parts {
            cadence: Cadence::new(sink.flush_interval(), self.options.idle_save_interval),
            input: Input {
                source: self.source,
                backoff: self.backoff,
                on_retry: self.on_retry,
                diff: encoder.fields.has_before(),
                page_bytes: self.options.scan_page_bytes,
                catch_up_streams: CATCH_UP_STREAMS[failed_runs],
                identity,
                control: Arc::clone(&control),
            },
            output: Output::new(self.decoder, encoder, Box::new(sink), self.store, control),
            catalog: self.catalog,
            options: self.options,
        };
        let launch = Launch::new(parts, progress, self.targets.into_iter().zip(origins));
        Ok(Changefeed::new(launch, monitor))
    }

    fn check_targets(&self) -> Result<(), Error> {
        if self.targets.is_empty() {
            return Err(Error::InvalidConfig {
                option: "targets",
                reason: "the feed watches no table".into(),
            });
        }
        for (at, target) in self.targets.iter().enumerate() {
            target.validate()?;
            if self.targets[..at].iter().any(|it| it.table == target.table) {
                return Err(watched_twice(&target.table));
            }
        }
        Ok(())
    }

    fn begin(&self) -> Result<(Progress, Vec<Origin>), Error> {
        let start = self.options.cursor.unwrap_or_else(|| self.source.now());
        if start.is_zero() {
            return Err(Error::InvalidConfig {
                option: "cursor",
                reason: "there is none, and the source's clock reads zero".into(),
            });
        }
        self.options.check_end_time(start)?;
        let progress = Progress {
            frontier: start,
            reported: Timestamp::ZERO,
            attempts: 0,
            tables: Vec::new(),
        };
        let scan = self.options.scan() != InitialScan::No;
        let origins = self.targets.iter().map(|_| Origin::First { scan });
        Ok((progress, origins.collect()))
    }

    /// Checks that the progress is this feed's, and gives each target its part.
    fn adopt(&self, mut saved: Progress) -> Result<(Progress, Vec<Origin>), Error> {
        let changes = self.options.table_changes;
        let refuse = |what| mismatch(format!("{what}; see `Options::table_changes`"));
        let mut others = std::mem::take(&mut saved.tables);
        let mut origins = Vec::new();
        for target @ Target { table, .. } in &self.targets {
            let scan = changes == TableChanges::ScanAdded;
            origins.push(match others.iter().position(|it| it.target == *table) {
                Some(at) => Origin::Saved(same_part(target, others.swap_remove(at))?),
                None if changes == TableChanges::Refuse => {
                    return Err(refuse(format!("that one does not watch {table:?}")));
                }
                // Such a feed never passes its start, so the table can't join later than that.
                None if self.options.scan() == InitialScan::Only => Origin::First { scan },
                None => Origin::Added {
                    scan,
                    named_at: self.source.now().max(saved.frontier),
                },
            });
        }
        match others.iter().find(|it| !it.dropped) {
            Some(other) if changes == TableChanges::Refuse => {
                Err(refuse(format!("that one watches {:?} too", other.target)))
            }
            _ => Ok((saved, origins)),
        }
    }
}

fn same_part(target: &Target, saved: TableProgress) -> Result<Box<TableProgress>, Error> {
    let (table, (index, count)) = (&target.table, saved.shard);
    let bounds = target.key_range.as_ref().map(KeyRange::fingerprint);
    let other = if saved.shard != target.shard {
        format!("shard {index} of {count}")
    } else if saved.key_range.as_ref().map(|it| &it.bounds) != bounds.as_ref() {
        "another key range".into()
    } else {
        return Ok(Box::new(saved));
    };
    Err(mismatch(format!("that one watches {other} of {table:?}")))
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("targets", &self.targets)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
