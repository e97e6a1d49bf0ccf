use std::fmt;

/// Something that a host must do. It displays as a sentence that says what.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Duty {
    /// Feed every committed write, and close its timestamp only afterwards.
    LiveEvents,
    /// List every version in a snapshot, point and range deletions included.
    CatchUp,
    /// Report what a reader saw just before a write as its previous value.
    PreviousValues,
    /// Scan the rows that are live at the timestamp that was asked for.
    ScanAtTimestamp,
    /// Take a snapshot and register under one hold of the lock that orders writes.
    SnapshotUnderLock,
    /// End a range's streams when it splits.
    HandOver,
    /// After a restart, write only above what was closed before it.
    ClockAfterRestart,
    /// Feed an op only when it is durable.
    DurableBeforeFed,
    /// Answer for a table's history only as far as no change can follow. It is checked with the
    /// feature `changefeed`.
    CatalogPromise,
}

impl fmt::Display for Duty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LiveEvents => {
                "feed every committed write, and close its timestamp only afterwards"
            }
            Self::CatchUp => "list every version in a snapshot, deletions included",
            Self::PreviousValues => {
                "report what a reader saw just before a write as its previous value"
            }
            Self::ScanAtTimestamp => {
                "scan the rows that are live at the timestamp that was asked for"
            }
            Self::SnapshotUnderLock => {
                "take a snapshot and register under one hold of the write lock"
            }
            Self::HandOver => "end a range's streams when it splits",
            Self::ClockAfterRestart => "write only above what was closed before a restart",
            Self::DurableBeforeFed => "feed an op only when it is durable",
            Self::CatalogPromise => {
                "answer for a table's history only as far as no change can follow"
            }
        })
    }
}

/// A duty that the host broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the host must {duty}, but {evidence}")]
#[non_exhaustive]
pub struct Failure {
    /// Which one.
    pub duty: Duty,
    /// What the suite saw.
    pub evidence: String,
}
