//! The order in which one worker serves the groups that it has work for.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::account::VirtualTime;
use super::{GroupNumber, Groups};
use crate::scheduler::clock::Nanos;

/// The most time that a busy group is owed. One that cannot use its share, for want of ready
/// processors, would otherwise save up credit.
const MAX_CREDIT: Nanos = 4_000_000;
/// A group is worth fetching from another shard when it is owed this much.
const NOTABLE_CREDIT: Nanos = 200_000;

/// Lowest virtual time first, and then in order of arrival.
type Entry = Reverse<(VirtualTime, u64, GroupNumber)>;

/// The groups that are background, or those that are not.
#[derive(Default)]
struct Class {
    /// Other workers advance the groups too, so a key may be too low.
    heap: BinaryHeap<Entry>,
    /// The virtual time that this worker served last.
    level: VirtualTime,
    /// The highest that any worker is known to have served.
    floor: VirtualTime,
    /// The highest that this worker's charges have led to, and no lower than the floor was.
    reached: VirtualTime,
}

#[derive(Default)]
pub(crate) struct FairQueue {
    classes: [Class; 2],
    /// By group number: whether it is in a heap, or being served.
    is_listed: Vec<bool>,
    arrivals: u64,
    reweightings: u32,
}

impl FairQueue {
    pub(crate) fn serving(group: GroupNumber) -> Self {
        let mut queue = Self::default();
        queue.set_listed(group, true);
        queue
    }

    /// Returns what it was.
    fn set_listed(&mut self, group: GroupNumber, is_listed: bool) -> bool {
        if self.is_listed.len() <= group.index() {
            self.is_listed.resize(group.index() + 1, false);
        }
        std::mem::replace(&mut self.is_listed[group.index()], is_listed)
    }

    fn class(&self, group: GroupNumber) -> &Class {
        &self.classes[usize::from(group.is_background())]
    }

    fn push(&mut self, group: GroupNumber, time: VirtualTime) {
        self.arrivals += 1;
        let heap = &mut self.classes[usize::from(group.is_background())].heap;
        heap.push(Reverse((time, self.arrivals, group)));
    }

    /// False if it was listed already. A group that has been idle is raised to the level last
    /// served, so that it goes next but has saved up nothing.
    pub(crate) fn list(&mut self, groups: &Groups, group: GroupNumber, was_idle: bool) -> bool {
        if self.set_listed(group, true) {
            return false;
        }
        let (class, account) = (self.class(group), groups.account(group));
        let least = account.short_of(class.floor, MAX_CREDIT);
        let least = if was_idle {
            least.max(class.level)
        } else {
            least
        };
        self.push(group, account.advance(least, 0));
        true
    }

    pub(crate) fn unlist(&mut self, group: GroupNumber) {
        self.set_listed(group, false);
    }

    /// Returns a group that has been served to its place.
    pub(crate) fn put_back(&mut self, groups: &Groups, group: GroupNumber) {
        self.push(group, groups.account(group).virtual_time());
    }

    /// Whether a group of this class waits, besides the one being served.
    #[inline]
    pub(crate) fn has_listed(&self, is_background: bool) -> bool {
        !self.classes[usize::from(is_background)].heap.is_empty()
    }

    pub(crate) fn take_first(
        &mut self,
        groups: &Groups,
        is_background: bool,
    ) -> Option<GroupNumber> {
        let class = &mut self.classes[usize::from(is_background)];
        let mut refreshes_left = class.heap.len();
        loop {
            let Reverse((_, arrival, group)) = class.heap.pop()?;
            let time = groups.account(group).virtual_time();
            let is_first = class.heap.peek().is_none_or(|next| time <= next.0.0);
            if is_first || refreshes_left == 0 {
                (class.level, class.floor) = (time, class.floor.max(time));
                return Some(group);
            }
            refreshes_left -= 1;
            class.heap.push(Reverse((time, arrival, group)));
        }
    }

    pub(crate) fn charge(&mut self, groups: &Groups, group: GroupNumber, time: Nanos) {
        let account = groups.account(group);
        let class = &mut self.classes[usize::from(group.is_background())];
        let reached = account.advance(account.short_of(class.floor, MAX_CREDIT), time);
        class.reached = class.reached.max(reached);
    }

    /// Whether a group has a better claim to this worker's time than those that it is serving.
    pub(crate) fn is_owed(&self, groups: &Groups, group: GroupNumber) -> bool {
        is_owed_at(groups, group, self.class(group).level)
    }

    /// Whether a group that is not in the order has a better claim than the first that is.
    pub(crate) fn is_owed_more_than_next(&self, groups: &Groups, group: GroupNumber) -> bool {
        (self.class(group).heap.peek()).is_some_and(|&Reverse((.., next))| {
            is_owed_at(groups, group, groups.account(next).virtual_time())
        })
    }

    /// Exchanges floors with the other workers, and takes in changes of shares.
    pub(crate) fn synchronize(&mut self, groups: &Groups) {
        let reweightings = groups.reweightings();
        let is_reweighted = std::mem::replace(&mut self.reweightings, reweightings) != reweightings;
        for (number, class) in self.classes.iter_mut().enumerate() {
            class.floor = groups.raise_floor(number, class.floor);
            class.reached = class.reached.max(class.floor);
            if is_reweighted {
                let refresh = |Reverse((_, arrival, group)): Entry| {
                    Reverse((groups.account(group).virtual_time(), arrival, group))
                };
                class.heap = std::mem::take(&mut class.heap)
                    .into_iter()
                    .map(refresh)
                    .collect();
            }
        }
    }

    /// For a worker that has found no work in any shard: no group owes for time that no one else
    /// wanted. Otherwise the idle groups would have its last run as their credit.
    pub(crate) fn forgive(&mut self, groups: &Groups) {
        for class in &mut self.classes {
            class.floor = class.floor.max(class.reached);
        }
        self.synchronize(groups);
        self.catch_up(groups);
    }

    /// For a worker that has been idle, whose levels may be from long ago.
    pub(crate) fn catch_up(&mut self, groups: &Groups) {
        for (number, class) in self.classes.iter_mut().enumerate() {
            class.floor = groups.floor(number);
            (class.level, class.reached) = (class.floor, class.floor);
        }
    }
}

fn is_owed_at(groups: &Groups, group: GroupNumber, level: VirtualTime) -> bool {
    let account = groups.account(group);
    account.virtual_time() < account.short_of(level, NOTABLE_CREDIT)
}
