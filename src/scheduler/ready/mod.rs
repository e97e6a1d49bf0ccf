//! Which processors are ready, and who runs them next. User code runs only through a `Turn` or a `Visit`.

mod broadcast;
mod cells;
pub(crate) mod inbox;
mod kinds;
pub(crate) mod local;
mod once;
mod post;
mod prefetch;
mod registry;
mod seat;
mod sleep;
mod slot;
mod state;
mod sweep;
mod table;
mod visit;

use std::sync::atomic::{AtomicU32, AtomicUsize};

use crossbeam_utils::CachePadded;

use self::broadcast::Broadcasts;
use self::inbox::Inbox;
use self::kinds::Kinds;
use self::local::LocalRing;
use self::registry::Registry;
use self::sleep::Sleep;
use self::sweep::Sweep;
use self::table::{MAX_PROCESSORS, Table};
use self::visit::Visits;
use super::clock::Clock;
use super::{Error, ProcessorId};
use crate::sync::{AtomicBool, Mutex, Ordering, sized};

pub(crate) use self::registry::Reserved;
pub(crate) use self::seat::{BATCH, Seat};
pub(crate) use self::slot::{Note, Slot, Turn};
pub(crate) use self::state::{Post, Snapshot};
pub(crate) use self::sweep::Swept;
pub(crate) use self::visit::Visit;

struct Shard {
    local: Box<CachePadded<LocalRing>>,
    inbox: Inbox,
    /// How many slots have this home. Written under the registry's lock.
    slots: AtomicUsize,
    sweep: CachePadded<Sweep>,
    visits: CachePadded<Visits>,
}

pub(crate) struct Ready {
    /// Tells this scheduler's IDs from those of others.
    pub(crate) tag: u32,
    table: Table,
    shards: Box<[Shard]>,
    /// One lane for all workers, so that a priority processor waits for the first to be free.
    priority: Inbox,
    /// Spares each pick a look at a lane that was never used. Set before any push to it.
    uses_priority: std::sync::atomic::AtomicBool,
    pub(crate) kinds: Kinds,
    pub(crate) broadcasts: Broadcasts,
    /// When the last broadcast was made, for the metrics.
    broadcast_stamp: AtomicU32,
    pub(crate) sleep: Sleep,
    pub(crate) clock: Clock,
    /// Relaxed: written under the registry's lock, and before the `STOPPED` that it explains.
    closed: AtomicBool,
    registry: CachePadded<Mutex<Registry>>,
    /// Processors started and not yet dropped: what shutdown waits for. Written under the
    /// registry's lock, and atomic only so that the metrics need not take that.
    live: CachePadded<AtomicUsize>,
}

impl Ready {
    pub(crate) fn new(workers: usize, max_processors: usize, clock: Clock) -> Self {
        static NEXT_TAG: AtomicU32 = AtomicU32::new(0);
        let limit = max_processors.min(MAX_PROCESSORS);
        let (table, unused) = Table::new(limit, workers);
        let shard = |_| Shard {
            local: Box::new(CachePadded::new(LocalRing::new())),
            inbox: Inbox::with_room(sized(1023, 1) as usize),
            slots: AtomicUsize::new(0),
            sweep: CachePadded::new(Sweep::new()),
            visits: CachePadded::new(Visits::new()),
        };
        Self {
            tag: NEXT_TAG.fetch_add(1, Ordering::Relaxed),
            table,
            shards: (0..workers).map(shard).collect(),
            priority: Inbox::with_room(1),
            uses_priority: false.into(),
            kinds: Kinds::new(),
            broadcasts: Broadcasts::new(),
            broadcast_stamp: AtomicU32::new(0),
            sleep: Sleep::new(workers),
            clock,
            closed: AtomicBool::new(false),
            registry: CachePadded::new(Mutex::new(Registry::new(unused, workers, limit))),
            live: CachePadded::default(),
        }
    }

    #[inline]
    pub(crate) fn id(&self, index: u32, generation: u32) -> ProcessorId {
        ProcessorId {
            index,
            generation,
            scheduler: self.tag,
        }
    }

    #[inline]
    fn slot_of(&self, id: ProcessorId) -> Result<&Slot, Error> {
        self.table
            .slot(id.index)
            .filter(|_| id.scheduler == self.tag)
            .ok_or(Error::ForeignId)
    }

    fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }

    /// Why a stopped processor refuses.
    #[cold]
    pub(crate) fn refusal(&self) -> Error {
        if self.is_closed() {
            Error::ShuttingDown
        } else {
            Error::Gone
        }
    }

    #[inline]
    pub(crate) fn check(&self, id: ProcessorId) -> Result<(), Error> {
        let accepts = self.slot_of(id)?.snapshot().accepts(id.generation);
        if accepts { Ok(()) } else { Err(self.refusal()) }
    }
}
