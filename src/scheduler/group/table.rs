//! A scheduler's groups, and which one each processor is in.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

use super::account::{Account, AtomicVirtualTime, MAX_SHARES, Usage, VirtualTime};
use crate::scheduler::Error;
use crate::scheduler::table::{BLOCK_STRIDE, Column};
use crate::sync::{AtomicU16, AtomicUsize, Mutex, Ordering, sized};

/// The most groups at one time, besides the default group.
const MAX_GROUPS: usize = sized(4096, 2) as usize;
/// Either class can hold them all.
pub(crate) const GROUP_NUMBERS: usize = 2 * (MAX_GROUPS + 1);
/// A number rests while this many others are freed, as a worker may yet charge its last group.
const RESTING_NUMBERS: usize = 64;

/// Names a group while it lasts, and then another. Odd numbers are for background groups, so an
/// entry that was sorted under a number of old is still in the right class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GroupNumber(u16);

impl GroupNumber {
    pub(crate) const DEFAULT: Self = Self(0);

    #[inline(always)]
    pub(crate) fn from_index(index: usize) -> Self {
        Self(index as u16)
    }

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        usize::from(self.0)
    }

    #[inline(always)]
    pub(crate) fn is_background(self) -> bool {
        self.0 % 2 == 1
    }
}

/// What tells a group from the others that have had its number.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) number: GroupNumber,
    /// Counts the groups made, from the default group's zero.
    #[cfg(feature = "metrics")]
    pub(crate) serial: u64,
    pub(crate) name: Option<Arc<str>>,
    /// What the account had counted before this group.
    earlier: Usage,
}

struct Directory {
    live: BTreeMap<GroupNumber, Identity>,
    made: u64,
    /// For each class.
    freed: [VecDeque<GroupNumber>; 2],
    next_fresh: [usize; 2],
}

pub(crate) struct Groups {
    /// Above every number that has been given out. Zero until a group is made.
    number_limit: AtomicUsize,
    /// By slot index. Written under the lock of the processor's attachment.
    members: Column<AtomicU16, { BLOCK_STRIDE as usize }>,
    default: Account,
    accounts: Column<OnceLock<Box<Account>>, { sized(128, 8) as usize }>,
    /// For each class, the highest virtual time that a worker has served and made known.
    floors: [AtomicVirtualTime; 2],
    /// Counts changes of shares, which can lower a virtual time.
    reweightings: AtomicU32,
    directory: Mutex<Directory>,
    workers: usize,
}

impl Groups {
    pub(crate) fn new(index_limit: usize, workers: usize) -> Self {
        let directory = Directory {
            live: BTreeMap::from([(GroupNumber::DEFAULT, Identity::of_default())]),
            made: 0,
            freed: Default::default(),
            next_fresh: [2, 1],
        };
        Self {
            number_limit: AtomicUsize::new(0),
            members: Column::new(index_limit),
            default: Account::new(workers),
            accounts: Column::new(GROUP_NUMBERS),
            floors: Default::default(),
            reweightings: AtomicU32::new(0),
            directory: Mutex::new(directory),
            workers,
        }
    }

    #[inline(always)]
    pub(crate) fn number_limit(&self) -> usize {
        self.number_limit.load(Ordering::Relaxed)
    }

    /// Whether a group has ever been made. Until then workers neither sort nor keep virtual time.
    #[inline(always)]
    pub(crate) fn is_used(&self) -> bool {
        self.number_limit() > 0
    }

    /// The group of the processor in a slot.
    #[inline(always)]
    pub(crate) fn of(&self, index: u32) -> GroupNumber {
        if !self.is_used() {
            return GroupNumber::DEFAULT;
        }
        let member = self.members.get(index as usize);
        GroupNumber(member.map_or(0, |number| number.load(Ordering::Relaxed)))
    }

    pub(crate) fn assign(&self, index: u32, group: GroupNumber) {
        if self.of(index) != group {
            // Release pairs with the fence of a worker that lists the group's lane. It carries
            // `number_limit`, or a worker on its way to sleep might not look at that lane.
            (self.members.touch(index as usize)).store(group.0, Ordering::Release);
        }
    }

    #[inline]
    pub(crate) fn account(&self, group: GroupNumber) -> &Account {
        if group == GroupNumber::DEFAULT {
            return &self.default;
        }
        let account = self.accounts.touch(group.index());
        account.get_or_init(|| Box::new(Account::new(self.workers)))
    }

    pub(crate) fn shares(&self, group: GroupNumber) -> u32 {
        self.account(group).shares()
    }

    pub(crate) fn usage(&self, group: &Identity) -> Usage {
        self.account(group.number).usage_since(group.earlier)
    }

    pub(super) fn set_shares(&self, group: GroupNumber, shares: u32) -> Result<(), Error> {
        check_shares(shares)?;
        let floor = self.floors[usize::from(group.is_background())].get();
        self.account(group).set_shares(shares, floor);
        // Release pairs with `reweightings`: whoever sees the count sees the lowered time.
        self.reweightings.fetch_add(1, Ordering::Release);
        Ok(())
    }

    pub(super) fn reweightings(&self) -> u32 {
        self.reweightings.load(Ordering::Acquire)
    }

    /// Raises a class's floor to at least `served`, and returns it.
    pub(super) fn raise_floor(&self, class: usize, served: VirtualTime) -> VirtualTime {
        self.floors[class].update(|floor| floor.max(served))
    }

    pub(super) fn floor(&self, class: usize) -> VirtualTime {
        self.floors[class].get()
    }

    pub(super) fn create(
        &self,
        name: Option<Arc<str>>,
        shares: u32,
        is_background: bool,
    ) -> Result<Identity, Error> {
        check_shares(shares)?;
        let mut directory = self.directory.lock();
        if directory.live.len() > MAX_GROUPS {
            return Err(Error::TooManyGroups);
        }
        let number = directory.take_number(usize::from(is_background));
        let (account, floor) = (self.account(number), self.floor(usize::from(is_background)));
        account.forget_debt(floor);
        self.set_shares(number, shares)?;
        #[cfg(feature = "metrics")]
        account.waits.clear();
        directory.made += 1;
        let identity = Identity {
            number,
            #[cfg(feature = "metrics")]
            serial: directory.made,
            name,
            earlier: account.usage_since(Usage::default()),
        };
        directory.live.insert(number, identity.clone());
        (self.number_limit).fetch_max(number.index() + 1, Ordering::Relaxed);
        Ok(identity)
    }

    pub(super) fn remove(&self, number: GroupNumber) {
        let mut directory = self.directory.lock();
        directory.live.remove(&number);
        directory.freed[usize::from(number.is_background())].push_back(number);
    }

    /// The groups that exist now, oldest first.
    #[cfg(feature = "metrics")]
    pub(crate) fn list(&self) -> Vec<Identity> {
        let mut groups: Vec<_> = self.directory.lock().live.values().cloned().collect();
        groups.sort_unstable_by_key(|group| group.serial);
        groups
    }
}

fn check_shares(shares: u32) -> Result<(), Error> {
    let is_valid = (1..=MAX_SHARES).contains(&shares);
    is_valid.then_some(()).ok_or(Error::InvalidShares)
}

impl Identity {
    pub(super) fn of_default() -> Self {
        Self {
            number: GroupNumber::DEFAULT,
            #[cfg(feature = "metrics")]
            serial: 0,
            name: Some("default".into()),
            earlier: Usage::default(),
        }
    }
}

impl Directory {
    fn take_number(&mut self, class: usize) -> GroupNumber {
        let (freed, fresh) = (&mut self.freed[class], &mut self.next_fresh[class]);
        if (freed.len() > RESTING_NUMBERS || *fresh >= GROUP_NUMBERS)
            && let Some(number) = freed.pop_front()
        {
            return number;
        }
        GroupNumber::from_index(std::mem::replace(fresh, *fresh + 2))
    }
}
