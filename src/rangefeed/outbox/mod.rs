//! What waits for one subscriber, and how it is told.

mod buffer;
mod item;
mod listener;
mod ready_list;
mod salvage;
mod stream;

pub(crate) use buffer::{Ending, Rest};
pub(crate) use item::{Chunk, Item};
pub(crate) use listener::Listener;
pub(crate) use ready_list::ReadyList;
pub(crate) use salvage::Resolved;
pub(crate) use stream::{Duties, Outbox};
