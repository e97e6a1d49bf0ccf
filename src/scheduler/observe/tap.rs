//! Hearing of every run, for as long as a profile or a recording wants to.
//!
//! While a worker's tap is off, it takes no lock and no branch for it: the tap only sets the bar
//! that a slot's note must reach for its run to be timed. The bar is a hint, and all else is locked.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::scheduler::clock::Nanos;
use crate::scheduler::shared::Shared;
use crate::scheduler::table::Slot;
use crate::scheduler::{Error, Handle, ProcessorId};
use crate::sync::Mutex;

/// The most profiles and recordings at one time.
const MAX_SINKS: usize = 64;

/// What a processor and its group are called.
#[derive(Default)]
pub(super) struct Names {
    pub(super) processor: Option<Arc<str>>,
    /// `None` too for a processor that was given no group.
    pub(super) group: Option<Arc<str>>,
}

impl Names {
    pub(super) fn of(shared: &Shared, id: ProcessorId) -> Self {
        let attachment = shared.attachments.get(id);
        attachment.map_or_else(Self::default, |attachment| Self {
            processor: attachment.name.clone(),
            group: (attachment.group.as_ref()).and_then(|group| group.shared_name()),
        })
    }
}

/// Takes one worker's runs, with their times on the stopwatch.
pub(super) trait Sink: Any + Send {
    fn add(&mut self, id: ProcessorId, names: &Names, start: Nanos, end: Nanos);

    /// Names must be looked up before a run, as the last run takes them with it.
    fn wants_names(&self) -> bool {
        false
    }

    fn is_full(&self) -> bool {
        false
    }
}

struct Outlet {
    key: u64,
    since: Nanos,
    sink: Box<dyn Sink>,
}

struct Run {
    id: ProcessorId,
    names: Names,
    start: Nanos,
}

impl Outlet {
    fn add(&mut self, run: &Run, end: Nanos) {
        let start = run.start.max(self.since);
        if end >= start {
            self.sink.add(run.id, &run.names, start, end);
        }
    }
}

#[derive(Default)]
struct Outlets {
    all: Vec<Outlet>,
    /// The run under way, if the worker is timing it.
    timed: Option<Run>,
}

pub(crate) struct Tap {
    bar: AtomicU32,
    outlets: Mutex<Outlets>,
}

impl Default for Tap {
    fn default() -> Self {
        Self {
            bar: AtomicU32::new(Slot::STAMPED_RUNS),
            outlets: Mutex::default(),
        }
    }
}

impl Tap {
    /// For `Slot::is_timed`.
    #[inline(always)]
    pub(crate) fn bar(&self) -> u32 {
        #[cfg(feature = "tracing")]
        if super::span::is_wanted() {
            return Slot::ALL_RUNS;
        }
        self.bar.load(Ordering::Relaxed)
    }

    /// Whether every run is to be timed.
    #[inline(always)]
    pub(crate) fn wants_all(&self) -> bool {
        self.bar() == Slot::ALL_RUNS
    }

    /// Says whether anyone listens, and `end_run` is due.
    pub(super) fn begin_run(&self, shared: &Shared, id: ProcessorId) -> bool {
        if self.bar.load(Ordering::Relaxed) != Slot::ALL_RUNS {
            return false;
        }
        let mut outlets = self.outlets.lock();
        let names = match outlets.all.iter().any(|outlet| outlet.sink.wants_names()) {
            true => Names::of(shared, id),
            false => Names::default(),
        };
        let start = shared.stopwatch.now();
        outlets.timed = Some(Run { id, names, start });
        true
    }

    /// `has_run` is false for a turn that found nothing to do.
    pub(super) fn end_run(&self, end: Nanos, has_run: bool) {
        let mut outlets = self.outlets.lock();
        if let Some(run) = outlets.timed.take().filter(|_| has_run) {
            (outlets.all.iter_mut()).for_each(|outlet| outlet.add(&run, end));
        }
        self.set_bar(&outlets);
    }

    fn set_bar(&self, outlets: &Outlets) {
        let bar = match outlets.all.iter().all(|outlet| outlet.sink.is_full()) {
            true => Slot::STAMPED_RUNS,
            false => Slot::ALL_RUNS,
        };
        self.bar.store(bar, Ordering::Relaxed);
    }

    /// Also gives the outlet what there has been of the run under way.
    fn remove(&self, key: u64, now: Nanos) -> Option<Outlet> {
        let mut outlets = self.outlets.lock();
        let place = outlets.all.iter().position(|outlet| outlet.key == key)?;
        let mut outlet = outlets.all.swap_remove(place);
        outlets.timed.iter().for_each(|run| outlet.add(run, now));
        self.set_bar(&outlets);
        Some(outlet)
    }
}

/// A run that its worker does not time, as it began before the tap was on.
struct Sighting {
    run: Run,
    /// The runs that its worker had completed.
    number: u64,
    last_seen: Nanos,
}

/// A sink on each worker's tap, until this is finished or dropped.
pub(super) struct Tapping {
    handle: Handle,
    key: u64,
    sightings: Vec<Option<Sighting>>,
}

impl Tapping {
    pub(super) fn start<S: Sink>(
        handle: &Handle,
        sink_for: impl Fn(usize) -> S,
    ) -> Result<Self, Error> {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        let (shared, key) = (handle.shared(), NEXT_KEY.fetch_add(1, Ordering::Relaxed));
        if shared.ready.table.is_closed() {
            return Err(Error::ShuttingDown);
        }
        let mut tapping = Self {
            handle: handle.clone(),
            key,
            sightings: shared.statuses.iter().map(|_| None).collect(),
        };
        for (worker, status) in shared.statuses.iter().enumerate() {
            let (sink, since) = (Box::new(sink_for(worker)), shared.stopwatch.now());
            let mut outlets = status.tap.outlets.lock();
            if outlets.all.len() == MAX_SINKS {
                return Err(Error::TooManyProfiles);
            }
            outlets.all.push(Outlet { key, since, sink });
            status.tap.set_bar(&outlets);
        }
        tapping.look();
        Ok(tapping)
    }

    /// Follows the untimed runs. Each counts from the first look that saw it to the last.
    pub(super) fn look(&mut self) {
        let shared = self.handle.shared();
        for (status, sighting) in shared.statuses.iter().zip(&mut self.sightings) {
            // While this is held, no timed run begins or ends.
            let mut outlets = status.tap.outlets.lock();
            let now = shared.stopwatch.now();
            let running = status.running(&shared.ready.table);
            let untimed = running.filter(|_| outlets.timed.is_none());
            let untimed = untimed.map(|id| (id, status.runs.get()));
            if let Some(ended) = sighting.take_if(|it| Some((it.run.id, it.number)) != untimed)
                && let Some(outlet) = outlets.all.iter_mut().find(|it| it.key == self.key)
            {
                ended.add_to(outlet);
            }
            drop(outlets);
            if let Some((id, number)) = untimed {
                let first_seen = || Sighting {
                    run: Run {
                        id,
                        names: Names::of(shared, id),
                        start: now,
                    },
                    number,
                    last_seen: now,
                };
                sighting.get_or_insert_with(first_seen).last_seen = now;
            }
        }
    }

    /// Returns each worker's sink, which `start` made as an `S`.
    pub(super) fn finish<S: Sink>(mut self) -> Vec<S> {
        self.look();
        let shared = self.handle.shared();
        let sinks = shared.statuses.iter().zip(&self.sightings);
        let sinks = sinks.filter_map(|(status, sighting)| {
            let mut outlet = status.tap.remove(self.key, shared.stopwatch.now())?;
            sighting.iter().for_each(|it| it.add_to(&mut outlet));
            (outlet.sink as Box<dyn Any>).downcast().ok()
        });
        sinks.map(|sink| *sink).collect()
    }
}

impl Sighting {
    fn add_to(&self, outlet: &mut Outlet) {
        if self.last_seen > self.run.start {
            outlet.add(&self.run, self.last_seen);
        }
    }
}

impl Drop for Tapping {
    fn drop(&mut self) {
        for status in &self.handle.shared().statuses {
            status.tap.remove(self.key, 0);
        }
    }
}
