//! What waits for one subscriber, and how it is told.

mod item;
mod ready_list;
mod stream;

pub(crate) use item::{Chunk, Item};
pub(crate) use ready_list::ReadyList;
pub(crate) use stream::{Duties, Ending, Listener, Outbox, Rest};
