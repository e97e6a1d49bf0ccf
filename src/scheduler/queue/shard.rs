//! One worker's queue, as any thread sees it.
//!
//! Posts from outside arrive in the inbox. The worker sorts them, in order, into a lane for each
//! group, and appends to a lane directly only while the inbox is empty. So for each group the two
//! are one FIFO. Other shards' processors are guests in the lanes.

use crossbeam_utils::CachePadded;

use super::inbox::Inbox;
use super::lane::Lane;
use super::ring::RingKey;
use super::sampler::Sampler;
use crate::scheduler::bits::ones;
use crate::scheduler::broadcast::{Sweep, VisitorKey, Visits};
use crate::scheduler::group::{GROUP_NUMBERS, GroupNumber, Groups};
use crate::scheduler::raw::OnceBox;
use crate::scheduler::table::Column;
use crate::sync::{AtomicU64, Ordering, sized};

const DEFAULT_LANE_CELLS: usize = sized(8192, 2) as usize;
const LANE_CELLS: usize = sized(16, 1) as usize;
const WORD: usize = sized(u64::BITS, 2) as usize;

pub(crate) struct Shard {
    pub(crate) inbox: Inbox,
    pub(crate) sampler: Sampler,
    default_lane: Lane,
    lanes: Column<OnceBox<Lane>, { sized(128, 8) as usize }>,
    /// A bit for each lane but the default that may hold entries. The owner sets it before it
    /// pushes, and clears it only when the lane is empty. Relaxed: the owner then fences.
    listed: Box<[AtomicU64]>,
    pub(super) sweep: CachePadded<Sweep>,
    pub(super) visits: CachePadded<Visits>,
}

impl Shard {
    pub(super) fn new(index: usize, key: &RingKey) -> (Self, VisitorKey) {
        let (visits, visitor) = Visits::new();
        let words = 0..GROUP_NUMBERS.div_ceil(WORD);
        let shard = Self {
            inbox: Inbox::with_room(sized(1023, 1) as usize),
            sampler: Sampler::default(),
            default_lane: Lane::new(key, DEFAULT_LANE_CELLS),
            lanes: Column::new(GROUP_NUMBERS),
            listed: words.map(|_| AtomicU64::new(0)).collect(),
            sweep: CachePadded::new(Sweep::new(index)),
            visits: CachePadded::new(visits),
        };
        (shard, visitor)
    }

    #[inline]
    pub(crate) fn lane(&self, group: GroupNumber) -> Option<&Lane> {
        if group == GroupNumber::DEFAULT {
            return Some(&self.default_lane);
        }
        self.lanes.get(group.index())?.get()
    }

    /// How many of a group's processors are sorted here.
    pub(crate) fn depth_of(&self, group: GroupNumber) -> usize {
        self.lane(group).map_or(0, |lane| lane.ring.len())
    }

    /// The lane, made if need be.
    #[inline]
    pub(super) fn own_lane(&self, key: &RingKey, group: GroupNumber) -> &Lane {
        let make = || Box::new(Lane::new(key, LANE_CELLS));
        self.lane(group)
            .unwrap_or_else(|| self.lanes.touch(group.index()).get_or_init(make))
    }

    pub(super) fn set_listed(&self, _: &RingKey, group: GroupNumber, is_listed: bool) {
        if group != GroupNumber::DEFAULT {
            let (word, bit) = (&self.listed[group.index() / WORD], group.index() % WORD);
            let others = word.load(Ordering::Relaxed) & !(1 << bit);
            word.store(others | u64::from(is_listed) << bit, Ordering::Relaxed);
        }
    }

    /// The lanes that hold entries, from number `start` up.
    pub(crate) fn waiting_lanes(
        &self,
        groups: &Groups,
        start: usize,
    ) -> impl Iterator<Item = (GroupNumber, &Lane)> {
        let words = start / WORD..groups.number_limit().div_ceil(WORD);
        let listed = words.flat_map(|word| {
            let bits = self.listed[word].load(Ordering::Relaxed);
            ones(bits).map(move |bit| word * WORD + bit as usize)
        });
        std::iter::once(0)
            .chain(listed)
            .filter(move |&number| number >= start)
            .map(GroupNumber::from_index)
            .filter_map(|group| Some((group, self.lane(group)?)))
            .filter(|(_, lane)| lane.ring.len() > 0)
    }

    /// Whether any processor is queued here.
    #[inline]
    pub(super) fn has_entries(&self, groups: &Groups) -> bool {
        self.default_lane.ring.len() > 0
            || !self.inbox.is_empty()
            || groups.is_used() && self.waiting_lanes(groups, 1).next().is_some()
    }

    /// Roughly how many processors are queued here.
    pub(crate) fn depth(&self, groups: &Groups) -> usize {
        let sorted = self.waiting_lanes(groups, 0);
        self.inbox.len() + sorted.map(|(_, lane)| lane.ring.len()).sum::<usize>()
    }
}
