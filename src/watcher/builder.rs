use std::fmt;
use std::time::Duration;

use super::buffer::Buffer;
use super::{Batch, BoxError, Decoder, Error, RetryCallback, Update, Watcher};
use crate::feed::{self, Change, Running, running};
use crate::kv::{HostError, Span, Timestamp};
use crate::rangefeed;

/// Sets up a [`Watcher`]. It comes from [`Watcher::builder`].
#[must_use]
pub struct Builder<U> {
    start: Timestamp,
    feeds: Vec<(feed::Builder, Decoder<U>)>,
    capacity: usize,
    empty_batch_interval: Duration,
    on_retry: RetryCallback,
}

impl<U: Update> Builder<U> {
    pub(super) fn new(start: Timestamp) -> Self {
        Self {
            start,
            feeds: Vec::new(),
            capacity: 1 << 20,
            empty_batch_interval: Duration::from_secs(30),
            on_retry: Box::new(|_, _| {}),
        }
    }

    /// Adds a feed, each of whose changes `decode` turns into any number of updates.
    ///
    /// `feed` gives the source, the spans, `diff` and the back-off. The watcher sets the rest: its
    /// own start, no initial scan, SSTs as changes, and a restart after failures that allow one.
    pub fn feed<I: IntoIterator<Item = U>>(
        mut self,
        feed: feed::Builder,
        mut decode: impl FnMut(&Change) -> Result<I, BoxError> + Send + 'static,
    ) -> Self {
        let decode = move |change: &Change| decode(change).map(Vec::from_iter);
        self.feeds.push((feed, Box::new(decode)));
        self
    }

    /// How many updates may wait for the frontier, counted before they are merged. One more ends
    /// the watch. The default is 2<sup>20</sup>.
    pub fn capacity(mut self, updates: usize) -> Self {
        self.capacity = updates;
        self
    }

    /// The least time between two empty batches. The default is 30 s.
    pub fn empty_batch_interval(mut self, interval: Duration) -> Self {
        self.empty_batch_interval = interval;
        self
    }

    /// Gets each failure that a feed recovers from by itself, while the watcher is polled.
    pub fn on_retry(mut self, f: impl FnMut(Span, rangefeed::Error) + Send + 'static) -> Self {
        self.on_retry = Box::new(f);
        self
    }

    /// Builds the watcher. It opens nothing until it is polled.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidConfig`] if there is no feed, a feed has no span, or the start or the
    /// capacity is zero. [`Error::Feed`] if a feed's options are wrong.
    pub fn build(self) -> Result<Watcher<U>, Error> {
        let refuse = |option, reason| Err(Error::InvalidConfig { option, reason });
        if self.start.is_zero() {
            return refuse("start", "it is zero");
        }
        if self.capacity == 0 {
            return refuse("capacity", "it is zero");
        }
        if self.feeds.is_empty() {
            return refuse("feeds", "the watcher has no feed");
        }
        let mut feeds = Vec::new();
        for (feed, decode) in self.feeds {
            let feed = feed.start(self.start).initial_scan(false);
            let client = feed.deliver_ssts(false).restart_on_failure(true).build()?;
            if client.frontier().is_empty() {
                return refuse("feeds", "a feed has no span");
            }
            feeds.push((client, decode));
        }
        Ok(Watcher {
            feeds,
            turn: 0,
            buffer: Buffer::new(self.capacity, self.start),
            empty_batch_interval: self.empty_batch_interval,
            last_empty_batch: None,
            on_retry: self.on_retry,
            failure: None,
        })
    }

    /// Runs the watcher on a new thread, which passes each batch to `handler`. The feeds wait
    /// while it runs. `on_error` gets the error or the panic that ends the watch.
    ///
    /// # Errors
    ///
    /// As for [`build`](Self::build), and if the thread cannot be started.
    pub fn spawn(
        self,
        mut handler: impl FnMut(Batch<U>) -> Result<(), BoxError> + Send + 'static,
        on_error: impl FnOnce(Error) + Send + 'static,
    ) -> Result<Running<Error>, Error>
    where
        U: Send + 'static,
    {
        let handle = move |batch: Batch<U>| {
            let frontier = batch.frontier;
            let outcome = handler(batch).map_err(HostError::new);
            outcome.map_err(|cause| Error::Handler { frontier, cause })
        };
        let watcher = self.build()?;
        running::spawn("turnwheel-watch", watcher, handle, on_error).map_err(Error::Feed)
    }
}

impl<U> fmt::Debug for Builder<U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("start", &self.start)
            .field("feeds", &self.feeds.len())
            .field("capacity", &self.capacity)
            .finish_non_exhaustive()
    }
}
