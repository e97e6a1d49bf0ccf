use crate::kv::{Span, Timestamp};
use crate::rangefeed::{self, Recovery};

/// Why a feed failed, or a call was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The host failed in a way that reopening one stream does not mend.
    #[error("reading {span} failed: {cause}")]
    Source {
        /// What was being read.
        span: Box<Span>,
        /// The host's error.
        #[source]
        cause: rangefeed::Error,
    },
    /// A read kept failing without progress, beyond a limit of the [`Backoff`](super::Backoff).
    #[error("gave up reading {span} after {failures} failures without progress: {cause}")]
    GaveUp {
        /// What was being read.
        span: Box<Span>,
        /// How many attempts failed.
        failures: u32,
        /// The host's last error.
        #[source]
        cause: rangefeed::Error,
    },
    /// A scan was needed, and the host does not implement [`Source::scan`](super::Source::scan).
    #[error("a scan is needed, and the source does not implement `scan`")]
    ScanUnsupported,
    /// A span to be added overlaps one that is watched.
    #[error("{span} is already watched")]
    AlreadyWatched {
        /// The first overlap.
        span: Span,
    },
    /// An option was zero, empty, or out of order with another.
    #[error("the option `{option}` is zero, empty or out of range")]
    InvalidConfig {
        /// The option's name.
        option: &'static str,
    },
    /// No start was given, and the host's clock read zero.
    #[error("the feed has no start timestamp, and the source's clock reads zero")]
    ZeroClock,
    /// A range deletion arrived, and there was no callback for it.
    #[error("{span} was deleted at {timestamp}, and the feed has no `on_delete_range` callback")]
    UnhandledDeleteRange {
        /// The keys deleted.
        span: Span,
        /// When they were deleted.
        timestamp: Timestamp,
    },
    /// A callback or the source panicked on the feed's thread.
    #[error("the feed's thread panicked: {message}")]
    Panicked {
        /// The panic's message.
        message: String,
    },
    /// The operating system refused to start the feed's thread.
    #[error("the feed's thread could not be started: {kind}")]
    ThreadSpawn {
        /// The operating system's reason.
        kind: std::io::ErrorKind,
    },
    /// The call would have had to wait inside a run, or in a callback for its own feed.
    #[error("cannot wait for a feed inside a run, or in one of its callbacks")]
    WouldDeadlock,
}

impl Error {
    pub(super) fn reading(span: Span, cause: rangefeed::Error) -> Self {
        let span = Box::new(span);
        Self::Source { span, cause }
    }

    /// Whether starting over from the frontier would fail in the same way, or has done too often.
    ///
    /// Of the host's errors, two are permanent: a start below the GC threshold, and rewritten
    /// history.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::Source { cause, .. } => cause.recovery() == Recovery::Never,
            _ => true,
        }
    }
}
