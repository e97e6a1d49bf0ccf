//! The processor that stands for a key range, and the meter that each worker keeps.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use turnwheel::mailbox::Receiver;
use turnwheel::{Context, Events, Handle, Processor, WorkerState};

use super::cost::{self, Cost};
use super::ledger::{Counted, WorkerTotals};
use super::tenants::TenantWaits;
use crate::system;

pub enum Message {
    Write {
        due: Instant,
        size: u64,
    },
    /// Comes just before a stop, with the number of broadcasts that the range must have seen.
    Retire {
        broadcasts: u64,
    },
}

/// What the generator and the workers share.
pub struct Board {
    /// Raised before each broadcast.
    pub broadcasts: AtomicU64,
    /// Set when the load begins and ends, to leave set-up and shutdown out of the figures.
    pub began: OnceLock<()>,
    pub ended: OnceLock<()>,
    pub tenant_waits: Vec<TenantWaits>,
    cost: Cost,
    /// Requests seen by each worker, which is its only writer.
    seen: Vec<CachePadded<AtomicU64>>,
    totals: Mutex<Vec<WorkerTotals>>,
}

impl Board {
    pub fn new(workers: usize, tenants: usize, cost: Cost) -> Self {
        Self {
            tenant_waits: (0..tenants).map(|_| TenantWaits::default()).collect(),
            cost,
            broadcasts: AtomicU64::new(0),
            began: OnceLock::new(),
            ended: OnceLock::new(),
            seen: (0..workers).map(|_| CachePadded::default()).collect(),
            totals: Mutex::new(vec![WorkerTotals::default(); workers]),
        }
    }

    pub fn requests_seen(&self) -> u64 {
        self.seen.iter().map(|seen| seen.load(Relaxed)).sum()
    }

    /// Complete once the scheduler has shut down.
    pub fn take_totals(&self) -> Vec<WorkerTotals> {
        std::mem::take(&mut self.totals.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// A worker's own figures. They go to the board when the worker ends.
pub struct Meter {
    board: Arc<Board>,
    worker: usize,
    pub totals: WorkerTotals,
    /// The thread's CPU time when it first saw the load running, until it sees it over.
    cpu_at_start: Option<Duration>,
}

impl Meter {
    pub fn new(board: Arc<Board>, worker: usize) -> Self {
        Self {
            board,
            worker,
            totals: WorkerTotals::default(),
            cpu_at_start: None,
        }
    }

    /// Whether the load is running. A thread can read only its own CPU clock, so it does so here.
    pub fn follow_load(&mut self) -> bool {
        let running = self.board.began.get().is_some() && self.board.ended.get().is_none();
        if running != self.cpu_at_start.is_some() {
            let cpu = system::thread_cpu().unwrap_or_default();
            match self.cpu_at_start.take() {
                Some(start) => self.totals.cpu = cpu.saturating_sub(start),
                None => self.cpu_at_start = Some(cpu),
            }
        }
        running
    }

    pub fn is_over(&self) -> bool {
        self.board.ended.get().is_some()
    }

    fn serve(&mut self, tenant: Option<u16>, due: Instant, size: u64) {
        let wait = due.elapsed();
        self.totals.waits.record(wait);
        if let Some(tenant) = tenant {
            self.board.tenant_waits[usize::from(tenant)].record(wait);
        }
        // A run that has failed should not have to work off its backlog.
        if !self.is_over() {
            let cost = self.board.cost.of(size);
            self.totals.work += cost;
            self.totals.descheduled += cost::keep_busy(cost);
        }
        self.totals.requests += 1;
        self.board.seen[self.worker].store(self.totals.requests, Relaxed);
    }
}

impl WorkerState for Meter {
    fn before_sleep(&mut self, _handle: &Handle) {
        self.follow_load();
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.follow_load();
        let mut totals = self
            .board
            .totals
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(own) = totals.get_mut(self.worker) {
            std::mem::swap(own, &mut self.totals);
        }
    }
}

pub fn meter<'a>(cx: &'a mut Context<'_>) -> &'a mut Meter {
    cx.worker_state()
        .expect("every worker is built with a meter")
}

pub struct Range {
    inbox: Receiver<Message>,
    tenant: Option<u16>,
    counted: Counted,
    broadcasts_seen: u64,
    broadcasts_at_retirement: Option<u64>,
}

impl Range {
    /// `broadcasts` is how many came before this range, which it must not expect.
    pub fn new(inbox: Receiver<Message>, tenant: Option<u16>, broadcasts: u64) -> Self {
        Self {
            inbox,
            tenant,
            counted: Counted::default(),
            broadcasts_seen: broadcasts,
            broadcasts_at_retirement: None,
        }
    }

    /// Answers a read with the number of writes applied.
    pub fn read(&mut self, due: Instant, cx: &mut Context<'_>) -> u64 {
        meter(cx).serve(self.tenant, due, 0);
        self.counted.reads += 1;
        self.counted.writes
    }
}

impl Processor for Range {
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        let own = meter(cx);
        own.totals.runs += u64::from(own.follow_load());
        let broadcasts = own.board.broadcasts.load(Relaxed);
        if events.contains(Events::PUSH_TXN) {
            self.broadcasts_seen = broadcasts;
        }
        self.counted.ticks += u64::from(cx.ticks());

        let mut unfinished = Events::empty();
        if events.intersects(Events::QUEUED_DATA | Events::STOPPED) {
            unfinished = self.inbox.drain(cx, |message, cx| match message {
                Message::Write { due, size } => {
                    meter(cx).serve(self.tenant, due, size);
                    self.counted.writes += 1;
                    self.counted.bytes += size;
                }
                Message::Retire { broadcasts } => self.broadcasts_at_retirement = Some(broadcasts),
            });
        }
        if events.contains(Events::STOPPED) {
            // Broadcasts coalesce, so what can be checked is that the last one arrived.
            let expected = self.broadcasts_at_retirement.unwrap_or(broadcasts);
            self.counted.missed_a_broadcast = u64::from(self.broadcasts_seen < expected);
            self.counted.stopped += 1;
            meter(cx).totals.counted.add(&self.counted);
        }
        unfinished
    }
}
