//! The way in, from any thread.

use std::fmt;
use std::sync::atomic::Ordering;
use std::task::{Wake, Waker};
use std::time::Duration;

use super::observe::{ProcessorInfo, Profile, Recording, list_processors};
use super::role::Role;
use super::shared::Shared;
use super::table::Post;
use super::{
    Cancellation, Context, Error, Events, Group, GroupOptions, Processor, ProcessorId,
    ProcessorOptions, Reply, Reservation, Timer, blocking, request,
};
use crate::sync::Arc;

/// Registers, schedules and stops processors. Cheap to clone, and safe to use inside a run.
///
/// A handle may outlive its [`Scheduler`](crate::Scheduler); its calls then return
/// [`Error::ShuttingDown`].
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

impl Handle {
    pub(crate) fn new(shared: Shared) -> Self {
        Self(Arc::new(shared))
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.0
    }

    /// Adds a processor. It runs when it is scheduled, and not before.
    ///
    /// # Errors
    ///
    /// [`Error::TooManyProcessors`] or [`Error::ShuttingDown`]. The processor is then dropped
    /// without a run.
    pub fn register(&self, processor: impl Processor) -> Result<ProcessorId, Error> {
        self.register_with(ProcessorOptions::new(), processor)
    }

    /// Adds a processor with a name, a group, priority, ticks or a shard.
    ///
    /// # Errors
    ///
    /// As [`register`](Self::register), or [`Error::ForeignGroup`].
    pub fn register_with(
        &self,
        options: ProcessorOptions,
        processor: impl Processor,
    ) -> Result<ProcessorId, Error> {
        // Not through a `Reservation`, whose handle would be one more count for all threads to share.
        let (reserved, id) = self.0.reserve(options)?;
        self.0.start(reserved, processor).map(|()| id)
    }

    /// Gets an ID now, for a processor that is built afterwards.
    ///
    /// # Errors
    ///
    /// As [`register_with`](Self::register_with).
    #[inline]
    pub fn reserve(&self, options: ProcessorOptions) -> Result<Reservation, Error> {
        Reservation::new(self, options)
    }

    /// Makes a [`Group`], which shares the pool's time with the others.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidShares`], [`Error::TooManyGroups`] or [`Error::ShuttingDown`].
    pub fn create_group(&self, options: GroupOptions) -> Result<Group, Error> {
        if self.0.ready.table.is_closed() {
            return Err(Error::ShuttingDown);
        }
        Group::create(&self.0.ready.groups, options)
    }

    /// The group of the processors that were given no other. It starts with 100 shares.
    pub fn default_group(&self) -> Group {
        Group::default_of(&self.0.ready.groups)
    }

    /// Moves a processor to a group, from its next run on. One that is waiting moves when it has
    /// reached the front of its old group's queue.
    ///
    /// # Errors
    ///
    /// As [`schedule`](Self::schedule), or [`Error::ForeignGroup`].
    pub fn set_group(&self, id: ProcessorId, group: &Group) -> Result<(), Error> {
        self.0.set_group(id, group.clone())
    }

    /// Moves a processor into or out of the [priority lane](ProcessorOptions::priority), from the
    /// next time that it is queued.
    ///
    /// # Errors
    ///
    /// As [`schedule`](Self::schedule).
    pub fn set_priority(&self, id: ProcessorId, priority: bool) -> Result<(), Error> {
        self.0.set_priority(id, priority)
    }

    /// Raises `events` on a processor, without a lock or an allocation.
    ///
    /// After `Ok`, a run starts that sees the flags and all that this thread wrote before the
    /// call, unless the processor panics first. Empty flags cause no run.
    ///
    /// # Errors
    ///
    /// [`Error::Gone`], [`Error::ShuttingDown`] or [`Error::ForeignId`].
    #[inline(always)]
    pub fn schedule(&self, id: ProcessorId, events: Events) -> Result<(), Error> {
        self.0.ready.schedule(id, events)
    }

    /// Schedules each of `ids`, faster than one by one. Skips those that
    /// [`schedule`](Self::schedule) would refuse, and returns how many accepted.
    pub fn schedule_many(&self, ids: &[ProcessorId], events: Events) -> usize {
        if events.is_empty() {
            return ids.iter().filter(|&&id| self.check(id).is_ok()).count();
        }
        self.0.ready.post_many(ids, Post::events(events))
    }

    /// Schedules every processor registered so far. The workers do the work: the caller takes turns
    /// with other broadcasters and pays only for the priority processors, unless it sends
    /// [`Events::STOPPED`]. One that is stopped but has yet to have its last run may get the flags
    /// too. Once a shutdown has stopped them all it does nothing.
    pub fn broadcast(&self, events: Events) {
        self.0.ready.broadcast(events);
    }

    /// Stops a processor, without waiting. It gets one last run, with [`Events::STOPPED`] and
    /// any pending flags, and is then dropped.
    ///
    /// # Errors
    ///
    /// As [`schedule`](Self::schedule); a second stop is [`Error::Gone`].
    pub fn stop(&self, id: ProcessorId) -> Result<(), Error> {
        self.schedule(id, Events::STOPPED)
    }

    /// Whether the processor accepts events at this moment.
    ///
    /// # Errors
    ///
    /// As [`schedule`](Self::schedule).
    #[inline]
    pub fn check(&self, id: ProcessorId) -> Result<(), Error> {
        self.0.ready.check(id)
    }

    /// A waker that schedules `events`, so that a processor can poll futures. It does nothing once
    /// the processor is gone.
    pub fn waker(&self, id: ProcessorId, events: Events) -> Waker {
        Waker::from(Arc::new(Scheduling {
            handle: self.clone(),
            id,
            events,
        }))
    }

    /// Runs `request` on a processor's state, on a worker and between its runs.
    ///
    /// Requests run in order, and those accepted before a stop run before the last run. The
    /// processor is not woken; `request` can do that through its [`Context`]. A panic in
    /// `request` retires the processor.
    ///
    /// ```
    /// use turnwheel::{Context, Events, Processor, Scheduler};
    ///
    /// struct Range {
    ///     applied: u64,
    /// }
    /// # impl Processor for Range {
    /// #     fn run(&mut self, _: Events, _: &mut Context<'_>) -> Events { Events::empty() }
    /// # }
    ///
    /// let scheduler = Scheduler::builder().build()?;
    /// let handle = scheduler.handle();
    /// let id = handle.register(Range { applied: 7 })?;
    /// let reply = handle.request(id, |range: &mut Range, _| range.applied)?;
    /// assert_eq!(reply.wait()?, 7); // or `reply.await`
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`schedule`](Self::schedule), or [`Error::TooManyRequests`]. The [`Reply`] gives
    /// [`Error::WrongType`] if the processor is not a `P`.
    pub fn request<P: Processor, R: Send + 'static>(
        &self,
        id: ProcessorId,
        request: impl FnOnce(&mut P, &mut Context<'_>) -> R + Send + 'static,
    ) -> Result<Reply<R>, Error> {
        request::send(&self.0, id, request)
    }

    /// Resumes or pauses a processor's [`Events::TICK`], which comes once per
    /// [`tick_period`](crate::Builder::tick_period) at a phase of the processor's own.
    /// A paused processor costs nothing. One tick may already be on its way.
    ///
    /// # Errors
    ///
    /// As [`schedule`](Self::schedule).
    pub fn set_ticks(&self, id: ProcessorId, on: bool) -> Result<(), Error> {
        self.0.timers.set_ticks(&self.0.ready, id, on)
    }

    /// Schedules `events` once `delay` has passed. The timer ends with its processor. A delay of 10 ms
    /// or more may be lengthened by up to 0.1 ms, which saves reading the clock.
    ///
    /// # Errors
    ///
    /// As [`schedule`](Self::schedule), or [`Error::TooManyTimers`].
    #[inline]
    pub fn schedule_after(
        &self,
        id: ProcessorId,
        events: Events,
        delay: Duration,
    ) -> Result<Timer, Error> {
        self.0
            .timers
            .start(&self.0.ready, &self.0.stopwatch, id, events, delay)
    }

    /// Cancels a timer. True if it was still pending, and so will never fire.
    pub fn cancel_timer(&self, timer: Timer) -> bool {
        self.0.timers.cancel(&self.0.ready.table, timer)
    }

    /// Moves a pending timer to `delay` from now. The same [`Timer`] still names it. Putting a timer
    /// off, as for an election timeout, is cheaper than cancelling it and setting another. The delay
    /// may be lengthened as in [`schedule_after`](Self::schedule_after).
    ///
    /// # Errors
    ///
    /// [`Error::TimerEnded`] if it is no longer pending; set a new one then. Otherwise as
    /// [`schedule`](Self::schedule).
    pub fn reset_timer(&self, timer: Timer, delay: Duration) -> Result<(), Error> {
        self.0
            .timers
            .reset(&self.0.ready, &self.0.stopwatch, timer, delay)
    }

    /// Runs `job` in the blocking lane, a capped pool of unpinned threads, and then schedules
    /// `when_done` on `owner`. The [`Reply`] is ready by then; dropping it cancels nothing.
    ///
    /// When the owner stops, a job that is still waiting is dropped, and one that is running can
    /// tell from its [`Cancellation`]. A panic is reported and given to the reply.
    ///
    /// Groups share the lane by time, and a group's owners take turns. A job that waits for or
    /// awaits the reply of a queued job runs that job itself, up to 32 deep. With a timeout it does not, and
    /// gets [`Error::WouldDeadlock`] if no other thread could.
    ///
    /// # Errors
    ///
    /// As [`schedule`](Self::schedule), or [`Error::TooManyJobs`].
    pub fn spawn_blocking<R: Send + 'static>(
        &self,
        owner: ProcessorId,
        when_done: Events,
        job: impl FnOnce(&Cancellation) -> R + Send + 'static,
    ) -> Result<Reply<R>, Error> {
        blocking::spawn(&self.0, owner, when_done, job)
    }

    /// The time since the scheduler was built. It is virtual in step mode.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.0.ready.clock.now())
    }

    /// Whether this thread may wait for a processor: not on a worker, and never in step mode.
    pub fn can_block(&self) -> bool {
        !self.0.ready.clock.is_virtual() && !Role::is_worker()
    }

    /// The number of workers.
    pub fn workers(&self) -> usize {
        self.0.config.workers
    }

    /// Counts and latencies since the scheduler was built. Reading them waits for no run.
    #[cfg(feature = "metrics")]
    pub fn metrics(&self) -> super::Metrics {
        super::Metrics::read(&self.0)
    }

    /// Blocks for `window`, and finds the processors that took the most time in it. Every run is
    /// timed meanwhile, and one that reaches beyond the window counts with its part inside.
    ///
    /// A worker keeps count of some 7,000 processors. If it runs more, it forgets the coolest, and a
    /// time may be short by up to 0.03% of the window for each worker.
    ///
    /// # Errors
    ///
    /// [`Error::WouldDeadlock`] on a worker or in step mode, [`Error::TooManyProfiles`], or
    /// [`Error::ShuttingDown`], which also ends the wait.
    pub fn profile(&self, window: Duration) -> Result<Profile, Error> {
        Profile::take(self, window)
    }

    /// Starts to record every run, for a viewer of Chrome's trace format such as Perfetto. It does
    /// not block. The recording stops growing at `max_bytes`, which counts as at least 1 KiB; a run
    /// takes about 100.
    ///
    /// # Errors
    ///
    /// [`Error::TooManyProfiles`] or [`Error::ShuttingDown`].
    pub fn record(&self, max_bytes: usize) -> Result<Recording, Error> {
        Recording::start(self, max_bytes)
    }

    /// Every processor, with its name, group, state and mailbox depth. They are read one after
    /// another while the pool goes on, and no run is waited for.
    pub fn processors(&self) -> Vec<ProcessorInfo> {
        list_processors(&self.0)
    }

    pub(crate) fn count_mailbox_refusal(&self) {
        self.0.mailbox_refusals.fetch_add(1, Ordering::Relaxed);
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("workers", &self.workers())
            .finish_non_exhaustive()
    }
}

struct Scheduling {
    handle: Handle,
    id: ProcessorId,
    events: Events,
}

impl Wake for Scheduling {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // A waker has no one to tell that its processor is gone.
        let _ = self.handle.schedule(self.id, self.events);
    }
}
