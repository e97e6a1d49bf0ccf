//! Who is ready, and who is told.
//!
//! | File | Holds |
//! |---|---|
//! | `ready` | The whole queue, and the producers' way in |
//! | `local`, `owner`, `debt` | A worker's own end of it, the right to that, and the duty to wake others |
//! | `shard`, `lane`, `priority` | Its parts |
//! | `inbox`, `ring`, `batch` | The lock-free FIFOs, and what moves between them |
//! | `sampler` | Which runs are timed |
//! | `sleep` | Putting workers to sleep, and waking them |

pub(crate) mod batch;
pub(crate) mod current;
mod debt;
pub(crate) mod inbox;
mod lane;
mod local;
mod owner;
mod priority;
mod ready;
pub(crate) mod ring;
mod sampler;
mod shard;
mod sleep;

pub(crate) use self::batch::BATCH;
pub(crate) use self::local::LocalQueue;
pub(crate) use self::owner::ShardOwner;
pub(crate) use self::ready::ReadyQueue;
