//! Workloads in which processors send 32-byte messages to each other, on two workers.
//!
//! `ping-pong`, `counting`, `big` and `fj-create` follow the Savina suite of actor benchmarks.
//! In each, all processors talk to each other, so they share one home: a runtime for each core is
//! fastest when no message crosses to the other.

use std::sync::Arc;

use anyhow::Result;

use super::lifetimes::Life;
use super::saturated::{Rings, keeps_token, throughput};
use crate::compare::engines::{Actor, Actors, Then};
use crate::compare::tally::{self, Count};
use crate::compare::trial::Trial;

const WORKERS: usize = 2;

type Mailboxes<A> = (Vec<<A as Actors>::Address>, Vec<<A as Actors>::Inbox>);

fn mailboxes<A: Actors>(actors: &A, count: usize, capacity: usize) -> Result<Mailboxes<A>> {
    (0..count).map(|_| actors.mailbox(capacity)).collect()
}

fn spawn<A: Actors>(actors: &A, capacity: usize, actor: impl Actor) -> Result<A::Address> {
    let (address, inbox) = actors.mailbox(capacity)?;
    actors.spawn(inbox, 0, actor)?;
    Ok(address)
}

/// Mmsg/s when one message goes round each of `count` rings of `size` processors.
pub fn rings<A: Actors>(trial: &Trial, count: usize, size: usize) -> Result<f64> {
    let rings = Rings::new(count, size);
    let (pool, actors) = A::start(trial, WORKERS)?;
    let (addresses, inboxes) = mailboxes(&actors, count * size, 64)?;
    for (member, inbox) in inboxes.into_iter().enumerate() {
        let (mut count, next) = (Count::default(), addresses[rings.next(member)].clone());
        actors.spawn(inbox, rings.ring(member), move |message| {
            count.add(1);
            if keeps_token() {
                A::tell(&next, message);
            }
            Then::Wait
        })?;
    }
    (rings.starters()).for_each(|member| A::send(&addresses[member], [0; 4]));
    throughput(trial, pool, count * size, count)
}

/// Mmsg/s when each of 120 processors pings a random other, waits for the pong, and repeats.
pub fn big<A: Actors>(trial: &Trial) -> Result<f64> {
    const PROCESSORS: usize = 120;
    const PING: u64 = 0;
    const PONG: u64 = 1;
    let (pool, actors) = A::start(trial, WORKERS)?;
    let (addresses, inboxes) = mailboxes(&actors, PROCESSORS, 4 * PROCESSORS)?;
    let addresses: Arc<[A::Address]> = addresses.into();
    for (own, inbox) in inboxes.into_iter().enumerate() {
        let (mut count, all) = (Count::default(), Arc::clone(&addresses));
        let (mut random, mut pinged) = (fastrand::Rng::with_seed(own as u64), own);
        actors.spawn(inbox, 0, move |[kind, from, ..]| {
            count.add(1);
            if kind == PING {
                A::tell(&all[from as usize], [PONG, own as u64, 0, 0]);
            } else if keeps_token() {
                tally::require(from as usize == pinged, "a pong came from a stranger");
                pinged = (own + random.usize(1..PROCESSORS)) % PROCESSORS;
                A::tell(&all[pinged], [PING, own as u64, 0, 0]);
            }
            Then::Wait
        })?;
    }
    for (own, address) in addresses.iter().enumerate() {
        A::send(address, [PONG, own as u64, 0, 0]);
    }
    throughput(trial, pool, PROCESSORS, PROCESSORS)
}

/// Mmsg/s when one run sends another processor 1,000,000 increments.
pub fn counting<A: Actors>(trial: &Trial) -> Result<f64> {
    const INCREMENTS: u64 = 1_000_000;
    let (pool, actors) = A::start(trial, WORKERS)?;
    let mut count = Count::default();
    // Twice the room, as a round may begin before the last one's drain has returned.
    let counter = spawn(&actors, 2 * INCREMENTS as usize, move |message| {
        tally::require(message == [count.get(); 4], "a message came out of order");
        count.add(1);
        Then::Wait
    })?;
    let sender = spawn(&actors, 2, move |[first, ..]| {
        (first..first + INCREMENTS).for_each(|number| A::tell(&counter, [number; 4]));
        Then::Wait
    })?;
    let (rate, rounds) = repeat::<A>(trial, &sender, INCREMENTS)?;
    drop(pool);
    tally::audit(1, rounds * INCREMENTS..=rounds * INCREMENTS)?;
    Ok(rate)
}

/// Millions of lifetimes a second, when one run makes 40,000 processors that take one message each.
pub fn fork_join<A: Actors>(trial: &Trial) -> Result<f64> {
    const CHILDREN: u64 = 40_000;
    let (_pool, actors) = A::start(trial, WORKERS)?;
    let (parent, inbox) = actors.mailbox(2)?;
    let inside = actors.clone();
    actors.spawn(inbox, 0, move |message| {
        for _ in 0..CHILDREN {
            let mut life = Life::default();
            let child = spawn(&inside, 1, move |_| {
                life.fulfil();
                Then::Stop
            });
            tally::require(child.is_ok(), "a processor was refused");
            child.iter().for_each(|child| A::tell(child, message));
        }
        Then::Wait
    })?;
    Ok(repeat::<A>(trial, &parent, CHILDREN)?.0)
}

/// Starts each round with a message to `leader` that holds the number of items so far.
fn repeat<A: Actors>(trial: &Trial, leader: &A::Address, items: u64) -> Result<(f64, u64)> {
    let producer = trial.producer(WORKERS);
    trial.repeat(items as usize, |round| {
        A::send(leader, [(round - 1) * items; 4]);
        producer.wait_for("messages", round * items, tally::total)
    })
}
