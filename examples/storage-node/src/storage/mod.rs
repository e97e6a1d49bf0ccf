//! Everything that touches the disk. None of it runs on a scheduler worker.

mod directory;
mod engine;
mod horizon;
mod keys;
mod lsm;
mod migration;
mod queue;
mod records;
mod store;
mod system;
mod versions;
mod writer;

use raft::eraftpb::Entry;

pub(crate) use self::directory::Directory;
pub(crate) use self::engine::Row;
#[cfg(test)]
pub(crate) use self::engine::{Change, Engine, Rows};
pub(crate) use self::keys::{split_keys, stored_span, stored_system_span};
pub(crate) use self::queue::{DiskQueue, DiskWrite, Mutation};
pub(crate) use self::records::{Applied, Membership, RangeState, Split, StoredTimestamp};
pub(crate) use self::store::Store;
pub(crate) use self::system::CommittedBatch;
pub(crate) use self::versions::{Stamped, Versions, stored_bytes};
#[cfg(test)]
pub(crate) use self::writer::Batch;
pub use self::writer::FsyncHook;
pub(crate) use self::writer::write_until_closed;

/// Ends every message about a directory that cannot be trusted.
pub(crate) const HOW_TO_REPLACE: &str = "To replace the node, move its directory away and start \
    it again with the same options: it copies the data from the other nodes. A single node needs \
    a backup";

pub(crate) fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("plain data always encodes")
}

/// The memory that an entry takes.
pub(crate) fn entry_size(entry: &Entry) -> usize {
    size_of::<Entry>() + entry.data.len()
}
