//! What all of a node's replicas share.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use turnwheel::mailbox::Sender;
use turnwheel::{Handle, ProcessorId};

use crate::config::Identity;
use crate::liveness::Liveness;
use crate::metrics::Counters;
use crate::ranges::{RangeId, Ranges};
use crate::replica::Input;
use crate::storage::{DiskQueue, Store};
use crate::transport::Peers;

/// New writes are refused while the log entries that are not yet applied take more than this.
const MAX_UNAPPLIED_BYTES: usize = 64 << 20;

pub(crate) struct Host {
    pub identity: Identity,
    /// Random. It tells this process's requests from those of other nodes and earlier starts.
    pub incarnation: u64,
    pub ranges: Ranges,
    pub scheduler: Handle,
    /// By range.
    pub processors: Vec<ProcessorId>,
    /// By range.
    pub mailboxes: Vec<Sender<Input>>,
    pub store: Store,
    pub disk: Arc<DiskQueue>,
    pub peers: Arc<Peers>,
    pub liveness: Liveness,
    pub counters: Counters,
}

impl Host {
    pub fn mailbox(&self, range: RangeId) -> &Sender<Input> {
        &self.mailboxes[range as usize]
    }

    /// True while this node's disk, or a quorum's, is too far behind to take new writes.
    pub fn is_overloaded(&self) -> bool {
        self.disk.is_full() || self.counters.unapplied_bytes.load(Relaxed) > MAX_UNAPPLIED_BYTES
    }
}

/// Ends the process. After a storage fault, only a restart from the log is safe.
pub(crate) fn fatal(cause: impl Display) -> ! {
    eprintln!("turnwheel-node: {cause:#}");
    std::process::exit(1)
}
