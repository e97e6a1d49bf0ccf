//! One producer sends 32-byte messages to 10,000 bounded mailboxes, in shuffled order.
//!
//! The producer does not wait between rounds: only a full mailbox holds it back.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, ready};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::sync::mpsc::{self, error::TrySendError};
use turnwheel::{Context, Events, ProcessorOptions, mailbox};

use crate::compare::engines::{After, Job, MutexPool, Placement, Pool};
use crate::compare::tally::{self, Count};
use crate::compare::trial::{Engine, Trial, millions_per_second, shuffle};

const PROCESSORS: usize = 10_000;
const CAPACITY: usize = 64;

/// Every word holds the message's place in its mailbox's sequence.
type Message = [u64; 4];

/// A message that is damaged or out of order goes uncounted, and so fails the trial.
#[inline]
fn receive(count: &mut Count, message: Message) {
    count.add(u64::from(message == [count.get(); 4]));
}

/// Millions of messages received per second.
pub fn throughput(trial: &Trial) -> Result<f64> {
    match trial.engine {
        Engine::Turnwheel => on_turnwheel(trial),
        Engine::Tokio => on_tokio(trial),
        Engine::Mutex => on_mutex(trial),
    }
}

fn drive<P, S>(
    trial: &Trial,
    pool: P,
    mut senders: Vec<S>,
    send: impl Fn(&P, &S, Message) -> bool,
) -> Result<f64> {
    shuffle(&mut senders);
    let producer = trial.producer(1);
    let mut rounds = 0;
    let mut send_for = |duration: Duration| -> Result<f64> {
        let (start, before) = (Instant::now(), rounds);
        while rounds == before || start.elapsed() < duration {
            for sender in &senders {
                ensure!(send(&pool, sender, [rounds; 4]), "a mailbox closed");
            }
            rounds += 1;
        }
        producer.wait_for("messages", rounds * PROCESSORS as u64, tally::total)?;
        Ok(millions_per_second(
            (rounds - before) * PROCESSORS as u64,
            start.elapsed(),
        ))
    };
    send_for(trial.warm_up())?;
    let rate = send_for(trial.duration)?;
    drop(pool);
    tally::audit(PROCESSORS, rounds..=rounds)?;
    Ok(rate)
}

fn on_turnwheel(trial: &Trial) -> Result<f64> {
    let scheduler = trial.turnwheel(1).build()?;
    let handle = scheduler.handle();
    let mut senders = Vec::with_capacity(PROCESSORS);
    for _ in 0..PROCESSORS {
        let reservation = handle.reserve(ProcessorOptions::new())?;
        let (sender, mut receiver) = mailbox::Builder::new(CAPACITY).build::<Message>(
            &handle,
            reservation.id(),
            Events::QUEUED_DATA,
        );
        let mut count = Count::default();
        reservation.start(move |_: Events, cx: &mut Context<'_>| {
            receiver.drain(cx, |message, _| receive(&mut count, message))
        })?;
        senders.push(sender);
    }
    drive(trial, scheduler, senders, |_, sender, message| {
        sender.send(message).is_ok()
    })
}

fn on_tokio(trial: &Trial) -> Result<f64> {
    thread_local! {
        /// Receiving in batches frees permits in batches, and one buffer stays in cache.
        static BATCH: RefCell<Vec<Message>> = const { RefCell::new(Vec::new()) };
    }
    let runtime = trial.tokio(1).build()?;
    let mut senders = Vec::with_capacity(PROCESSORS);
    for _ in 0..PROCESSORS {
        let (sender, mut receiver) = mpsc::channel::<Message>(CAPACITY);
        let mut count = Count::default();
        runtime.spawn(poll_fn(move |cx| {
            BATCH.with_borrow_mut(|batch| {
                while ready!(receiver.poll_recv_many(cx, batch, CAPACITY)) > 0 {
                    batch
                        .drain(..)
                        .for_each(|message| receive(&mut count, message));
                }
                Poll::Ready(())
            })
        }));
        senders.push(sender);
    }
    drive(trial, runtime, senders, |_, sender, message| {
        match sender.try_send(message) {
            Err(TrySendError::Full(message)) => sender.blocking_send(message).is_ok(),
            outcome => outcome.is_ok(),
        }
    })
}

type Queue = Arc<Mutex<VecDeque<Message>>>;

struct Reader(Queue, Count);

impl Job<MutexPool> for Reader {
    fn run(&mut self, _cx: &mut <MutexPool as Pool>::Context<'_>) -> After {
        let mut queue = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        queue
            .drain(..)
            .for_each(|message| receive(&mut self.1, message));
        After::Idle
    }
}

fn on_mutex(trial: &Trial) -> Result<f64> {
    let mut pool = MutexPool::start(trial, 1)?;
    let mut queues = Vec::with_capacity(PROCESSORS);
    let ids = pool.spawn(PROCESSORS, Placement::Anywhere, || {
        let queue = Queue::default();
        queues.push(Arc::clone(&queue));
        Reader(queue, Count::default())
    })?;
    let senders = ids.into_iter().zip(queues).collect();
    drive(trial, pool, senders, |pool, (id, queue), message| {
        loop {
            let mut queue = queue.lock().unwrap_or_else(PoisonError::into_inner);
            let waiting = queue.len();
            if waiting < CAPACITY {
                queue.push_back(message);
                drop(queue);
                if waiting == 0 {
                    pool.schedule(*id);
                }
                return true;
            }
            drop(queue);
            thread::yield_now();
        }
    })
}
