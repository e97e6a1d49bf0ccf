//! Processors with mailboxes, on every engine.

use std::cell::RefCell;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::task::Poll;

use anyhow::Result;
use turnwheel::{Context, Events, Handle, ProcessorOptions, Reservation, Scheduler, mailbox};

use super::channels::Channel;
use super::runtimes::{Runtimes, Spawner};
use crate::compare::tally;
use crate::compare::trial::Trial;

pub type Message = [u64; 4];

/// What an actor wants after a message.
#[derive(PartialEq)]
pub enum Then {
    Wait,
    Stop,
}

pub trait Actor: FnMut(Message) -> Then + Send + 'static {}

impl<F: FnMut(Message) -> Then + Send + 'static> Actor for F {}

/// Makes actors, from outside the pool or from inside a run.
pub trait Actors: Clone + Send + 'static {
    /// Dropping it drops the actors and ends the threads.
    type Pool;
    type Address: Clone + Send + Sync + 'static;
    type Inbox;

    fn start(trial: &Trial, workers: usize) -> Result<(Self::Pool, Self)>;

    /// A mailbox for which the workload needs room for `capacity` messages.
    fn mailbox(&self, capacity: usize) -> Result<(Self::Address, Self::Inbox)>;

    /// Actors with the same `home` talk to each other, so an engine that can't move them keeps
    /// them on one core.
    fn spawn(&self, inbox: Self::Inbox, home: usize, actor: impl Actor) -> Result<()>;

    /// Sends from inside a run.
    fn tell(to: &Self::Address, message: Message);

    /// Sends from outside the pool.
    #[inline]
    fn send(to: &Self::Address, message: Message) {
        Self::tell(to, message);
    }
}

impl Actors for Handle {
    type Pool = Scheduler;
    type Address = mailbox::Sender<Message>;
    type Inbox = (Reservation, mailbox::Receiver<Message>);

    fn start(trial: &Trial, workers: usize) -> Result<(Scheduler, Self)> {
        let scheduler = trial.turnwheel(workers).build()?;
        let handle = scheduler.handle();
        Ok((scheduler, handle))
    }

    #[inline]
    fn mailbox(&self, capacity: usize) -> Result<(Self::Address, Self::Inbox)> {
        let reservation = self.reserve(ProcessorOptions::new())?;
        let (sender, receiver) =
            mailbox::Builder::new(capacity).build(self, reservation.id(), Events::QUEUED_DATA);
        Ok((sender, (reservation, receiver)))
    }

    #[inline]
    fn spawn(&self, inbox: Self::Inbox, _home: usize, mut actor: impl Actor) -> Result<()> {
        let (reservation, mut receiver) = inbox;
        reservation.start(move |_: Events, cx: &mut Context<'_>| {
            let mut stops = false;
            let unfinished = receiver.drain(cx, |message, _| stops |= actor(message) == Then::Stop);
            if stops { Events::STOPPED } else { unfinished }
        })?;
        Ok(())
    }

    #[inline]
    fn tell(to: &Self::Address, message: Message) {
        tally::require(to.try_send(message).is_ok(), "a mailbox refused a message");
    }

    #[inline]
    fn send(to: &Self::Address, message: Message) {
        tally::require(to.send(message).is_ok(), "a mailbox refused a message");
    }
}

/// A task and a channel for each actor.
pub struct Tasks<C>(Spawner, PhantomData<fn(C)>);

impl<C> Clone for Tasks<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

thread_local! {
    /// One buffer for all of a thread's tasks stays in cache.
    static BATCH: RefCell<Vec<Message>> = const { RefCell::new(Vec::new()) };
}

impl<C: Channel> Actors for Tasks<C> {
    type Pool = Runtimes;
    type Address = C::Sender<Message>;
    type Inbox = C::Receiver<Message>;

    fn start(trial: &Trial, workers: usize) -> Result<(Runtimes, Self)> {
        let runtimes = Runtimes::start(trial, workers)?;
        let tasks = Self(runtimes.spawner.clone(), PhantomData);
        Ok((runtimes, tasks))
    }

    #[inline]
    fn mailbox(&self, _capacity: usize) -> Result<(Self::Address, Self::Inbox)> {
        Ok(C::open())
    }

    #[inline]
    fn spawn(&self, mut inbox: Self::Inbox, home: usize, mut actor: impl Actor) -> Result<()> {
        let task = poll_fn(move |cx| {
            let mut stops = false;
            BATCH.with_borrow_mut(|batch| {
                C::receive(&mut inbox, cx, batch, |batch| {
                    (batch.drain(..)).for_each(|message| stops |= actor(message) == Then::Stop);
                });
            });
            if stops {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        });
        self.0.spawn(home, task);
        Ok(())
    }

    #[inline]
    fn tell(to: &Self::Address, message: Message) {
        C::send(to, message);
    }
}
