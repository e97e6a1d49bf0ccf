//! Builds a feed, and starts it once the catalog has found its tables.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::engine::Engine;
use super::output::{Output, ResolvedPacing};
use super::progress::{Progress, ScanProgress, TableProgress};
use super::reader::{Input, Reader, RetryHook};
use super::timeline::{Timeline, broken};
use super::{
    Catalog, Changefeed, Encoder, Error, InitialScan, Options, ProgressStore, RowDecoder, Sink,
    TableVersion, Target,
};
use crate::feed::{Backoff, Source};
use crate::kv::{Bytes, Span, Timestamp};
use crate::rangefeed;

/// Builds a [`Changefeed`].
#[must_use]
pub struct Builder {
    source: Arc<dyn Source>,
    catalog: Box<dyn Catalog>,
    decoder: Box<dyn RowDecoder>,
    targets: Vec<Target>,
    options: Options,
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
    /// Those of [`Options::validate`]; [`Error::InvalidConfig`] for bad targets; and
    /// [`Error::ProgressStore`], [`Error::ProgressDamaged`], [`Error::ProgressVersion`] or
    /// [`Error::ProgressMismatch`] if the feed can't resume.
    pub fn build(mut self, sink: impl Sink) -> Result<Changefeed, Error> {
        let encoder = Encoder::new(&self.options)?;
        self.check_targets()?;
        let saved = self.store.as_mut().map_or(Ok(None), |store| store.load());
        let saved = saved.map_err(Error::ProgressStore)?;
        let saved = saved.as_deref().map(Progress::decode).transpose()?;
        let saved = saved.map(|saved| self.adopt(saved)).transpose()?;
        let start = match &saved {
            Some(saved) => saved.frontier,
            None => self.first_start()?,
        };
        Ok(Changefeed::new(Launch {
            builder: self,
            encoder,
            sink: Box::new(sink),
            start,
            saved,
            found: Vec::new(),
        }))
    }

    fn check_targets(&self) -> Result<(), Error> {
        if self.targets.is_empty() {
            return Err(invalid_targets("the feed watches no table".into()));
        }
        for (at, target) in self.targets.iter().enumerate() {
            target.validate()?;
            if self.targets[..at].iter().any(|it| it.table == target.table) {
                return Err(watched_twice(&target.table));
            }
        }
        Ok(())
    }

    fn first_start(&self) -> Result<Timestamp, Error> {
        let start = self.options.cursor.unwrap_or_else(|| self.source.now());
        if start.is_zero() {
            return Err(Error::InvalidConfig {
                option: "cursor",
                reason: "there is none, and the source's clock reads zero".into(),
            });
        }
        self.options.check_end_time(start)?;
        Ok(start)
    }

    /// Checks that the progress is this feed's, and puts its tables in the order of the targets.
    fn adopt(&self, mut saved: Progress) -> Result<Progress, Error> {
        let mut others = std::mem::take(&mut saved.tables);
        for Target { table, shard, .. } in &self.targets {
            let Some(at) = others.iter().position(|it| it.target == *table) else {
                return Err(mismatch(format!("that one does not watch {table:?}")));
            };
            let (index, count) = others[at].shard;
            if (index, count) != *shard {
                let reason = format!("that one watches shard {index} of {count} of {table:?}");
                return Err(mismatch(reason));
            }
            saved.tables.push(others.swap_remove(at));
        }
        match others.first() {
            Some(other) => Err(mismatch(format!("that one watches {:?} too", other.target))),
            None => Ok(saved),
        }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("targets", &self.targets)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

/// A built feed that waits for the catalog.
pub(super) struct Launch {
    builder: Builder,
    encoder: Encoder,
    sink: Box<dyn Sink>,
    start: Timestamp,
    saved: Option<Progress>,
    /// The versions at the start, for the first so many targets.
    found: Vec<TableVersion>,
}

impl Launch {
    pub fn poll_tables(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        while let Some(target) = self.builder.targets.get(self.found.len()) {
            let saved = (self.saved.as_ref()).map(|saved| &saved.tables[self.found.len()]);
            let (name, at) = (saved.map_or(&target.table, |it| &it.name), self.start);
            let version = ready!(self.builder.catalog.poll_table(cx, name, at));
            let version = version.map_err(Error::Catalog)?;
            let version = version.filter(|it| !it.is_dropped());
            let table = name.clone();
            let version = version.ok_or(Error::UnknownTable { table, at })?;
            self.check(target, saved, &version)?;
            self.found.push(version);
        }
        Poll::Ready(Ok(()))
    }

    fn check(
        &self,
        target: &Target,
        saved: Option<&TableProgress>,
        version: &TableVersion,
    ) -> Result<(), Error> {
        let (name, id, start) = (version.name(), version.id(), self.start);
        if version.since() > start {
            return Err(broken(format!(
                "its {name:?} at {start} is a later version"
            )));
        }
        if self.found.iter().any(|other| other.id() == id) {
            return Err(watched_twice(name));
        }
        let mut projected = target.columns.iter().flatten();
        match saved {
            Some(saved) if saved.id != id.0 => {
                let reason = format!("its {name:?} has the ID {}, not {id}", saved.id);
                Err(mismatch(reason))
            }
            // A projected column may have been dropped since the feed first started.
            Some(_) => Ok(()),
            None => match projected.find(|it| version.position(it).is_none()) {
                Some(column) => Err(Error::UnknownColumn {
                    table: name.to_owned(),
                    column: column.clone(),
                }),
                None => Ok(()),
            },
        }
    }

    /// Call it once [`Self::poll_tables`] is ready.
    pub fn start(self) -> Result<Engine, Error> {
        let Self {
            builder,
            start,
            saved,
            ..
        } = self;
        let options = &builder.options;
        let reported = saved.as_ref().map_or(Timestamp::ZERO, |it| it.reported);
        let tables = builder.targets.iter().zip(self.found);
        let timeline = Timeline::new(builder.catalog, options, tables, start, reported);
        let input = Input {
            source: builder.source,
            backoff: builder.backoff,
            on_retry: builder.on_retry,
            diff: options.fields.diff,
            page_bytes: options.scan_page_bytes,
        };
        let initial_scan = (options.scan() != InitialScan::No).then(|| ScanProgress {
            at: start,
            next_key: Bytes::new(),
        });
        let readers = builder.targets.into_iter().enumerate();
        let readers: Vec<Reader> = readers
            .map(|(table, target)| {
                let scan = (saved.as_ref()).map_or(&initial_scan, |it| &it.tables[table].scan);
                let mut reader = Reader::new(table, target, start, scan.clone());
                reader.resume_initial_scan(&input, &timeline);
                reader
            })
            .collect();
        let mut engine = Engine {
            input,
            output: Output {
                decoder: builder.decoder,
                encoder: self.encoder,
                sink: self.sink,
                store: builder.store,
                unflushed: false,
                pacing: ResolvedPacing::new(options.resolved, start),
            },
            timeline,
            in_initial_scan: readers.iter().any(Reader::in_initial_scan),
            readers,
            frontier: start,
            reported,
        };
        // Before any row: a restart from a later start would miss the deletes in between.
        if saved.is_none() {
            engine.save()?;
        }
        Ok(engine)
    }
}

fn invalid_targets(reason: String) -> Error {
    let option = "targets";
    Error::InvalidConfig { option, reason }
}

fn watched_twice(table: &str) -> Error {
    invalid_targets(format!("table {table:?} is watched twice"))
}

fn mismatch(reason: String) -> Error {
    Error::ProgressMismatch { reason }
}
