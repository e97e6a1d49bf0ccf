//! Everything that handles, workers and service threads have in common, and the life of a
//! processor from its reservation to its retirement, which touches all of it.

use std::mem::take;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

use crossbeam_utils::CachePadded;

use super::attachments::Attachments;
use super::blocking::BlockingLane;
use super::clock::{Clock, Nanos};
use super::config::Config;
use super::group::GroupNumber;
use super::join::Joiners;
use super::observe::Status;
use super::queue::{ReadyQueue, ShardOwner};
use super::report::{Payload, Reporter, contain};
use super::stopwatch::Stopwatch;
use super::table::{Departure, MAX_PROCESSORS, Post, Registry, Reserved, Running, Table};
use super::time::Timers;
use super::{Error, Events, Group, Processor, ProcessorId, ProcessorOptions};
use crate::sync::{AtomicBool, Mutex, Ordering};

/// A shutdown stops this many processors before it returns, whatever its deadline.
const FEWEST_STOPS: usize = 16_384;

pub(crate) struct Shared {
    pub(crate) ready: ReadyQueue,
    pub(crate) config: Config,
    pub(crate) stopwatch: Stopwatch,
    pub(crate) statuses: Box<[CachePadded<Status>]>,
    pub(crate) registry: Registry<Joiners>,
    pub(crate) attachments: Attachments,
    pub(crate) timers: Timers,
    pub(crate) blocking: CachePadded<BlockingLane>,
    pub(crate) reporter: Reporter,
    pub(crate) mailbox_refusals: CachePadded<AtomicU64>,
    /// The blocks of slots that a shutdown had no time to stop, for the timer thread.
    unstopped: Mutex<Option<Range<u32>>>,
    /// The shutdown has dropped the last processor, and the threads may end.
    finished: AtomicBool,
}

impl Shared {
    /// Also returns the right to own each shard.
    pub(crate) fn new(config: Config, clock: Clock, reporter: Reporter) -> (Self, Vec<ShardOwner>) {
        let (workers, limit) = (config.workers, config.max_processors.min(MAX_PROCESSORS));
        let stopwatch = match clock.is_virtual() {
            true => Stopwatch::nominal(),
            false => Stopwatch::real(),
        };
        let (ready, owners) = ReadyQueue::new(Table::new(limit, workers), workers, clock);
        let shared = Self {
            stopwatch,
            statuses: (0..workers).map(|_| CachePadded::default()).collect(),
            registry: Registry::new(limit, workers),
            attachments: Attachments::new(&ready.table),
            timers: Timers::new(&ready.table, workers, config.max_timers, config.tick_period),
            blocking: CachePadded::new(BlockingLane::new(&config)),
            reporter,
            mailbox_refusals: CachePadded::default(),
            unstopped: Mutex::default(),
            finished: AtomicBool::new(false),
            ready,
            config,
        };
        (shared, owners)
    }

    pub(crate) fn reserve(
        &self,
        options: ProcessorOptions,
    ) -> Result<(Reserved, ProcessorId), Error> {
        let ready = &self.ready;
        if let Some(group) = &options.group {
            group.number_in(&ready.groups)?;
        }
        let (shard, epoch) = (
            self.registry.choose_shard(options.shard),
            ready.epochs.current(),
        );
        let make_room = |shard, slots| ready.make_room(shard, slots);
        let (reserved, id) = self
            .registry
            .reserve(&ready.table, shard, epoch, make_room)?;
        // The rest fails only if all processors have just been stopped, when it no longer matters.
        if ready.epochs.current() != epoch {
            // The sweep may have passed this slot. The post merges, as the turn is the reservation's.
            let _ = ready.claim(id, Post::RECHECK);
        }
        let _ = self.apply(id, options);
        Ok((reserved, id))
    }

    fn apply(&self, id: ProcessorId, options: ProcessorOptions) -> Result<(), Error> {
        if let Some(name) = options.name {
            self.attachments.edit(&self.ready.table, id)?.name = Some(name);
        }
        if let Some(group) = options.group {
            self.set_group(id, group)?;
        }
        if options.priority {
            self.set_priority(id, true)?;
        }
        if options.ticks {
            self.timers.set_ticks(&self.ready, id, true)?;
        }
        Ok(())
    }

    /// Starts a processor, at once if something was posted to its reservation. If that fails, the
    /// reservation is freed.
    pub(crate) fn start<P: Processor>(
        &self,
        reserved: Reserved,
        processor: P,
    ) -> Result<(), Error> {
        let table = &self.ready.table;
        let number = table.vtables.number::<P>().ok_or(Error::TooManyProcessors);
        let number = match number.and_then(|number| self.registry.admit().map(|()| number)) {
            Ok(number) => number,
            Err(refusal) => {
                self.abandon(reserved);
                return Err(refusal);
            }
        };
        let runnable = table.install(reserved, processor, &number);
        let state = runnable.slot().snapshot();
        if let Some(runnable) = runnable.finish(state) {
            self.ready
                .claimed(runnable, state.is_priority())
                .enqueue_at_home();
        }
        Ok(())
    }

    pub(crate) fn set_group(&self, id: ProcessorId, group: Group) -> Result<(), Error> {
        let number = group.number_in(&self.ready.groups)?;
        let mut attachment = self.attachments.edit(&self.ready.table, id)?;
        self.ready.groups.assign(id.index, number);
        if attachment.has_jobs {
            self.blocking.set_group(id, number);
        }
        attachment.group = Some(group);
        Ok(())
    }

    pub(crate) fn set_priority(&self, id: ProcessorId, priority: bool) -> Result<(), Error> {
        let (table, lane) = (&self.ready.table, &self.ready.priority);
        let mut attachment = self.attachments.edit(table, id)?;
        if priority && !std::mem::replace(&mut attachment.has_priority_place, true) {
            lane.add_place();
        }
        lane.set_member(table.home(id.index), id, priority);
        let accepts = table.slot_of(id)?.set_priority(id.generation, priority);
        accepts.then_some(()).ok_or_else(|| table.refusal())
    }

    /// Frees a reservation that will never start.
    pub(crate) fn abandon(&self, reserved: Reserved) {
        let departure = self.clear_away(self.ready.table.abandon(reserved));
        self.release(std::iter::once(departure));
    }

    pub(crate) fn release(&self, departures: impl Iterator<Item = Departure>) {
        let mut joined = Vec::new();
        let take_joiners = |all: &mut Joiners, id| joined.extend(all.remove_entry(&id));
        let is_last = (self.registry).release(&self.ready.table, departures, take_joiners);
        for (id, joiners) in joined {
            for joiner in joiners {
                self.on_behalf_of(id, move || joiner.answer(Ok(())));
            }
        }
        if is_last {
            self.finish();
        }
    }

    /// Drops a processor (if the slot got one) and all that hangs on it.
    #[inline(always)]
    pub(crate) fn clear_away(&self, mut running: Running<'_>) -> Departure {
        let (state, slot) = (running.close(), running.slot());
        let id = self.ready.table.id(slot.index(), state.generation());
        let was_admitted = slot.has_processor();
        if state.is_attached() {
            self.refuse_waiting_work(id);
        }
        self.on_behalf_of(id, || running.drop_processor());
        // Kept until here, so that reports of the `Drop` have the name.
        if state.is_attached() {
            self.detach(id);
        }
        Departure::new(running, was_admitted)
    }

    /// Ends a stopped processor's timers, requests and jobs.
    fn refuse_waiting_work(&self, id: ProcessorId) {
        self.timers.forget(&self.ready.table, id);
        let Some(mut attachment) = self.attachments.get(id) else {
            return;
        };
        let (mut requests, has_jobs) = (take(&mut attachment.requests), attachment.has_jobs);
        drop(attachment);
        let refusal = self.ready.table.refusal();
        while let Some(request) = requests.pop() {
            self.on_behalf_of(id, || request.refuse(refusal));
        }
        if has_jobs {
            for job in self.blocking.remove_all(id) {
                self.on_behalf_of(id, || job.refuse(refusal));
            }
        }
    }

    fn detach(&self, id: ProcessorId) {
        let attachment = self.attachments.get(id);
        let Some(attachment) = attachment.map(|mut attachment| take(&mut *attachment)) else {
            return;
        };
        self.ready.groups.assign(id.index, GroupNumber::DEFAULT);
        if attachment.has_priority_place {
            let lane = &self.ready.priority;
            lane.set_member(self.ready.table.home(id.index), id, false);
            lane.remove_place();
        }
    }

    /// Runs user code that belongs to a processor but cannot harm its state.
    #[inline]
    pub(crate) fn on_behalf_of(&self, id: ProcessorId, user_code: impl FnOnce()) {
        if let Err(payload) = contain(user_code) {
            self.report_panic(id, payload);
        }
    }

    #[cold]
    pub(crate) fn report_panic(&self, id: ProcessorId, payload: Payload) {
        self.reporter
            .panicked(Some(id), self.attachments.name(id), payload);
    }

    /// Starts the shutdown, which the workers complete. The processors that there is no time to
    /// stop by `deadline` are left to the timer thread. For the pool's owner alone to call.
    pub(crate) fn close(&self, deadline: Nanos) {
        if !self.ready.table.is_closed() {
            self.registry.close(&self.ready.table);
            self.stop_blocks(self.ready.table.block_numbers(), deadline);
        }
    }

    /// For the timer thread.
    pub(crate) fn go_on_closing(&self) {
        let unstopped = self.unstopped.lock().take();
        if let Some(blocks) = unstopped {
            self.stop_blocks(blocks, Nanos::MAX);
        }
    }

    /// The slots, not the queues: a producer may hold a turn that it has yet to push.
    /// See the `shutdown_with_a_post_in_flight` model.
    fn stop_blocks(&self, mut blocks: Range<u32>, deadline: Nanos) {
        let (ready, mut stopped) = (&self.ready, 0);
        while let Some(block) = blocks.next() {
            stopped += ready.post_to(ready.table.occupied_in(block), Events::STOPPED);
            if stopped >= FEWEST_STOPS && ready.clock.now() >= deadline {
                *self.unstopped.lock() = Some(blocks);
                return self.timers.alarm.ring();
            }
        }
        ready.epochs.close();
        if self.registry.end_closing() {
            self.finish();
        }
    }

    fn finish(&self) {
        self.finished.store(true, Ordering::Release);
        self.ready.sleep.wake_all();
        self.timers.alarm.ring();
        self.blocking.wake_all();
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finished.load(Ordering::Acquire)
    }

    /// Ends a shutdown by answering what still waits on reservations that never started.
    pub(crate) fn refuse_all_waiting_work(&self) {
        let table = &self.ready.table;
        for slot in table
            .occupied()
            .filter(|slot| slot.snapshot().is_attached())
        {
            self.refuse_waiting_work(table.occupant(slot));
        }
    }
}
