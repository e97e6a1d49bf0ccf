//! The callback wrapper around a client.

use std::fmt;

use super::running::{self, Running};
use super::{Builder, Error, Item};
use crate::kv::{Bytes, Span, Sst, Timestamp};
use crate::rangefeed::{self, Event};

/// A write or a point deletion, or a row of the initial scan.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The key.
    pub key: Bytes,
    /// When it changed.
    pub timestamp: Timestamp,
    /// The new value, or `None` for a deletion.
    pub value: Option<Bytes>,
    /// With [`diff`](Builder::diff), what a reader saw just before.
    pub previous: Option<Bytes>,
}

impl Change {
    /// The change that `event` reports, if it is a value.
    pub(crate) fn of(event: Event) -> Option<Self> {
        match event {
            Event::Value {
                key,
                timestamp,
                value,
                previous,
            } => Some(Self {
                key,
                timestamp,
                value,
                previous,
            }),
            _ => None,
        }
    }
}

type SpanCallback = Option<Box<dyn FnMut(Span, Timestamp) + Send>>;

/// What [`Builder::spawn`] calls, all from one thread. The feed waits while a callback runs.
///
/// ```
/// # #[cfg(feature = "memstore")] {
/// use turnwheel::feed::{Callbacks, Client};
/// use turnwheel::kv::Span;
/// use turnwheel::memstore::MemStore;
///
/// let scheduler = turnwheel::Scheduler::builder().workers(1).build()?;
/// let store = MemStore::new(&scheduler.handle())?;
///
/// let (changes, received) = std::sync::mpsc::channel();
/// let callbacks = Callbacks::new(
///     move |change| drop(changes.send(change)),
///     |error| eprintln!("the feed has ended: {error}"),
/// );
/// let feed = Client::builder(store.clone()).span(Span::prefix("user/")?).spawn(callbacks)?;
///
/// store.put("user/1", "ada")?;
/// assert_eq!(received.recv()?.key, "user/1");
/// feed.close()?;
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Callbacks {
    items: ItemCallbacks,
    error: Box<dyn FnOnce(Error) + Send>,
}

struct ItemCallbacks {
    change: Box<dyn FnMut(Change) + Send>,
    delete_range: SpanCallback,
    sst: Option<Box<dyn FnMut(Span, Sst) + Send>>,
    checkpoint: SpanCallback,
    frontier: Option<Box<dyn FnMut(Timestamp) + Send>>,
    scanned: SpanCallback,
    scan_done: Option<Box<dyn FnOnce() + Send>>,
    retry: Option<Box<dyn FnMut(Span, rangefeed::Error) + Send>>,
}

impl Callbacks {
    /// The two callbacks that every feed needs. `on_error` gets the error or the panic
    /// that ends the feed, and is the last call.
    pub fn new(
        on_change: impl FnMut(Change) + Send + 'static,
        on_error: impl FnOnce(Error) + Send + 'static,
    ) -> Self {
        Self {
            items: ItemCallbacks {
                change: Box::new(on_change),
                delete_range: None,
                sst: None,
                checkpoint: None,
                frontier: None,
                scanned: None,
                scan_done: None,
                retry: None,
            },
            error: Box::new(on_error),
        }
    }

    /// Gets range deletions. Without it, one ends the feed with [`Error::UnhandledDeleteRange`].
    pub fn on_delete_range(mut self, f: impl FnMut(Span, Timestamp) + Send + 'static) -> Self {
        self.items.delete_range = Some(Box::new(f));
        self
    }

    /// Gets ingested SSTs, each with the span of its keys that are to be used. Without it, their
    /// contents arrive as changes.
    pub fn on_sst(mut self, f: impl FnMut(Span, Sst) + Send + 'static) -> Self {
        self.items.sst = Some(Box::new(f));
        self
    }

    /// Gets every checkpoint of every range.
    pub fn on_checkpoint(mut self, f: impl FnMut(Span, Timestamp) + Send + 'static) -> Self {
        self.items.checkpoint = Some(Box::new(f));
        self
    }

    /// Gets the minimum over all spans, whenever it rises.
    pub fn on_frontier(mut self, f: impl FnMut(Timestamp) + Send + 'static) -> Self {
        self.items.frontier = Some(Box::new(f));
        self
    }

    /// Gets each part of the initial scan, after its rows. See [`Builder::scanned`].
    pub fn on_scanned(mut self, f: impl FnMut(Span, Timestamp) + Send + 'static) -> Self {
        self.items.scanned = Some(Box::new(f));
        self
    }

    /// Is called between the initial scan and the first change.
    pub fn on_scan_done(mut self, f: impl FnOnce() + Send + 'static) -> Self {
        self.items.scan_done = Some(Box::new(f));
        self
    }

    /// Gets each failure that the feed recovers from by itself.
    pub fn on_retry(mut self, f: impl FnMut(Span, rangefeed::Error) + Send + 'static) -> Self {
        self.items.retry = Some(Box::new(f));
        self
    }
}

impl ItemCallbacks {
    fn call(&mut self, item: Item) -> Result<(), Error> {
        match item {
            Item::Event(Event::DeleteRange { span, timestamp }) => match &mut self.delete_range {
                Some(callback) => callback(span, timestamp),
                None => return Err(Error::UnhandledDeleteRange { span, timestamp }),
            },
            Item::Sst { span, sst } => if_some(self.sst.as_mut(), |f| f(span, sst)),
            Item::Event(Event::Checkpoint { span, timestamp }) => {
                if_some(self.checkpoint.as_mut(), |f| f(span, timestamp));
            }
            Item::Event(event) => if_some(Change::of(event), &mut self.change),
            Item::Frontier(timestamp) => if_some(self.frontier.as_mut(), |f| f(timestamp)),
            Item::Scanned { span, timestamp } => {
                if_some(self.scanned.as_mut(), |f| f(span, timestamp));
            }
            Item::ScanDone => if_some(self.scan_done.take(), |f| f()),
            Item::Retry { span, cause } => if_some(self.retry.as_mut(), |f| f(span, cause)),
        }
        Ok(())
    }
}

fn if_some<T>(option: Option<T>, call: impl FnOnce(T)) {
    if let Some(value) = option {
        call(value);
    }
}

impl Builder {
    /// Runs the client on a new thread that calls `callbacks`.
    ///
    /// It always [restarts on failure](Self::restart_on_failure), and
    /// [delivers SSTs](Self::deliver_ssts) if there is a callback for them.
    ///
    /// # Errors
    ///
    /// As for [`build`](Self::build), [`Error::InvalidConfig`] if there is no span, and
    /// [`Error::ThreadSpawn`].
    pub fn spawn(self, callbacks: Callbacks) -> Result<Running, Error> {
        let Callbacks { mut items, error } = callbacks;
        let builder = self.deliver_ssts(items.sst.is_some());
        let client = builder.restart_on_failure(true).build()?;
        if client.frontier().is_empty() {
            return Err(Error::InvalidConfig { option: "spans" });
        }
        running::spawn("turnwheel-feed", client, move |i| items.call(i), error)
    }
}

impl fmt::Debug for Callbacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callbacks").finish_non_exhaustive()
    }
}
