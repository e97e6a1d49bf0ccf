//! Everything that touches the disk. None of it runs on a scheduler worker.

mod directory;
mod disk;
mod store;

use raft::eraftpb::Entry;

pub(crate) use self::directory::Directory;
pub use self::disk::FsyncHook;
pub(crate) use self::disk::{DiskQueue, DiskWrite, write_until_closed};
pub(crate) use self::store::{RangeState, Store};

pub(crate) fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("plain data always encodes")
}

/// The memory that an entry takes.
pub(crate) fn entry_size(entry: &Entry) -> usize {
    size_of::<Entry>() + entry.data.len()
}
