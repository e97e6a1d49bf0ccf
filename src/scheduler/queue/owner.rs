//! What a shard's worker keeps from one `LocalQueue` to the next.

use std::cell::{Cell, RefCell};

use super::batch::Batch;
use super::debt::Debt;
use super::ring::RingKey;
use crate::scheduler::broadcast::VisitorKey;
use crate::scheduler::group::{FairQueue, GroupNumber};

/// The right to own one shard, and what its worker remembers of it.
pub(crate) struct ShardOwner {
    pub(crate) index: usize,
    pub(super) key: RingKey,
    pub(super) visitor: RefCell<VisitorKey>,
    pub(super) fair: RefCell<FairQueue>,
    pub(super) batch: RefCell<Batch>,
    /// While a `LocalQueue` exists, it has the true copy.
    pub(super) state: Cell<State>,
}

/// What changes from run to run. The queue keeps it in place, as a store through one more pointer
/// holds up the loads behind it.
#[derive(Clone, Copy)]
pub(super) struct State {
    pub(super) debt: Debt,
    pub(super) served: Option<GroupNumber>,
    pub(super) has_newcomer: bool,
    pub(super) homeward: (u64, u64),
}

impl ShardOwner {
    pub(super) fn new(index: usize, key: RingKey, visitor: VisitorKey) -> Self {
        Self {
            index,
            key,
            visitor: RefCell::new(visitor),
            fair: RefCell::new(FairQueue::serving(GroupNumber::DEFAULT)),
            batch: RefCell::default(),
            state: Cell::new(State {
                debt: Debt::empty(),
                served: Some(GroupNumber::DEFAULT),
                has_newcomer: false,
                homeward: (0, 0),
            }),
        }
    }
}
