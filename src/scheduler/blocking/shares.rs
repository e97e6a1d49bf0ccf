//! Which group's job is next.
//!
//! A group's virtual time advances by the time for which its jobs hold a thread, over its shares,
//! and the lowest goes next. A job's length is not known when it starts, so the group pays what
//! its last one cost, and the difference when it ends.

use std::collections::{BTreeMap, BTreeSet};

use crate::scheduler::clock::Nanos;
use crate::scheduler::group::GroupNumber;

/// What a group's first job is expected to cost, and what every job costs in step mode.
pub(super) const NOMINAL_COST: Nanos = 1_000_000;
/// A longer job counts as this, so that one that hung does not hold its group back for hours.
const HIGHEST_COST: Nanos = 1_000_000_000;
/// The virtual time of one nanosecond at one share.
const SCALE: u128 = 10_000;
/// Under a full load, other work gets this many turns and this much time for each of background's.
const FOREGROUND_PART: u64 = 99;

type VirtualTime = u128;

struct Account {
    time: VirtualTime,
    last_cost: Nanos,
    /// Its number in order of arrival, while it is listed.
    arrival: Option<u64>,
}

/// The groups that are background, or those that are not.
#[derive(Default)]
struct Class {
    listed: BTreeSet<(VirtualTime, u64, GroupNumber)>,
    /// The virtual time served last. No group is listed below it, so none saves up credit.
    level: VirtualTime,
}

/// What a group paid for a job when it started.
#[derive(Clone, Copy)]
pub(super) struct Deposit {
    pub(super) group: GroupNumber,
    shares: u32,
    cost: Nanos,
}

impl Deposit {
    fn weighted(self, cost: Nanos) -> VirtualTime {
        VirtualTime::from(cost) * SCALE / VirtualTime::from(self.shares)
    }
}

#[derive(Default)]
pub(super) struct Shares {
    accounts: BTreeMap<GroupNumber, Account>,
    classes: [Class; 2],
    arrivals: u64,
    /// How many jobs have gone ahead of background work since its last turn.
    overtakings: u64,
    /// The time that other jobs are to have before background work's next turn.
    background_debt: Nanos,
}

impl Shares {
    /// Says whether a group has a job that may start.
    pub(super) fn set_listed(&mut self, group: GroupNumber, is_listed: bool) {
        let class = &mut self.classes[usize::from(group.is_background())];
        let account = self.accounts.entry(group).or_insert(Account {
            time: class.level,
            last_cost: NOMINAL_COST,
            arrival: None,
        });
        match account.arrival {
            None if is_listed => {
                self.arrivals += 1;
                account.time = account.time.max(class.level);
                account.arrival = Some(self.arrivals);
                class.listed.insert((account.time, self.arrivals, group));
            }
            Some(arrival) if !is_listed => {
                account.arrival = None;
                class.listed.remove(&(account.time, arrival, group));
            }
            _ => {}
        }
    }

    /// Takes the group whose turn it is off the list, and charges it for one job.
    pub(super) fn start(&mut self, shares: impl Fn(GroupNumber) -> u32) -> Option<Deposit> {
        let is_background = self.is_backgrounds_turn();
        let class = &mut self.classes[usize::from(is_background)];
        let (time, _, group) = class.listed.pop_first()?;
        class.level = time;
        let account = self.accounts.get_mut(&group)?;
        let deposit = Deposit {
            group,
            shares: shares(group),
            cost: account.last_cost,
        };
        account.time += deposit.weighted(deposit.cost);
        account.arrival = None;
        Some(deposit)
    }

    fn is_backgrounds_turn(&mut self) -> bool {
        let [others, background] = self.classes.each_ref().map(|it| !it.listed.is_empty());
        let is_due = self.overtakings >= FOREGROUND_PART && self.background_debt == 0;
        let is_its_turn = background && (is_due || !others);
        if background && !is_its_turn {
            self.overtakings += 1;
        } else {
            (self.overtakings, self.background_debt) = (0, 0);
        }
        is_its_turn
    }

    /// Charges what a job really cost, and takes its group off the list.
    pub(super) fn settle(&mut self, deposit: Deposit, cost: Nanos) {
        let cost = cost.clamp(1, HIGHEST_COST);
        self.set_listed(deposit.group, false);
        if let Some(account) = self.accounts.get_mut(&deposit.group) {
            let charged = account.time + deposit.weighted(cost);
            account.time = charged.saturating_sub(deposit.weighted(deposit.cost));
            account.last_cost = cost;
        }
        self.background_debt = match deposit.group.is_background() {
            true => self.background_debt.saturating_add(cost * FOREGROUND_PART),
            false => self.background_debt.saturating_sub(cost),
        };
    }

    /// For a lane that has fallen idle: nobody waited for the time that was used.
    pub(super) fn forgive(&mut self) {
        self.accounts.clear();
    }
}
