//! The state machine that the scheduler runs for each range.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread, vec};

use super::change::Change;
use super::entry::Entry;
use super::fanout::{Fanout, Routes};
use super::member::Member;
use super::outbox::Ending;
use super::pacing::Pacer;
use super::range::{Done, Next, Range, Stage};
use super::resolved::{Advance, Tracker};
use super::{Error, Event, Filter, Violation, jobs};
use crate::kv::{Pusher, RangeDeletion, Span, Sst, Timestamp};
use crate::{Context, Events, Processor};

/// A processor's state when it answered [`Rangefeed::status`](super::Rangefeed::status).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// How many registrations have not ended.
    pub registrations: usize,
    /// The narrowest filter that serves them.
    pub filter: Filter,
    /// Whether the initial intent scan has finished.
    pub initialised: bool,
    /// The closed timestamp.
    pub closed: Timestamp,
    /// The resolved timestamp.
    pub resolved: Timestamp,
    /// How many transactions have unresolved intents.
    pub transactions: usize,
}

pub(super) struct RangeProcessor {
    range: Arc<Range>,
    /// The front of the FIFO, taken from the range in one swap.
    taken: VecDeque<Entry>,
    routes: Routes,
    tracker: Tracker,
    pusher: Arc<dyn Pusher>,
    pacer: Pacer,
    flags: Flags,
}

#[derive(Default)]
struct Flags {
    /// Data came since the last tick, so the buffers are worth keeping.
    busy: bool,
    /// Buffers may have room to free, or a catch-up scan may need cutting off.
    untidy: bool,
    tick_requested: bool,
    pushing: bool,
    closed: bool,
}

impl RangeProcessor {
    pub(super) fn new(range: Arc<Range>, closed: Timestamp, pusher: Arc<dyn Pusher>) -> Self {
        Self {
            range,
            taken: VecDeque::new(),
            routes: Routes::default(),
            tracker: Tracker::new(closed),
            pusher,
            pacer: Pacer::default(),
            flags: Flags::default(),
        }
    }

    pub(super) fn status(&self) -> Status {
        Status {
            registrations: self.range.registrations(),
            filter: self.range.filter(),
            initialised: self.tracker.is_initialised(),
            closed: self.tracker.closed(),
            resolved: self.tracker.resolved(),
            transactions: self.tracker.transactions(),
        }
    }

    /// Handles what was queued when the run began, as far as the budget goes.
    fn drain(&mut self, cx: &mut Context<'_>) -> Next {
        if self.taken.is_empty() && self.pacer.skips(|| self.range.store.now()) {
            return Next::RunAgain;
        }
        if let Err(reason) = self.range.begin_run(&mut self.taken) {
            return Next::End(reason);
        }
        let mut run = Run {
            range: &self.range,
            tracker: &mut self.tracker,
            flags: &mut self.flags,
            fanout: Fanout::new(&self.range, &mut self.routes),
            done: Done::default(),
            cx,
        };
        let outcome = run.handle_all(&mut self.taken);
        let mut done = run.done;
        let delivered_at = run.fanout.now;
        done.bytes = run.fanout.finish();
        if let Err(violation) = outcome {
            return Next::End(self.range.end(violation.into(), Stage::Failed));
        }
        if done.data_entries > 0 {
            (self.flags.busy, self.flags.untidy) = (true, true);
        }
        let lingers = delivered_at.is_some_and(|now| self.pacer.record(done.data_entries, now));
        let next = self.range.end_run(done, &mut self.taken, lingers);
        if !self.flags.busy && matches!(next, Next::Rest) {
            self.shrink_queue();
        }
        next
    }

    fn shrink_queue(&mut self) {
        if self.taken.is_empty() {
            self.taken = VecDeque::new();
        }
        self.range.shrink();
        self.tracker.shrink();
    }

    fn push_old_transactions(&mut self) {
        if self.flags.pushing || !self.has_transactions() {
            return;
        }
        let store = &self.range.store;
        let now = store.clock.now();
        let old = (self.tracker).older_than(now.saturating_sub(store.config.push_age));
        if !old.is_empty() {
            self.flags.pushing = true;
            let (range, pusher) = (Arc::clone(&self.range), Arc::clone(&self.pusher));
            self.range.spawn(jobs::push(range, pusher, old, now));
        }
    }

    fn has_transactions(&self) -> bool {
        self.tracker.is_initialised() && self.tracker.transactions() > 0
    }

    /// Frees the buffers of a range that has gone idle, and cuts off stalled catch-up scans.
    fn tidy(&mut self, cx: &mut Context<'_>) {
        let is_idle = !mem::take(&mut self.flags.busy);
        if is_idle {
            self.shrink_queue();
        }
        let store = &self.range.store;
        let mut untidy = !is_idle;
        self.routes.for_each(|outbox| {
            cx.charge(1);
            untidy |= is_idle && outbox.shrink();
            untidy |= outbox.is_scanning();
            if let Some(since) = outbox.scan_parked_since()
                && Duration::from_nanos(store.now().saturating_sub(since))
                    >= store.config.catch_up_patience
                && store.permits.free() == 0
            {
                Member::new(&self.range, outbox).end(Error::SlowConsumer, Ending::Abort);
            }
        });
        self.flags.untidy = untidy;
    }

    fn close(&mut self, fallback: Error) {
        if !mem::replace(&mut self.flags.closed, true) {
            self.range.close(fallback, mem::take(&mut self.taken));
        }
    }
}

impl Processor for RangeProcessor {
    // The scheduler itself runs requests, ahead of this.
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        if self.flags.closed {
            return Events::empty();
        }
        let mut unfinished = Events::empty();
        if events.contains(Events::QUEUED_DATA) && !events.contains(Events::STOPPED) {
            match self.drain(cx) {
                Next::Rest => {}
                Next::RunAgain => unfinished = Events::QUEUED_DATA,
                Next::End(reason) => {
                    self.close(reason);
                    return Events::STOPPED;
                }
            }
        }
        if events.contains(Events::STOPPED) {
            let refusal = cx.handle().check(cx.id()).err();
            self.close(refusal.map_or(Error::Closed, Error::from));
            return Events::empty();
        }
        // Done even with the budget spent: under steady writes it always is.
        if events.contains(Events::PUSH_TXN) {
            self.flags.tick_requested = false;
            self.push_old_transactions();
            if self.flags.untidy {
                self.tidy(cx);
            }
        }
        if !self.flags.tick_requested && (self.flags.untidy || self.has_transactions()) {
            self.flags.tick_requested = true;
            self.range.store.ticker.request_tick(self.range.id);
        }
        unfinished
    }
}

impl Drop for RangeProcessor {
    /// Without a `STOPPED` run, the processor has panicked or was never started.
    fn drop(&mut self) {
        let refusal = self.range.store.scheduler.check(self.range.id);
        self.close(match refusal {
            Err(crate::Error::ShuttingDown) if !thread::panicking() => Error::Unavailable,
            _ => Error::Panicked,
        });
    }
}

/// One pass over the FIFO.
struct Run<'a, 'cx> {
    range: &'a Arc<Range>,
    tracker: &'a mut Tracker,
    flags: &'a mut Flags,
    fanout: Fanout<'a>,
    done: Done,
    cx: &'a mut Context<'cx>,
}

impl Run<'_, '_> {
    /// Works on the entries in place, because moving them is a large part of an op's cost.
    fn handle_all(&mut self, taken: &mut VecDeque<Entry>) -> Result<(), Violation> {
        let mut finished = 0;
        for entry in taken.iter_mut() {
            if let Entry::Op(change) = entry {
                self.apply(change, true)?;
                self.done.data_entries += 1;
            } else if !self.handle(entry)? {
                break;
            }
            finished += 1;
            if !self.charge_step() {
                break;
            }
        }
        taken.drain(..finished);
        Ok(())
    }

    /// Charges one step and the buffers that it visited. Returns whether the run may go on.
    #[inline]
    fn charge_step(&mut self) -> bool {
        let work = 1 + mem::take(&mut self.fanout.work);
        self.cx.charge(u32::try_from(work).unwrap_or(u32::MAX));
        self.cx.has_budget()
    }

    /// Returns `false` if the budget ended inside a batch.
    fn handle(&mut self, entry: &mut Entry) -> Result<bool, Violation> {
        let is_charged = matches!(entry, Entry::Batch(_));
        if let Entry::Batch(changes) | Entry::Learned(changes) = entry {
            let is_finished = self.apply_batch(changes, is_charged)?;
            self.done.data_entries += u32::from(is_finished && is_charged);
            return Ok(is_finished);
        }
        match mem::replace(entry, Entry::Closed(Timestamp::ZERO)) {
            Entry::Op(_) | Entry::Batch(_) | Entry::Learned(_) => {}
            Entry::Sst(sst) => {
                self.done.data_entries += 1;
                self.apply_sst(sst)?;
            }
            Entry::Closed(closed) => {
                let advance = self.tracker.forward_closed(closed);
                self.publish(advance)?;
            }
            Entry::Initialise => {
                let advance = self.tracker.initialise();
                self.publish(advance)?;
            }
            Entry::Register(outbox) => {
                self.done.requests += 1;
                self.flags.untidy |= outbox.is_scanning();
                self.fanout.register(outbox, self.tracker.resolved());
            }
            Entry::Disconnect(request) => {
                self.done.requests += 1;
                self.fanout.disconnect(&request.span, &request.reason);
            }
            Entry::Sync(marker) => {
                self.done.requests += 1;
                self.fanout.flush();
                self.range.release(mem::take(&mut self.fanout.freed_bytes));
                marker.complete(Ok(()));
            }
            Entry::Unregister(outbox) => self.fanout.unregister(&outbox),
            Entry::Spawn(job) => self.range.spawn(job),
            Entry::PushFinished => self.flags.pushing = false,
        }
        Ok(true)
    }

    fn apply_batch(
        &mut self,
        changes: &mut vec::IntoIter<Change>,
        is_charged: bool,
    ) -> Result<bool, Violation> {
        while let Some(mut change) = changes.next() {
            self.apply(&mut change, is_charged)?;
            if changes.len() > 0 && !self.charge_step() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Only changes that emit nothing come without a charge.
    #[inline(always)]
    fn apply(&mut self, change: &mut Change, is_charged: bool) -> Result<(), Violation> {
        let raised = match change {
            Change::Write(write) => {
                let raised = self.tracker.apply_write(write.timestamp(), write.txn())?;
                self.fanout.value(write)?;
                raised
            }
            Change::DeleteRange(RangeDeletion { span, timestamp }) => {
                self.apply_deletion(span.clone(), *timestamp)?;
                None
            }
            _ => {
                self.fanout.freed_bytes += if is_charged { change.charge() } else { 0 };
                self.tracker.apply(change)?
            }
        };
        self.publish(Ok(raised))
    }

    fn apply_deletion(&mut self, span: Span, timestamp: Timestamp) -> Result<(), Violation> {
        self.tracker.check_write(timestamp)?;
        if !self.range.span.contains(&span) {
            return Err(Violation::DeletionOutsideSpan { span });
        }
        self.fanout
            .spanning(&span.clone(), Event::DeleteRange { span, timestamp });
        Ok(())
    }

    fn apply_sst(&mut self, sst: Sst) -> Result<(), Violation> {
        self.tracker.check_write(sst.timestamp)?;
        if sst.data.is_empty() {
            return Err(Violation::EmptySst);
        }
        self.fanout.spanning(&sst.span.clone(), Event::Sst(sst));
        Ok(())
    }

    #[inline]
    fn publish(&mut self, advance: Advance) -> Result<(), Violation> {
        if let Some(resolved) = advance? {
            self.fanout.checkpoint(resolved);
        }
        Ok(())
    }
}
