//! The jobs that wait and those that run, and whose turn it is.
//!
//! `Shares` picks a group. Its owners stand in line, and one goes to the back whenever a job of its
//! own starts or ends. Each owner's jobs start in the order in which they came.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::shares::{Deposit, Shares};
use crate::scheduler::clock::Nanos;
use crate::scheduler::group::GroupNumber;
use crate::scheduler::{Error, ProcessorId};

/// Names a job.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct JobId {
    pub(super) owner: ProcessorId,
    number: u64,
}

fn jobs_of(owner: ProcessorId) -> RangeInclusive<JobId> {
    let job = |number| JobId { owner, number };
    job(0)..=job(u64::MAX)
}

/// A processor that has a job waiting or running.
struct Owner {
    group: GroupNumber,
    waiting: usize,
    running: usize,
    /// Its place in its group's line, while it has a job that may start.
    place: Option<u64>,
}

/// A job that holds a thread.
struct Running {
    id: JobId,
    since: Nanos,
    deposit: Deposit,
    /// The job that it waits for with a timeout, and until when.
    awaits: Option<(JobId, Nanos)>,
}

pub(super) struct JobQueue<J> {
    waiting: BTreeMap<JobId, J>,
    /// In the order in which they started.
    running: Vec<Running>,
    owners: BTreeMap<ProcessorId, Owner>,
    /// How many of them have a job waiting.
    owners_waiting: usize,
    lines: BTreeMap<(GroupNumber, u64), ProcessorId>,
    shares: Shares,
    /// Numbers both jobs and places.
    arrivals: u64,
    max_threads: usize,
    max_jobs: usize,
}

impl<J> JobQueue<J> {
    pub(super) fn new(max_threads: usize, max_jobs: usize) -> Self {
        Self {
            waiting: BTreeMap::new(),
            running: Vec::new(),
            owners: BTreeMap::new(),
            owners_waiting: 0,
            lines: BTreeMap::new(),
            shares: Shares::default(),
            arrivals: 0,
            max_threads,
            max_jobs,
        }
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn running(&self) -> usize {
        self.running.len()
    }

    pub(super) fn running_owners(&self) -> Vec<ProcessorId> {
        self.running.iter().map(|job| job.id.owner).collect()
    }

    pub(super) fn threads_wanted(&self) -> usize {
        (self.waiting() + self.running()).min(self.max_threads)
    }

    fn threads_per_owner(&self) -> usize {
        (self.max_threads - 1).max(1)
    }

    /// Whether a free thread would find a job.
    pub(super) fn can_start(&self) -> bool {
        !self.lines.is_empty()
    }

    /// A full queue still takes the jobs of an owner that has less than an equal part of it, or a
    /// greedy one would lock the others out. Each leaves half of what it finds of twice `max_jobs`.
    fn has_room_for(&self, owner: ProcessorId) -> bool {
        let own = self.owners.get(&owner).map_or(0, |it| it.waiting);
        let equal_part = || self.max_jobs / (self.owners_waiting + usize::from(own == 0));
        self.waiting() < self.max_jobs
            || own < equal_part().min(self.max_jobs.saturating_mul(2) - self.waiting())
    }

    pub(super) fn push(
        &mut self,
        owner: ProcessorId,
        group: GroupNumber,
        job: J,
    ) -> Result<JobId, Error> {
        if !self.has_room_for(owner) {
            return Err(Error::TooManyJobs);
        }
        self.arrivals += 1;
        let number = self.arrivals;
        self.waiting.insert(JobId { owner, number }, job);
        self.owners.entry(owner).or_insert(Owner {
            group,
            waiting: 0,
            running: 0,
            place: None,
        });
        self.change(owner, Place::Kept, |owner| owner.waiting += 1);
        Ok(JobId { owner, number })
    }

    /// Gives the next job a thread, until `end`.
    pub(super) fn start(
        &mut self,
        now: Nanos,
        shares: impl Fn(GroupNumber) -> u32,
    ) -> Option<(JobId, J)> {
        let deposit = self.shares.start(shares)?;
        let owner = self.first_in_line(deposit.group)?;
        let (&id, _) = self.waiting.range(jobs_of(owner)).next()?;
        self.running.push(Running {
            id,
            since: now,
            deposit,
            awaits: None,
        });
        self.change(owner, Place::Last, |owner| {
            owner.waiting -= 1;
            owner.running += 1;
        });
        self.waiting.remove_entry(&id)
    }

    /// `cost` is asked what the job cost, given when it started.
    pub(super) fn end(&mut self, id: JobId, cost: impl FnOnce(Nanos) -> Nanos) {
        let Some(position) = self.running.iter().position(|job| job.id == id) else {
            return;
        };
        let Running { since, deposit, .. } = self.running.remove(position);
        self.shares.settle(deposit, cost(since));
        self.relist(deposit.group);
        self.change(id.owner, Place::Last, |owner| owner.running -= 1);
    }

    pub(super) fn is_waiting(&self, id: JobId) -> bool {
        self.waiting.contains_key(&id)
    }

    /// Takes a job out of its turn, if it is still waiting.
    pub(super) fn remove(&mut self, id: JobId) -> Option<J> {
        let job = self.waiting.remove(&id)?;
        self.change(id.owner, Place::Kept, |owner| owner.waiting -= 1);
        Some(job)
    }

    /// Takes up to `limit` of an owner's waiting jobs, oldest first.
    pub(super) fn remove_owned(&mut self, owner: ProcessorId, limit: usize) -> Vec<J> {
        let owned = self.waiting.range(jobs_of(owner)).take(limit);
        let ids = Vec::from_iter(owned.map(|(&id, _)| id));
        self.change(owner, Place::Kept, |owner| owner.waiting -= ids.len());
        (ids.iter().filter_map(|id| self.waiting.remove(id))).collect()
    }

    pub(super) fn set_group(&mut self, id: ProcessorId, group: GroupNumber) {
        if (self.owners.get(&id)).is_some_and(|owner| owner.group != group) {
            self.change(id, Place::Last, |owner| owner.group = group);
        }
    }

    /// Notes that a running job waits for another until some time. False if that is in vain:
    /// every thread that the other could get is held by a job that waits like this.
    pub(super) fn note_wait(&mut self, waiter: JobId, id: JobId, now: Nanos, until: Nanos) -> bool {
        let is_stuck = |job: &&Running| {
            let waits = |(awaited, until)| now < until && self.is_waiting(awaited);
            job.id == waiter || job.awaits.is_some_and(waits)
        };
        let stuck = self.running.iter().filter(is_stuck);
        let of_its_owner = stuck.clone().filter(|job| job.id.owner == id.owner);
        let is_in_vain = self.is_waiting(id)
            && (stuck.count() >= self.max_threads
                || of_its_owner.count() >= self.threads_per_owner());
        if let Some(job) = self.running.iter_mut().find(|job| job.id == waiter) {
            job.awaits = (!is_in_vain).then_some((id, until));
        }
        !is_in_vain
    }

    /// When the newest running job started, if jobs hold every thread, or all that the waiting
    /// ones may use.
    pub(super) fn held_since(&self) -> Option<Nanos> {
        let is_held = self.running() >= self.max_threads || self.waiting() > 0 && !self.can_start();
        self.running.last().filter(|_| is_held).map(|job| job.since)
    }

    fn first_in_line(&self, group: GroupNumber) -> Option<ProcessorId> {
        let mut line = self.lines.range((group, 0)..=(group, u64::MAX));
        line.next().map(|(_, &owner)| owner)
    }

    fn relist(&mut self, group: GroupNumber) {
        let has_line = self.first_in_line(group).is_some();
        self.shares.set_listed(group, has_line);
    }

    /// Every change to an owner goes through here, which keeps the lines and the shares in step.
    fn change(&mut self, id: ProcessorId, place: Place, change: impl FnOnce(&mut Owner)) {
        let threads_per_owner = self.threads_per_owner();
        let Some(owner) = self.owners.get_mut(&id) else {
            return;
        };
        let (old_group, old_place) = (owner.group, owner.place.take());
        if let Some(old_place) = old_place {
            self.lines.remove(&(old_group, old_place));
        }
        self.owners_waiting -= usize::from(owner.waiting > 0);
        change(owner);
        self.owners_waiting += usize::from(owner.waiting > 0);
        let group = owner.group;
        if owner.waiting > 0 && owner.running < threads_per_owner {
            self.arrivals += 1;
            let kept = old_place.filter(|_| place == Place::Kept);
            let place = *owner.place.insert(kept.unwrap_or(self.arrivals));
            self.lines.insert((group, place), id);
        } else if owner.waiting + owner.running == 0 {
            self.owners.remove(&id);
        }
        self.relist(group);
        if old_group != group {
            self.relist(old_group);
        }
        if self.owners.is_empty() {
            self.shares.forgive();
        }
    }
}

/// Where an owner that is in line stands after a change.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Kept,
    Last,
}
