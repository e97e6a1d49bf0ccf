//! A range's shared state, and what has to follow a change of its parts.

use std::collections::VecDeque;
use std::sync::Arc;

use super::entry::Entry;
use super::inbox::{Announcement, Inbox, Stage};
use super::registrations::{DepartureHook, Registrations};
use crate::kv::Span;
use crate::prefetch::{prefetch, prefetch_shared};
use crate::rangefeed::background::Job;
use crate::rangefeed::catch_up::OpenScan;
use crate::rangefeed::contain::{Guard, wake};
use crate::rangefeed::error::Error;
use crate::rangefeed::memory::{Backlog, Holder, Holders, Pool};
use crate::rangefeed::outbox::{Duties, Ending, Outbox};
use crate::rangefeed::store::Store;
use crate::{Events, ProcessorId};

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Limits {
    pub priority: bool,
    pub buffer_capacity: usize,
    pub range_bytes: usize,
}

/// The inbox has the first cache line, and the constants that every op needs have the third.
#[repr(C, align(64))]
pub(crate) struct Range {
    pub inbox: Inbox,
    pub span: Span,
    pub store: Arc<Store<Range>>,
    pub id: ProcessorId,
    pub limits: Limits,
    pub registrations: Registrations,
}

impl Range {
    pub(crate) fn new(
        store: Arc<Store<Self>>,
        id: ProcessorId,
        span: Span,
        limits: Limits,
        on_departure: Option<DepartureHook>,
    ) -> Arc<Self> {
        let range = Arc::new(Self {
            inbox: Inbox::new(store.settings.queue_capacity, limits.range_bytes),
            registrations: Registrations::new(on_departure),
            store,
            id,
            limits,
            span,
        });
        range.holders().insert(&range);
        range
    }

    #[inline]
    pub(crate) fn prefetch(&self) {
        prefetch(self);
        prefetch_shared(&self.span);
        prefetch_shared(&self.store);
    }

    #[inline]
    pub(crate) fn pool(&self) -> &Pool {
        &self.store.pools[usize::from(self.limits.priority)]
    }

    pub(crate) fn holders(&self) -> &Holders<Self> {
        &self.store.holders[usize::from(self.limits.priority)]
    }

    /// Runs `job` in the blocking lane, unless the processor stops first.
    pub(crate) fn spawn(&self, job: Job) {
        self.store.ticker.spawn(self.id, job);
    }

    /// Queues an entry that is not data. It never waits.
    pub(crate) fn send(&self, entry: Entry) -> Result<(), Error> {
        self.announce(self.inbox.send(entry)?)
    }

    #[inline]
    pub(crate) fn announce(&self, Announcement(is_due): Announcement) -> Result<(), Error> {
        if !is_due {
            return Ok(());
        }
        let posted = self.store.scheduler.schedule(self.id, Events::QUEUED_DATA);
        posted.map_err(|error| self.end(error.into(), Stage::Failed))
    }

    /// Refuses all further entries and has the processor end. Returns the reason that stands.
    pub(crate) fn end(&self, reason: Error, stage: Stage) -> Error {
        let standing = self.inbox.end(reason, stage);
        // An error means that `STOPPED` is on its way.
        let _ = self.store.scheduler.schedule(self.id, Events::QUEUED_DATA);
        standing
    }

    pub(crate) fn release(&self, bytes: usize) {
        self.pool().release(self.inbox.release(bytes));
    }

    /// Returns the budget, and appends the queue to `unhandled`. The result is the reason that
    /// stands, or `fallback` if none has been given.
    pub(crate) fn close(&self, fallback: Error, unhandled: &mut VecDeque<Entry>) -> Error {
        self.holders().remove(self.id);
        self.inbox
            .close(self.pool(), self.limits.range_bytes, fallback, unhandled)
    }

    /// Adds an outbox whose serial is the highest so far.
    pub(crate) fn register(&self, outbox: &Arc<Outbox>) -> Result<(), Error> {
        // The list comes first: if `close` misses the outbox there, `send` fails.
        self.registrations.push(outbox);
        let sent = self.send(Entry::Register(Arc::clone(outbox)));
        sent.inspect_err(|_| self.registrations.withdraw(outbox))
    }

    pub(crate) fn end_stream(
        self: &Arc<Self>,
        outbox: &Arc<Outbox>,
        reason: Error,
        ending: Ending,
    ) {
        self.perform(outbox, outbox.end(reason, ending));
    }

    /// Does what a change of `outbox` has left to do.
    #[inline]
    pub(crate) fn perform(self: &Arc<Self>, outbox: &Arc<Outbox>, duties: Duties) {
        if duties.freed_bytes != 0 {
            self.release(duties.freed_bytes);
        }
        if let Some(scan) = duties.resume {
            self.resume(outbox, scan);
        }
        if let Some(is_empty) = duties.departed {
            self.depart(outbox, is_empty);
        }
        wake(duties.waker);
    }

    /// Notes that a registration has ended, and `is_empty` if it holds no events. It is idempotent.
    fn depart(self: &Arc<Self>, outbox: &Arc<Outbox>, is_empty: bool) {
        if self.registrations.depart(outbox, is_empty) {
            // A processor that has ended has no index to clean.
            let _ = self.send(Entry::Unregister(Arc::clone(outbox)));
            self.call_hook(self.registrations.queue_hook());
        }
    }

    pub(crate) fn call_hook(self: &Arc<Self>, hook: Option<DepartureHook>) {
        let Some(hook) = hook else { return };
        let range = Arc::clone(self);
        let job: Job = Box::new(move || {
            range.registrations.begin_hook();
            let _again = Guard::new(|| range.call_hook(range.registrations.end_hook()));
            hook();
        });
        self.store.host_calls.spawn(self.store.ticker.id(), job);
    }

    /// Reads the scan's next page in the blocking lane. No thread waits for the consumer.
    pub(crate) fn resume(self: &Arc<Self>, outbox: &Arc<Outbox>, scan: Box<OpenScan>) {
        let (range, stream) = (Arc::clone(self), Arc::clone(outbox));
        // A scan can outlive its processor, and then nobody else would tell it of a shutdown.
        let never_run = Guard::new(move || {
            let reason = range.inbox.error().unwrap_or(Error::Unavailable);
            range.end_stream(&stream, reason, Ending::Abort);
        });
        let (range, stream) = (Arc::clone(self), Arc::clone(outbox));
        let owner = scan.owner.as_ref().map_or(self.id, |owner| owner.id);
        let job = move || {
            never_run.defuse();
            range.read_page(&stream, scan);
        };
        self.store.ticker.spawn_outliving(owner, Box::new(job));
    }

    fn read_page(self: &Arc<Self>, outbox: &Arc<Outbox>, mut open: Box<OpenScan>) {
        if !outbox.is_scanning() {
            return;
        }
        let on_panic = Guard::new(|| self.end_stream(outbox, Error::Panicked, Ending::Abort));
        let page = open.scan.next_page(self.store.settings.scan_page_bytes);
        let mut unfinished = matches!(&page, Ok(page) if !page.is_last).then_some(open);
        on_panic.defuse();
        match page {
            Ok(mut page) => {
                let duties = outbox.push_page(&mut page.events, &mut unfinished);
                self.perform(outbox, duties);
            }
            Err(error) => self.end_stream(outbox, error, Ending::Abort),
        }
    }
}

impl Holder for Range {
    fn id(&self) -> ProcessorId {
        self.id
    }

    fn now(&self) -> u64 {
        self.store.now()
    }

    fn memory_used(&self) -> usize {
        self.limits.range_bytes - self.inbox.free_bytes()
    }

    fn backlogs(&self) -> Vec<Backlog> {
        let outboxes = self.registrations.outboxes();
        outboxes.iter().filter_map(|it| it.backlog()).collect()
    }

    fn evict(self: &Arc<Self>, then: Backlog) -> bool {
        let is_stalled = |outbox: &Arc<Outbox>| {
            let backlog = outbox.backlog();
            backlog.is_some_and(|now| now.since == then.since && now.bytes >= then.bytes)
        };
        let stalled = self.registrations.get(then.serial).filter(is_stalled);
        let evict = |outbox| self.end_stream(&outbox, Error::SlowConsumer, Ending::Evict);
        stalled.map(evict).is_some()
    }
}
