//! An executor for each worker, with a task queue for each tenant and a task for each job.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use anyhow::{Result, anyhow};
use glommio::task::JoinHandle;
use glommio::{
    ExecutorJoinHandle, Latency, LocalExecutorBuilder, Shares, TaskQueueHandle, executor,
};

use crate::compare::engines::{After, Job, Placement, Pool, Tenant};
use crate::compare::trial::{Producer, Trial};

/// How often a busy executor picks a queue. The default of 100 ms is a third of a measurement.
const SLICE: Duration = Duration::from_millis(1);
const HEARTBEAT: Duration = Duration::from_micros(10);

const WORK: u8 = 1;
const END: u8 = 2;

type Order = Box<dyn FnOnce(&mut Shard) + Send>;

pub struct GlommioPool {
    executors: Vec<(flume::Sender<Order>, ExecutorJoinHandle<()>)>,
    signals: Vec<&'static Signal>,
}

#[derive(Default)]
pub struct Signal {
    raised: AtomicU8,
    waker: OnceLock<Waker>,
}

impl Signal {
    fn raise(&self, flag: u8) {
        if self.raised.fetch_or(flag, Ordering::AcqRel) == 0
            && let Some(waker) = self.waker.get()
        {
            waker.wake_by_ref();
        }
    }

    fn take(&self) -> impl Future<Output = u8> {
        poll_fn(|cx| {
            self.waker.get_or_init(|| cx.waker().clone());
            match self.raised.swap(0, Ordering::AcqRel) {
                0 => Poll::Pending,
                flags => Poll::Ready(flags),
            }
        })
    }
}

/// What lives on one executor's thread.
struct Shard {
    is_responsive: bool,
    queues: HashMap<usize, TaskQueueHandle>,
    tasks: Vec<JoinHandle<()>>,
}

impl Shard {
    async fn serve(is_responsive: bool, orders: flume::Receiver<Order>) {
        let mut shard = Self {
            is_responsive,
            queues: HashMap::new(),
            tasks: Vec::new(),
        };
        // glommio 0.9 waits for an event although tasks are ready, if a slice ends before its first
        // task has begun. This timer supplies one, so the executor polls and never sleeps.
        let _heartbeat = glommio::spawn_local(async {
            loop {
                glommio::timer::sleep(HEARTBEAT).await;
            }
        });
        while let Ok(order) = orders.recv_async().await {
            order(&mut shard);
        }
        for task in shard.tasks {
            task.await;
        }
    }

    fn queue_of(&mut self, tenant: Tenant) -> TaskQueueHandle {
        let (shares, latency) = match (tenant.is_background, self.is_responsive) {
            (true, _) => (1, Latency::NotImportant),
            // A wake-up from outside for such a queue ends the present slice.
            (false, true) => (tenant.shares, Latency::Matters(SLICE)),
            (false, false) => (tenant.shares, Latency::NotImportant),
        };
        let shares = Shares::Static(shares as usize);
        *(self.queues.entry(tenant.number))
            .or_insert_with(|| executor().create_task_queue(shares, latency, "tenant"))
    }

    fn spawn(
        &mut self,
        placement: Placement,
        signal: &'static Signal,
        mut job: impl Job<GlommioPool>,
    ) {
        let queue = match placement {
            Placement::Tenant(tenant) => self.queue_of(tenant),
            _ => TaskQueueHandle::default(),
        };
        let is_responsive = self.is_responsive;
        let task = async move {
            while signal.take().await & END == 0 {
                while job.run(&mut ()) == After::RunAgain {
                    // A queue that wakes goes behind the running one, which would keep a whole slice.
                    if is_responsive {
                        executor().yield_task_queue_now().await;
                    } else {
                        executor().yield_now().await;
                    }
                }
            }
        };
        let task = glommio::spawn_local_into(task, queue).expect("no queue is ever removed");
        self.tasks.push(task.detach());
    }
}

impl GlommioPool {
    fn start_with(trial: &Trial, workers: usize, is_responsive: bool) -> Result<Self> {
        let start = |worker| {
            let core = trial.core(worker);
            let placement = core.map_or(glommio::Placement::Unbound, glommio::Placement::Fixed);
            let (sender, orders) = flume::unbounded();
            let thread = LocalExecutorBuilder::new(placement)
                .preempt_timer(SLICE)
                .spin_before_park(SLICE)
                .io_memory(0)
                .spawn(move || Shard::serve(is_responsive, orders))
                .map_err(|error| anyhow!("cannot start an executor: {error}"))?;
            Ok((sender, thread))
        };
        Ok(Self {
            executors: (0..workers).map(start).collect::<Result<_>>()?,
            signals: Vec::new(),
        })
    }

    fn spawn_all<J: Job<Self>>(
        &mut self,
        count: usize,
        placement: Placement,
        home: impl Fn(usize) -> usize,
        mut job: impl FnMut(usize, &[&'static Signal]) -> J,
    ) -> Result<Vec<&'static Signal>> {
        let block: &[Signal] = Vec::leak((0..count).map(|_| Signal::default()).collect());
        let signals: Vec<&Signal> = block.iter().collect();
        for (index, &signal) in signals.iter().enumerate() {
            let job = job(index, &signals);
            let (orders, _) = &self.executors[home(index) % self.executors.len()];
            (orders.send(Box::new(move |shard| shard.spawn(placement, signal, job))))
                .map_err(|_| anyhow!("an executor has ended; glommio needs io_uring"))?;
            self.signals.push(signal);
        }
        for signal in &signals {
            Producer::SLEEPING.wait_for("first poll", 1, || signal.waker.get().is_some().into())?;
        }
        Ok(signals)
    }
}

impl Pool for GlommioPool {
    type Id = &'static Signal;
    type Context<'a> = ();

    fn start(trial: &Trial, workers: usize) -> Result<Self> {
        Self::start_with(trial, workers, false)
    }

    fn start_responsive(trial: &Trial, workers: usize) -> Result<Self> {
        Self::start_with(trial, workers, true)
    }

    fn spawn<J: Job<Self>>(
        &mut self,
        count: usize,
        placement: Placement,
        mut job: impl FnMut() -> J,
    ) -> Result<Vec<Self::Id>> {
        let shard = match placement {
            Placement::Shard(shard) => Some(shard),
            Placement::Tenant(tenant) => tenant.shard,
            Placement::Anywhere | Placement::Priority => None,
        };
        self.spawn_all(
            count,
            placement,
            |index| shard.unwrap_or(index),
            |_, _| job(),
        )
    }

    fn spawn_linked<J: Job<Self>>(
        &mut self,
        count: usize,
        home: impl Fn(usize) -> usize,
        job: impl FnMut(usize, &[Self::Id]) -> J,
    ) -> Result<Vec<Self::Id>> {
        self.spawn_all(count, Placement::Anywhere, home, job)
    }

    fn schedule(&self, signal: Self::Id) {
        signal.raise(WORK);
    }

    fn wake(_cx: &mut (), signal: Self::Id) {
        signal.raise(WORK);
    }

    fn broadcast(&self) {
        self.signals.iter().for_each(|signal| signal.raise(WORK));
    }
}

impl Drop for GlommioPool {
    fn drop(&mut self) {
        self.signals.iter().for_each(|signal| signal.raise(END));
        for (orders, thread) in self.executors.drain(..) {
            drop(orders);
            // A thread that panicked has left work missing, and the audit reports that.
            let _ = thread.join();
        }
    }
}
