//! The usual design in storage nodes: a mutex, a condition variable and a FIFO for each shard.
//!
//! A worker takes its lock once per run, and is signalled only when it sleeps. Nothing is stolen.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use anyhow::Result;
use crossbeam_utils::CachePadded;

use super::{Actor, Actors, After, Job, Message, Placement, Pool};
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

fn reserve(shards: &[CachePadded<Shard>], home: usize) -> Id {
    let shard = home % shards.len();
    let flags = &mut shards[shard].lock().flags;
    flags.push(0);
    Id {
        shard: shard as u32,
        index: flags.len() as u32 - 1,
    }
}

/// Call it in the order in which the IDs were reserved.
fn install(shards: &[CachePadded<Shard>], id: Id, job: impl Job<MutexPool>) {
    let mut state = shards[id.shard as usize].lock();
    state.arrivals.push(Box::new(job));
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
        let home = |index| match placement {
            Placement::Shard(shard) => shard,
            _ => index,
        };
        self.spawn_linked(count, home, |_, _| job())
    }

    fn spawn_linked<J: Job<Self>>(
        &mut self,
        count: usize,
        home: impl Fn(usize) -> usize,
        mut job: impl FnMut(usize, &[Id]) -> J,
    ) -> Result<Vec<Id>> {
        let ids: Vec<Id> = (0..count)
            .map(|index| reserve(&self.shards, home(index)))
            .collect();
        for (index, &id) in ids.iter().enumerate() {
            install(&self.shards, id, job(index, &ids));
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

/// A locked queue for each actor. All live on the first shard, and none can stop.
#[derive(Clone)]
pub struct MutexActors(Arc<[CachePadded<Shard>]>);

type Queue = Arc<Mutex<Vec<Message>>>;

struct Reader<A>(Queue, A);

impl<A: Actor> Job<MutexPool> for Reader<A> {
    fn run(&mut self, _cx: &mut <MutexPool as Pool>::Context<'_>) -> After {
        let mut queue = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for message in queue.drain(..) {
            self.1(message);
        }
        After::Idle
    }
}

impl Actors for MutexActors {
    type Pool = MutexPool;
    type Address = (Self, Id, Queue);
    type Inbox = (Id, Queue);

    fn start(trial: &Trial, workers: usize) -> Result<(MutexPool, Self)> {
        let pool = MutexPool::start(trial, workers)?;
        let actors = Self(Arc::clone(&pool.shards));
        Ok((pool, actors))
    }

    fn mailbox(&self, _capacity: usize) -> Result<(Self::Address, Self::Inbox)> {
        let (id, queue) = (reserve(&self.0, 0), Queue::default());
        Ok(((self.clone(), id, Arc::clone(&queue)), (id, queue)))
    }

    fn spawn(&self, (id, queue): Self::Inbox, _home: usize, actor: impl Actor) -> Result<()> {
        install(&self.0, id, Reader(queue, actor));
        Ok(())
    }

    #[inline]
    fn tell((actors, id, queue): &Self::Address, message: Message) {
        let mut queue = queue.lock().unwrap_or_else(PoisonError::into_inner);
        queue.push(message);
        let is_first = queue.len() == 1;
        drop(queue);
        if is_first {
            MutexPool::wake(&mut &*actors.0, *id);
        }
    }
}
