//! turnwheel, with its default settings.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;
use turnwheel::{
    Context, Events, Group, GroupOptions, Handle, Processor, ProcessorId, ProcessorOptions,
    Scheduler,
};

use super::{After, Job, Placement, Pool, Tenant};
use crate::compare::trial::{Engine, Trial};

const WORK: Events = Events::QUEUED_DATA;

pub struct TurnwheelPool {
    handle: Handle,
    /// By tenant. `None` for the engine that leaves all in the default group.
    groups: Option<HashMap<usize, Group>>,
    _scheduler: Scheduler,
}

impl TurnwheelPool {
    fn options_of(&mut self, tenant: Tenant) -> Result<ProcessorOptions> {
        let mut options = ProcessorOptions::new();
        if let Some(shard) = tenant.shard {
            options = options.shard(shard);
        }
        let Some(groups) = &mut self.groups else {
            return Ok(options);
        };
        let group = match groups.entry(tenant.number) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let shared = GroupOptions::new().shares(tenant.shares);
                new.insert(
                    self.handle
                        .create_group(shared.background(tenant.is_background))?,
                )
            }
        };
        Ok(options.group(group))
    }
}

struct Hosted<J>(J);

impl<J: Job<TurnwheelPool>> Processor for Hosted<J> {
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        if events.contains(WORK) && self.0.run(cx) == After::RunAgain {
            WORK
        } else {
            Events::empty()
        }
    }
}

impl Pool for TurnwheelPool {
    type Id = ProcessorId;
    type Context<'a> = Context<'a>;

    fn start(trial: &Trial, workers: usize) -> Result<Self> {
        let scheduler = trial.turnwheel(workers).build()?;
        Ok(Self {
            handle: scheduler.handle(),
            groups: (trial.engine != Engine::NoGroups).then(HashMap::new),
            _scheduler: scheduler,
        })
    }

    fn spawn<J: Job<Self>>(
        &mut self,
        count: usize,
        placement: Placement,
        mut job: impl FnMut() -> J,
    ) -> Result<Vec<ProcessorId>> {
        let mut ids = Vec::with_capacity(count);
        for _ in 0..count {
            let options = match placement {
                Placement::Anywhere => ProcessorOptions::new(),
                Placement::Tenant(tenant) => self.options_of(tenant)?,
                Placement::Shard(shard) => ProcessorOptions::new().shard(shard),
                Placement::Priority => ProcessorOptions::new().priority(true),
            };
            ids.push(self.handle.register_with(options, Hosted(job()))?);
        }
        Ok(ids)
    }

    fn spawn_linked<J: Job<Self>>(
        &mut self,
        count: usize,
        _home: impl Fn(usize) -> usize,
        mut job: impl FnMut(usize, &[ProcessorId]) -> J,
    ) -> Result<Vec<ProcessorId>> {
        let reservations = (0..count)
            .map(|_| self.handle.reserve(ProcessorOptions::new()))
            .collect::<Result<Vec<_>, _>>()?;
        let ids: Vec<ProcessorId> = reservations.iter().map(|reserved| reserved.id()).collect();
        for (index, reservation) in reservations.into_iter().enumerate() {
            reservation.start(Hosted(job(index, &ids)))?;
        }
        Ok(ids)
    }

    #[inline]
    fn schedule(&self, id: ProcessorId) {
        let _ = self.handle.schedule(id, WORK);
    }

    #[inline]
    fn wake(cx: &mut Context<'_>, id: ProcessorId) {
        let _ = cx.schedule(id, WORK);
    }

    fn broadcast(&self) {
        self.handle.broadcast(WORK);
    }

    #[inline]
    fn has_budget(cx: &mut Context<'_>) -> bool {
        cx.has_budget()
    }

    fn worker(cx: &Context<'_>) -> usize {
        cx.worker()
    }
}
