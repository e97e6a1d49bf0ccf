//! Background work: measures ranges, deletes old versions, and asks for the splits that are due.
//!
//! One processor in a background group does it, as a chain of short jobs in the blocking lane.

mod sweep;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot::{self, error::TryRecvError};
use turnwheel::kv::{Clock, Timestamp};
use turnwheel::{Context, Events, Processor, Reply};

use self::sweep::Sweep;
use crate::host::{Host, fatal};
use crate::policy::deletion_period;
use crate::ranges::{LocalRange, MAX_RANGES, RangeId, all_keys};
use crate::replica::{Input, Outcome, REQUEST_TIMEOUT};

const JOB_DONE: Events = Events::USER_0;
const ROUND: Duration = Duration::from_millis(400);
/// A survey visits every range, so a node with many ranges makes fewer.
const SURVEY_PAUSE_PER_RANGE: Duration = Duration::from_micros(400);
const MAX_SURVEY_PAUSE: Duration = Duration::from_secs(4);
/// How much longer than `--keep-history` an open feed or scan can keep versions.
const MAX_HOLD: Duration = Duration::from_secs(3600);
const MAX_SPLITS_AT_ONCE: usize = 64;
/// What one job may read. See [`Sweep::advance`].
const JOB_BYTES: u64 = if cfg!(test) { 8 << 10 } else { 1 << 20 };

pub(crate) struct Upkeep {
    /// `None` while a job has it.
    chores: Option<Box<Chores>>,
    job: Option<Reply<Box<Chores>>>,
    host: Arc<Host>,
}

impl Upkeep {
    pub fn new(host: Arc<Host>) -> Self {
        Self {
            chores: None,
            job: None,
            host,
        }
    }
}

impl Processor for Upkeep {
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        if let Some(job) = &mut self.job {
            let Some(done) = job.try_take() else {
                return Events::empty();
            };
            (self.chores, self.job) = (done.ok(), None);
        }
        // Chores that were lost, as to a full lane, are found again.
        let (host, now) = (Arc::clone(&self.host), cx.handle().now());
        let chores = self.chores.get_or_insert_default();
        let can_sweep = !chores.sweeps.is_empty() && !host.disk.is_full();
        if (can_sweep || now >= chores.next_round) && !events.contains(Events::STOPPED) {
            let mut chores = self.chores.take().unwrap_or_default();
            let job = cx.handle().spawn_blocking(cx.id(), JOB_DONE, move |_| {
                chores.work(&host, now).unwrap_or_else(|error| fatal(error));
                chores
            });
            self.job = job.ok();
        }
        Events::empty()
    }
}

#[derive(Default)]
struct Chores {
    next_round: Duration,
    next_deletion: Duration,
    next_survey: Duration,
    /// At most one for each range.
    sweeps: VecDeque<Arc<LocalRange>>,
    current: Option<Sweep>,
    notes: HashMap<RangeId, Notes>,
    splits: Vec<AskedSplit>,
}

struct AskedSplit {
    range: RangeId,
    key: Bytes,
    answer: oneshot::Receiver<Outcome>,
    deadline: Duration,
}

/// What the last sweep of a range found.
#[derive(Clone, Copy, Default)]
struct Notes {
    epoch: Option<u32>,
    deleted_up_to: Timestamp,
    /// Its size, if it had only one key.
    indivisible_bytes: u64,
}

impl Chores {
    fn work(&mut self, host: &Host, now: Duration) -> anyhow::Result<()> {
        if now >= self.next_round {
            self.next_round = now + ROUND;
            self.begin_round(host, now);
        }
        let mut budget = JOB_BYTES;
        while let Some(range) = self.sweeps.front().cloned()
            && budget > 0
            && !host.disk.is_full()
        {
            let sweep = self.current.get_or_insert_with(|| Sweep::new(host, &range));
            if sweep.advance(host, &mut budget)? {
                self.sweeps.pop_front();
                self.end_sweep(host, &range, now);
            }
        }
        Ok(())
    }

    fn begin_round(&mut self, host: &Host, now: Duration) {
        self.splits
            .retain_mut(|it| it.answer.try_recv() == Err(TryRecvError::Empty) && now < it.deadline);
        for key in host.policy.tenant_bounds() {
            self.ask_for_split(host, key, now);
        }
        if let Some(keep) = host.policy.keep_history {
            advance_horizon(host, keep);
        }
        if !self.sweeps.is_empty() {
            return;
        }
        let mut horizon = Timestamp::ZERO;
        if let Some(keep) = host
            .policy
            .keep_history
            .filter(|_| now >= self.next_deletion)
        {
            self.next_deletion = now + deletion_period(keep);
            horizon = host.store.horizon.complete();
        }
        if now >= self.next_survey || !horizon.is_zero() {
            let pause = SURVEY_PAUSE_PER_RANGE * host.ranges.count() as u32;
            self.next_survey = now + pause.min(MAX_SURVEY_PAUSE);
            self.survey(host, horizon);
        }
    }

    /// Queues a sweep of each range that is unmeasured, too large, or has history below `horizon`.
    fn survey(&mut self, host: &Host, horizon: Timestamp) {
        let has_room = self.has_room_to_split(host);
        host.ranges.visit(&all_keys(), |range| {
            let progress = *range.feed().progress();
            let notes = self.notes.get(&range.id).copied().unwrap_or_default();
            let may_split = || {
                progress.bytes > notes.indivisible_bytes.saturating_mul(5) / 4
                    && range.is_led_here()
                    && self.splits.iter().all(|it| it.range != range.id)
            };
            if notes.epoch != Some(progress.epoch)
                || horizon.min(progress.applied.closed) > notes.deleted_up_to
                || (has_room && is_too_large(host, progress.bytes) && may_split())
            {
                self.sweeps.push_back(Arc::clone(range));
            }
        });
    }

    fn end_sweep(&mut self, host: &Host, range: &LocalRange, now: Duration) {
        let Some(found) = self.current.take().and_then(|sweep| sweep.finish(range)) else {
            return;
        };
        let notes = Notes {
            epoch: Some(found.epoch),
            deleted_up_to: found.deleted_up_to,
            indivisible_bytes: if found.has_two_keys { 0 } else { found.bytes },
        };
        self.notes.insert(range.id, notes);
        // Its split may be refused for now, and its halves may be too large too.
        if found.has_two_keys && is_too_large(host, found.bytes) {
            self.next_survey = now;
        }
        if let Some(middle) = found.middle.filter(|_| is_too_large(host, found.bytes)) {
            self.ask_for_split(host, middle, now);
        }
    }

    /// Only the node that leads asks. What is not done is asked for again in a later round.
    fn ask_for_split(&mut self, host: &Host, key: Bytes, now: Duration) {
        let range = host.ranges.containing(&key);
        if range.start != key
            && range.is_led_here()
            && self.splits.iter().all(|it| it.key != key)
            && self.has_room_to_split(host)
        {
            let (client, answer) = oneshot::channel();
            let _ = range
                .mailbox
                .try_send(Input::Write(host.split_at(key.clone()), client));
            self.splits.push(AskedSplit {
                range: range.id,
                key,
                answer,
                deadline: now + REQUEST_TIMEOUT,
            });
        }
    }

    fn has_room_to_split(&self, host: &Host) -> bool {
        self.splits.len() < MAX_SPLITS_AT_ONCE
            && host.ranges.count() < MAX_RANGES
            && !host.is_overloaded()
    }
}

fn is_too_large(host: &Host, bytes: u64) -> bool {
    host.policy.split_bytes.is_some_and(|limit| bytes > limit)
}

/// History is given up a round after it was last offered. By then, whoever took up the offer is in
/// the hub's report.
fn advance_horizon(host: &Host, keep: Duration) {
    let (horizon, now) = (&host.store.horizon, host.clock.now());
    let offered = horizon.offered();
    let needed = host.feeds.oldest_needed().unwrap_or(offered);
    horizon.give_up_below(needed.clamp(offered.saturating_sub(MAX_HOLD), offered));
    // The floor reaches the other nodes, so a slow clock stamps no new write below the horizon.
    host.clock.raise_floor(now.wall);
    horizon.stop_offering_below(now.saturating_sub(keep));
}
