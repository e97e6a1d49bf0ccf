//! What a Raft log entry holds.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Command {
    /// The proposer's clock. The command's timestamp is this, or just above the previous one's.
    pub wall: u64,
    pub action: Action,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Action {
    /// Advances the range's closed timestamp. In the liveness range it shows that `node` is up.
    Noop { node: u64 },
    Write {
        request: RequestId,
        /// The write is void in an entry of any other term, which makes it safe to propose again.
        term: u64,
        key: Bytes,
        /// `None` deletes.
        value: Option<Bytes>,
    },
}

/// Names a request within a range, across nodes and restarts.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct RequestId {
    pub incarnation: u64,
    pub sequence: u64,
}
