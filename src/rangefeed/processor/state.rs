use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use super::closing::Closing;
use super::fanout::{Delivery, Fanout};
use super::jobs;
use super::pacing::Pacer;
use super::resolved::Tracker;
use super::routes::{PAGE, Routes};
use super::run::{Flags, Run};
use crate::kv::{Pusher, Timestamp};
use crate::prefetch::Hint;
use crate::rangefeed::error::Error;
use crate::rangefeed::filter::Filter;
use crate::rangefeed::outbox::{Ending, Outbox};
use crate::rangefeed::range::{Done, Entry, Next, Range, Stage};
use crate::{Context, Events, Processor};

/// Of a longer queue, the CPU fetches the rest by itself.
const PREFETCHED_ENTRIES: usize = 16;

/// A processor's state when it answered [`Rangefeed::status`](crate::rangefeed::Rangefeed::status).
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

pub(crate) struct RangeProcessor {
    range: Arc<Range>,
    /// The front of the FIFO, taken from the range in one swap.
    taken: VecDeque<Entry>,
    /// In the buffer that the writer fills.
    next_entry: Hint,
    routes: Routes,
    deliveries: Vec<Delivery>,
    tracker: Tracker,
    pusher: Arc<dyn Pusher>,
    pacer: Pacer,
    flags: Flags,
    /// Set while tidying takes several runs.
    tidied_up_to: Option<Arc<Outbox>>,
    closing: Option<Box<Closing>>,
}

impl RangeProcessor {
    pub(crate) fn new(range: Arc<Range>, closed: Timestamp, pusher: Arc<dyn Pusher>) -> Self {
        Self {
            range,
            taken: VecDeque::new(),
            next_entry: Hint::default(),
            routes: Routes::default(),
            tracker: Tracker::new(closed),
            pusher,
            pacer: Pacer::default(),
            flags: Flags::default(),
            deliveries: Vec::new(),
            tidied_up_to: None,
            closing: None,
        }
    }

    pub(crate) fn status(&self) -> Status {
        Status {
            registrations: self.range.registrations.count(),
            filter: self.range.registrations.filter(),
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
        // On a range that is seldom written, each of these would be a cache miss of its own.
        self.range.prefetch();
        self.next_entry.prefetch();
        self.routes.prefetch();
        if let Err(reason) = self.range.inbox.begin_run(&mut self.taken) {
            return Next::End(reason);
        }
        self.next_entry = Hint::new(self.taken.as_slices().0.as_ptr());
        for entry in self.taken.iter().take(PREFETCHED_ENTRIES) {
            Hint::new(entry).prefetch();
        }
        let mut run = Run {
            range: &self.range,
            tracker: &mut self.tracker,
            flags: &mut self.flags,
            fanout: Fanout::new(&self.range, &mut self.routes, &mut self.deliveries),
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
        let lingers = lingers || !self.deliveries.is_empty();
        let next = self
            .range
            .inbox
            .end_run(self.range.pool(), done, &mut self.taken, lingers);
        if !self.flags.busy && matches!(next, Next::Rest) {
            self.shrink_queue();
        }
        next
    }

    fn shrink_queue(&mut self) {
        if self.taken.is_empty() {
            self.taken = VecDeque::new();
        }
        self.range.inbox.shrink();
        self.tracker.shrink();
    }

    fn push_old_transactions(&mut self) {
        if self.flags.pushing || !self.has_transactions() {
            return;
        }
        let store = &self.range.store;
        let now = store.clock.now();
        let old = (self.tracker).older_than(now.saturating_sub(store.settings.push_age));
        if !old.is_empty() {
            self.flags.pushing = true;
            let (range, pusher) = (Arc::clone(&self.range), Arc::clone(&self.pusher));
            store
                .host_calls
                .spawn(self.range.id, jobs::push(range, pusher, old, now));
        }
    }

    fn has_transactions(&self) -> bool {
        self.tracker.is_initialised() && self.tracker.transactions() > 0
    }

    /// Frees the buffers of a range that has gone idle, and cuts off stalled catch-up scans.
    /// Returns `false` if the budget ended first.
    fn tidy(&mut self, cx: &mut Context<'_>) -> bool {
        if self.tidied_up_to.is_none() {
            self.flags.untidy = mem::take(&mut self.flags.busy);
            self.flags.is_idle = !self.flags.untidy;
            if self.flags.is_idle {
                self.shrink_queue();
            }
        }
        let (store, flags) = (&self.range.store, &mut self.flags);
        let now = store.now();
        loop {
            let last = self
                .routes
                .index
                .visit_page(self.tidied_up_to.as_ref(), PAGE, |outbox| {
                    cx.charge(1);
                    flags.untidy |= flags.is_idle && outbox.shrink();
                    flags.untidy |= outbox.is_scanning();
                    if let Some(since) = outbox.scan_stalled_since(now)
                        && Duration::from_nanos(now.saturating_sub(since))
                            >= store.settings.catch_up_patience
                        && store.permits.is_exhausted()
                    {
                        self.range
                            .end_stream(outbox, Error::SlowConsumer, Ending::Abort);
                    }
                });
            self.tidied_up_to = last.cloned();
            if self.tidied_up_to.is_none() || !cx.has_budget() {
                return self.tidied_up_to.is_none();
            }
        }
    }

    /// Ends the registrations while `has_budget`. Returns whether all have ended.
    fn close(&mut self, fallback: Error, mut has_budget: impl FnMut() -> bool) -> bool {
        let closing = self.closing.get_or_insert_with(|| {
            Box::new(Closing::begin(
                &self.range,
                fallback,
                mem::take(&mut self.taken),
            ))
        });
        while closing.step(&self.range, &mut self.routes) {
            if !has_budget() {
                return false;
            }
        }
        true
    }

    fn close_within_budget(&mut self, fallback: Error, cx: &mut Context<'_>) -> Events {
        let has_budget = || {
            cx.charge(1);
            cx.has_budget()
        };
        match self.close(fallback, has_budget) {
            true => Events::STOPPED,
            false => Events::QUEUED_DATA,
        }
    }
}

impl Processor for RangeProcessor {
    // The scheduler itself runs requests, ahead of this.
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        if events.contains(Events::STOPPED) {
            let refusal = cx.handle().check(cx.id()).err();
            self.close(refusal.map_or(Error::Closed, Error::from), || true);
            return Events::empty();
        }
        if self.closing.is_some() {
            return self.close_within_budget(Error::Closed, cx);
        }
        let mut unfinished = Events::empty();
        if events.contains(Events::QUEUED_DATA) {
            match self.drain(cx) {
                Next::Rest => {}
                Next::RunAgain => unfinished = Events::QUEUED_DATA,
                Next::End(reason) => return self.close_within_budget(reason, cx),
            }
        }
        // Begun even with the budget spent: under steady writes it always is.
        if events.contains(Events::PUSH_TXN) {
            if self.tidied_up_to.is_none() {
                self.flags.tick_requested = false;
                self.push_old_transactions();
            }
            if (self.flags.untidy || self.tidied_up_to.is_some()) && !self.tidy(cx) {
                return unfinished | Events::PUSH_TXN;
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
        let fallback = match refusal {
            Err(crate::Error::ShuttingDown) if !thread::panicking() => Error::Unavailable,
            _ => Error::Panicked,
        };
        self.close(fallback, || true);
    }
}
