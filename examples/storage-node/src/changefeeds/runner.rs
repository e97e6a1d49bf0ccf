//! The thread that runs one changefeed, with the catalog and the progress store that it gives it.

use std::io;
use std::ops::Bound;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tracing::{info, warn};
use turnwheel::changefeed::{
    self, Builder, Changefeed, Datum, Error, History, Monitor, ProgressStore, RowDecoder,
    StopHandle, TableId, TableVersion,
};
use turnwheel::feed::{self, Backoff};
use turnwheel::kv::{HostError, Span, Timestamp};
use turnwheel::memstore::WatchCommand;

use super::Destinations;
use super::record::{Feed, State};
use crate::host::Host;
use crate::system::{Catalog, Failure, Session, TableSource};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Between a runner and its supervisor.
#[derive(Default)]
pub(super) struct Controls {
    is_stopped: bool,
    stop: Option<StopHandle>,
    /// The claimed record, and the feed that runs under it.
    pub running: Option<(Feed, Monitor)>,
}

impl Controls {
    pub fn stop(&mut self) {
        self.is_stopped = true;
        self.stop.iter().for_each(StopHandle::stop);
    }
}

pub(super) struct Runner {
    pub session: Session,
    pub destinations: Arc<dyn Destinations>,
    pub controls: Arc<Mutex<Controls>>,
    pub feed: Feed,
}

impl Runner {
    /// Claims the feed, and runs it until it ends, is stopped, or is another's.
    pub fn run(mut self, run: u64) -> Result<(), Failure> {
        let (session, node) = (&self.session, self.session.host.identity.id);
        let claim = (self.feed).set_state(self.feed.guarded(), State::Running { node, run });
        let Some(version) = session.commit(&claim, session.deadline())? else {
            return Ok(());
        };
        self.feed.version = version;
        let (feed, system) = (&self.feed, &session.host.system);
        info!(name = ?feed.name, "took a changefeed");
        loop {
            let outcome = self.attempt();
            let (state, batch) = match outcome {
                _ if self.controls.lock().is_stopped => (State::Waiting, feed.guarded()),
                _ if !feed.is_current(&system.store, system.published())? => return Ok(()),
                Ok(()) => (State::Finished, feed.guarded()),
                Err(error) if may_pass(&error) => {
                    // If there is no quorum, the next attempt notes it.
                    let _ = note_error(session, feed, &error.to_string());
                    session.sleep(RETRY_INTERVAL);
                    continue;
                }
                Err(error) => {
                    warn!(name = ?feed.name, "a changefeed failed: {error}");
                    (
                        State::Failed,
                        feed.guarded().put(feed.error_key(), error.to_string()),
                    )
                }
            };
            session.commit(&feed.set_state(batch, state), session.deadline())?;
            return Ok(());
        }
    }

    fn attempt(&self) -> Result<(), Error> {
        let (session, feed) = (&self.session, &self.feed);
        let unreadable = |error| Error::Catalog(HostError::new(error));
        let catalog = session.host.system.catalog().map_err(unreadable)?;
        let mut watch = feed.watch(&catalog).map_err(unreadable)?;
        // A folder may still be locked by the last node that ran the feed.
        let not_yet = |error| io::Error::new(io::ErrorKind::TimedOut, error);
        if let Some(name) = &feed.record.registry {
            let registry = self.destinations.registry(name);
            watch.options = watch
                .options
                .avro(registry.map_err(not_yet).map_err(Error::Registry)?);
        }
        let sink = self.destinations.sink(&feed.record.sink);
        let mut changefeed = builder(session, watch, Some(feed.clone()))
            .progress(Progress(session.clone(), feed.clone()))
            .build(sink.map_err(not_yet).map_err(Error::Sink)?)?;
        {
            let mut controls = self.controls.lock();
            controls.stop = Some(changefeed.stop_handle());
            controls.running = Some((feed.clone(), changefeed.monitor()));
            if controls.is_stopped {
                return Ok(());
            }
        }
        // Not `Changefeed::run`, whose time is the machine's.
        let threads = &session.threads;
        let woken = Arc::new(Woken(Mutex::new(false), threads.waker()));
        let waker = Waker::from(Arc::clone(&woken));
        loop {
            if let Poll::Ready(end) =
                changefeed.poll(threads.now(), &mut Context::from_waker(&waker))
            {
                return end;
            }
            if !std::mem::take(&mut *woken.0.lock()) {
                threads.park_until(changefeed.retry_at().unwrap_or_else(|| session.deadline()));
            }
        }
    }
}

/// Remembers a wake-up, since a save parks the thread too and may use it up.
struct Woken(Mutex<bool>, Waker);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        *self.0.lock() = true;
        self.1.wake_by_ref();
    }
}

fn may_pass(error: &Error) -> bool {
    match error {
        Error::Sink(cause) | Error::Registry(cause) => cause.kind() == io::ErrorKind::TimedOut,
        Error::Feed { cause, .. } => matches!(cause, feed::Error::GaveUp { .. }),
        _ => matches!(error, Error::ProgressStore(_)),
    }
}

/// Makes `error` the feed's last, for every node to show.
pub(super) fn note_error(session: &Session, feed: &Feed, error: &str) -> Result<(), Failure> {
    let system = &session.host.system;
    if feed
        .last_error(&system.store, system.published())?
        .as_deref()
        != Some(error)
    {
        warn!(name = ?feed.name, "a changefeed will try again: {error}");
        let batch = feed.guarded().put(feed.error_key(), error.to_owned());
        session.commit(&batch, session.threads.now() + RETRY_INTERVAL)?;
    }
    Ok(())
}

/// With `claimed`, the feed passes no change that comes after that record was replaced.
pub(super) fn builder(session: &Session, watch: WatchCommand, claimed: Option<Feed>) -> Builder {
    let tables = Tables {
        host: Arc::clone(&session.host),
        claimed,
        catalog: Arc::default(),
    };
    let source = TableSource(Arc::clone(&session.host));
    let builder = Changefeed::builder(source, tables.clone(), tables)
        .backoff(Backoff::default().seed(session.host.incarnation))
        .options(watch.options);
    watch.targets.into_iter().fold(builder, Builder::watch)
}

struct Progress(Session, Feed);

impl ProgressStore for Progress {
    fn load(&mut self) -> io::Result<Option<Vec<u8>>> {
        // The claim is published, and so is all that was saved before it.
        let (system, key) = (&self.0.host.system, self.1.progress_key());
        let saved = system.store.get(&key, system.published());
        Ok(saved.map_err(io::Error::other)?.map(|it| it.0.into()))
    }

    fn save(&mut self, progress: &[u8]) -> io::Result<()> {
        let Self(session, feed) = self;
        let batch = feed.guarded().put(feed.progress_key(), progress.to_vec());
        let saved = session.commit(&batch, session.deadline());
        let saved = saved.map_err(io::Error::other)?.map(drop);
        saved.ok_or_else(|| io::Error::other(REPLACED))
    }
}

const REPLACED: &str = "the changefeed was ended, or another node took it";

#[derive(Clone)]
struct Tables {
    host: Arc<Host>,
    claimed: Option<Feed>,
    /// It has every version that the feed was told of, so the decoder knows their defaults.
    catalog: Arc<Mutex<Arc<Catalog>>>,
}

impl Tables {
    /// The catalog once it is final through `goal`, and how far it is.
    fn poll_through(
        &self,
        cx: &Context<'_>,
        goal: Timestamp,
    ) -> Poll<Result<(Arc<Catalog>, Timestamp), HostError>> {
        let system = &self.host.system;
        let Some(published) = system.poll_published(goal, cx.waker()) else {
            return Poll::Pending;
        };
        if let Some(feed) = &self.claimed
            && !feed
                .is_current(&system.store, published)
                .map_err(HostError::new)?
        {
            return Poll::Ready(Err(HostError::new(REPLACED)));
        }
        let catalog = system.catalog().map_err(HostError::new)?;
        *self.catalog.lock() = Arc::clone(&catalog);
        let through = Timestamp::new(published.wall, Timestamp::MAX_LOGICAL);
        Poll::Ready(Ok((catalog, through)))
    }
}

impl changefeed::Catalog for Tables {
    fn poll_table(
        &self,
        cx: &mut Context<'_>,
        name: &str,
        at: Timestamp,
    ) -> Poll<Result<Option<TableVersion>, HostError>> {
        let (catalog, _) = ready!(self.poll_through(cx, at))?;
        Poll::Ready(Ok(catalog.schemas.version(name, at).ok()))
    }

    fn poll_history(
        &self,
        cx: &mut Context<'_>,
        tables: &[TableId],
        after: Timestamp,
        through: Timestamp,
    ) -> Poll<Result<History, HostError>> {
        let (catalog, through) = ready!(self.poll_through(cx, through))?;
        let mut versions = catalog.schemas.versions_after(tables, after);
        versions.retain(|it| it.since() <= through);
        Poll::Ready(Ok(History::new(versions, through)))
    }
}

impl RowDecoder for Tables {
    fn decode_key(&self, table: &TableVersion, key: &[u8]) -> Result<Vec<Datum>, HostError> {
        self.catalog.lock().schemas.decode_key(table, key)
    }

    fn decode_row(
        &self,
        table: &TableVersion,
        key: &[u8],
        value: &[u8],
    ) -> Result<Vec<Datum>, HostError> {
        self.catalog.lock().schemas.decode_row(table, key, value)
    }

    fn key_spans(
        &self,
        table: &TableVersion,
        from: Bound<&[Datum]>,
        to: Bound<&[Datum]>,
    ) -> Result<Vec<Span>, HostError> {
        self.catalog.lock().schemas.key_spans(table, from, to)
    }
}
