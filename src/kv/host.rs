use std::error::Error;
use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use super::{Intent, Span, Timestamp, TxnId};

/// A failure in the host's code. Two are equal if their messages are.
#[derive(Clone, Debug)]
pub struct HostError(Arc<dyn Error + Send + Sync>);

impl HostError {
    /// Wraps an error or a message.
    pub fn new(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(error.into().into())
    }

    /// The wrapped error, for downcasting.
    pub fn get_ref(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.0
    }
}

impl fmt::Display for HostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for HostError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source()
    }
}

impl PartialEq for HostError {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for HostError {}

/// The host's clock. Closures that return a [`Timestamp`] are clocks.
pub trait Clock: Send + Sync + 'static {
    /// The current time. This is called on a worker, so it must not block.
    fn now(&self) -> Timestamp;
}

impl<F: Fn() -> Timestamp + Send + Sync + 'static> Clock for F {
    fn now(&self) -> Timestamp {
        self()
    }
}

/// Nanoseconds since the Unix epoch, by the operating system's clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::ZERO.saturating_add(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }
}

/// One stored version of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    /// The key.
    pub key: Bytes,
    /// When it was written. Zero marks an unversioned value, which fails a catch-up scan.
    pub timestamp: Timestamp,
    /// The value, or `None` for a point deletion.
    pub value: Option<Bytes>,
    /// Whether this is an intent's value. A scan skips those, and so may the host.
    pub provisional: bool,
}

/// A stored deletion of a span.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangeDeletion {
    /// The keys deleted.
    pub span: Span,
    /// The deletion's timestamp.
    pub timestamp: Timestamp,
}

/// A range's history, frozen when a registration is made, for its catch-up scan.
///
/// The host lists what it stores. The library picks the versions above the start, finds previous
/// values and cuts range deletions into fragments. It reads in the scheduler's blocking lane.
///
/// ```
/// use std::ops::ControlFlow;
/// use turnwheel::kv::{HostError, RangeDeletion, Snapshot, Span, Timestamp, Version};
///
/// /// Sorted by key, and oldest first within a key.
/// struct Sorted(Vec<Version>);
///
/// impl Snapshot for Sorted {
///     fn gc_threshold(&self) -> Timestamp {
///         Timestamp::ZERO
///     }
///
///     fn range_deletions(&mut self, _: &Span) -> Result<Vec<RangeDeletion>, HostError> {
///         Ok(Vec::new())
///     }
///
///     fn versions(
///         &mut self,
///         span: &Span,
///         after: Option<(&[u8], Timestamp)>,
///         visit: &mut dyn FnMut(Version) -> ControlFlow<()>,
///     ) -> Result<(), HostError> {
///         let read = self.0.partition_point(|it| Some((&it.key[..], it.timestamp)) <= after);
///         let unread = self.0[read..].iter().filter(|it| span.contains_key(&it.key));
///         let _ = unread.cloned().try_for_each(visit);
///         Ok(())
///     }
/// }
/// ```
pub trait Snapshot: Send + 'static {
    /// History at or below this timestamp may be gone, so a start below it is refused.
    ///
    /// [`register`](crate::rangefeed::Rangefeed::register) calls this, under the host's lock.
    fn gc_threshold(&self) -> Timestamp;

    /// The range deletions that overlap `span`, in any order. They may overlap each other.
    ///
    /// # Errors
    ///
    /// An error ends the registration.
    fn range_deletions(&mut self, span: &Span) -> Result<Vec<RangeDeletion>, HostError>;

    /// Passes the versions in `span` to `visit`, by ascending key and **oldest first** within a
    /// key, until they run out or `visit` breaks.
    ///
    /// `after` is the key and timestamp of the version at which the previous call broke off; go on
    /// with the one that follows it. The library checks the order. Of a key's versions at or below
    /// the registration's start, all but the newest committed one may be left out.
    ///
    /// # Errors
    ///
    /// An error ends the registration.
    fn versions(
        &mut self,
        span: &Span,
        after: Option<(&[u8], Timestamp)>,
        visit: &mut dyn FnMut(Version) -> ControlFlow<()>,
    ) -> Result<(), HostError>;
}

/// Lists the intents that exist when a range's processor starts.
///
/// It must read a snapshot taken exactly where the live ops begin, so that each intent is counted
/// once, and report write intents only, not other locks. It runs in the scheduler's blocking lane.
pub trait IntentScan: Send + 'static {
    /// Some more of the intents in `span`, or `None` when all have been listed.
    ///
    /// The next call comes when the processor has taken in this page, even an empty one.
    ///
    /// # Errors
    ///
    /// An error stops the processor.
    fn next_page(&mut self, span: &Span) -> Result<Option<Vec<Intent>>, HostError>;
}

/// A host that has the intents at hand passes them as one page.
impl IntentScan for Vec<Intent> {
    fn next_page(&mut self, _: &Span) -> Result<Option<Vec<Intent>>, HostError> {
        Ok((!self.is_empty()).then(|| std::mem::take(self)))
    }
}

/// What a push found out about a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TxnStatus {
    /// It is pending or staging.
    Pending {
        /// Its write timestamp after the push, which may not have moved.
        timestamp: Timestamp,
    },
    /// It has committed.
    Committed {
        /// The commit timestamp.
        timestamp: Timestamp,
        /// Where its record says that it wrote.
        intents: Vec<Span>,
    },
    /// It has aborted, or seems so.
    Aborted {
        /// Where its record says that it wrote.
        intents: Vec<Span>,
        /// The abort was inferred from a missing record, so the transaction may instead have
        /// committed and cleaned up. This calls for a [barrier](Pusher::barrier).
        ambiguous: bool,
    },
}

/// The answer to the push of one transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PushAnswer {
    /// The transaction.
    pub txn: TxnId,
    /// Its state.
    pub status: TxnStatus,
}

/// Moves old transactions out of the resolved timestamp's way.
///
/// The methods run off the workers and may block, in the order below, and for one range never
/// two at a time. After an error, a later tick tries again.
pub trait Pusher: Send + Sync + 'static {
    /// Pushes the transactions' timestamps to `to`, at top priority, without asking for an abort.
    /// Each comes with the highest timestamp seen for it. Returns one answer each, in any order.
    ///
    /// # Errors
    ///
    /// After an error, or answers that do not match `txns`, the processor learns nothing.
    fn push(&self, txns: &[Intent], to: Timestamp) -> Result<Vec<PushAnswer>, HostError>;

    /// Writes a no-op over `span` through the range's log, and waits until the **local** replica
    /// has applied it and fed all earlier ops. Called only after an ambiguous abort.
    ///
    /// # Errors
    ///
    /// It must fail if the range's ID or bounds have changed. The push's answers are then dropped.
    fn barrier(&self, span: &Span) -> Result<(), HostError>;

    /// Resolves the intents of finished transactions, whose spans are clipped to the range.
    ///
    /// # Errors
    ///
    /// An error leaves the intents for a later push.
    fn resolve(&self, finished: &[PushAnswer]) -> Result<(), HostError>;
}

impl<P: Pusher + ?Sized> Pusher for Arc<P> {
    fn push(&self, txns: &[Intent], to: Timestamp) -> Result<Vec<PushAnswer>, HostError> {
        (**self).push(txns, to)
    }

    fn barrier(&self, span: &Span) -> Result<(), HostError> {
        (**self).barrier(span)
    }

    fn resolve(&self, finished: &[PushAnswer]) -> Result<(), HostError> {
        (**self).resolve(finished)
    }
}

/// The intent scan and the pusher of a host without transactions: it finds and moves nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoTransactions;

impl IntentScan for NoTransactions {
    fn next_page(&mut self, _: &Span) -> Result<Option<Vec<Intent>>, HostError> {
        Ok(None)
    }
}

impl Pusher for NoTransactions {
    fn push(&self, _: &[Intent], _: Timestamp) -> Result<Vec<PushAnswer>, HostError> {
        Err(HostError::new("this host does not push transactions"))
    }

    fn barrier(&self, _: &Span) -> Result<(), HostError> {
        Ok(())
    }

    fn resolve(&self, _: &[PushAnswer]) -> Result<(), HostError> {
        Ok(())
    }
}
