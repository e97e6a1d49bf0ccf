//! The usual design in storage nodes: a mutex, a condition variable and a FIFO for each shard.
//!
//! A worker takes its lock once per run, and is signalled only when it sleeps. Nothing is stolen.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use anyhow::Result;
use crossbeam_utils::CachePadded;

use super::{After, Job, Placement, Pool};
use crate::compare::trial::Trial;
use crate::system;

const PENDING: u8 = 1;
/// Held from the push until the end of the run.
const QUEUED: u8 = 2;

pub struct MutexPool {
    shards: Arc<[CachePadded<Shard>]>,
    workers: Vec<JoinHandle<()>>,
}

#[derive(Clone, Copy)]
pub struct Id {
    shard: u32,
    index: u32,
}

#[derive(Default)]
pub struct Shard {
    state: Mutex<State>,
    work_arrived: Condvar,
}

#[derive(Default)]
struct State {
    flags: Vec<u8>,
    ready: VecDeque<u32>,
    /// New jobs, in order of index, on their way to the worker that will own them.
    arrivals: Vec<Box<dyn Job<MutexPool>>>,
    sleeping: bool,
    closed: bool,
}

impl State {
    fn post(&mut self, index: u32) {
        if std::mem::replace(&mut self.flags[index as usize], PENDING | QUEUED) == 0 {
            self.ready.push_back(index);
        }
    }
}

impl Shard {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        change(&mut state);
        let was_sleeping = std::mem::take(&mut state.sleeping);
        drop(state);
        if was_sleeping {
            self.work_arrived.notify_one();
        }
    }

    fn work(&self, mut shards: &[CachePadded<Shard>]) {
        let mut jobs = Vec::new();
        let mut state = self.lock();
        while !state.closed {
            let Some(index) = state.ready.pop_front() else {
                state.sleeping = true;
                state = self
                    .work_arrived
                    .wait(state)
                    .unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            let slot = index as usize;
            if slot >= jobs.len() {
                jobs.extend(std::mem::take(&mut state.arrivals));
            }
            state.flags[slot] = QUEUED;
            drop(state);
            let after = jobs[slot].run(&mut shards);
            state = self.lock();
            if std::mem::take(&mut state.flags[slot]) & PENDING != 0 || after == After::RunAgain {
                state.post(index);
            }
        }
    }
}

impl MutexPool {
    fn reserve(&self, count: usize, shards: usize) -> Vec<Id> {
        let reserve_in = |shard: usize| {
            let flags = &mut self.shards[shard].lock().flags;
            flags.push(0);
            Id {
                shard: shard as u32,
                index: flags.len() as u32 - 1,
            }
        };
        (0..count).map(|nth| reserve_in(nth % shards)).collect()
    }

    fn install(&self, id: Id, job: impl Job<Self>) {
        self.shards[id.shard as usize]
            .lock()
            .arrivals
            .push(Box::new(job));
    }
}

impl Pool for MutexPool {
    type Id = Id;
    type Context<'a> = &'a [CachePadded<Shard>];

    fn start(trial: &Trial, workers: usize) -> Result<Self> {
        let shards = (0..workers).map(|_| CachePadded::default()).collect();
        let mut pool = Self {
            shards,
            workers: Vec::new(),
        };
        for worker in 0..workers {
            let (shards, core) = (Arc::clone(&pool.shards), trial.core(worker));
            pool.workers.push(thread::Builder::new().spawn(move || {
                if let Some(core) = core {
                    system::pin(core);
                }
                shards[worker].work(&shards);
            })?);
        }
        Ok(pool)
    }

    fn spawn<J: Job<Self>>(
        &mut self,
        count: usize,
        placement: Placement,
        mut job: impl FnMut() -> J,
    ) -> Result<Vec<Id>> {
        let ids = match placement {
            Placement::FirstShard => self.reserve(count, 1),
            Placement::Anywhere | Placement::Priority => self.reserve(count, self.shards.len()),
        };
        ids.iter().for_each(|&id| self.install(id, job()));
        Ok(ids)
    }

    fn spawn_linked<J: Job<Self>>(
        &mut self,
        count: usize,
        mut job: impl FnMut(usize, &[Id]) -> J,
    ) -> Result<Vec<Id>> {
        let ids = self.reserve(count, self.shards.len());
        for (index, &id) in ids.iter().enumerate() {
            self.install(id, job(index, &ids));
        }
        Ok(ids)
    }

    #[inline]
    fn schedule(&self, id: Id) {
        Self::wake(&mut &*self.shards, id);
    }

    #[inline]
    fn wake(shards: &mut Self::Context<'_>, id: Id) {
        shards[id.shard as usize].update(|state| state.post(id.index));
    }

    fn broadcast(&self) {
        for shard in self.shards.iter() {
            shard.update(|state| (0..state.flags.len() as u32).for_each(|index| state.post(index)));
        }
    }
}

impl Drop for MutexPool {
    fn drop(&mut self) {
        for shard in self.shards.iter() {
            shard.update(|state| state.closed = true);
        }
        for worker in self.workers.drain(..) {
            // A worker that panicked has left runs missing, and the audit reports those.
            let _ = worker.join();
        }
    }
}
