//! Workloads in which threads outside the pool send 32-byte messages to many mailboxes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::compare::engines::{Actors, Then};
use crate::compare::tally::{self, Count};
use crate::compare::trial::{Producer, Trial, millions_per_second, shuffle};

/// The most messages that wait in one mailbox of [`rounds`].
pub const CAPACITY: u64 = 64;

/// Mmsg/s of one worker, when a producer sends to each of 10,000 mailboxes in shuffled order,
/// with at most `depth` such rounds in flight.
pub fn rounds<A: Actors>(trial: &Trial, depth: u64) -> Result<f64> {
    const MAILBOXES: u64 = 10_000;
    let (pool, actors) = A::start(trial, 1)?;
    let mut addresses = Vec::new();
    for _ in 0..MAILBOXES {
        let (address, inbox) = actors.mailbox(CAPACITY as usize)?;
        let mut count = Count::default();
        actors.spawn(inbox, 0, move |message| {
            tally::require(message == [count.get(); 4], "a message came out of order");
            count.add(1);
            Then::Wait
        })?;
        addresses.push(address);
    }
    shuffle(&mut addresses);
    let producer = trial.producer(1);
    let mut rounds: u64 = 0;
    let mut send_for = |duration: Duration| -> Result<f64> {
        let (start, before) = (Instant::now(), rounds);
        while rounds == before || start.elapsed() < duration {
            (addresses.iter()).for_each(|address| A::send(address, [rounds; 4]));
            rounds += 1;
            let due = (rounds + 1).saturating_sub(depth) * MAILBOXES;
            producer.wait_for_at_least("messages", due, tally::total)?;
        }
        producer.wait_for("messages", rounds * MAILBOXES, tally::total)?;
        let sent = (rounds - before) * MAILBOXES;
        Ok(millions_per_second(sent, start.elapsed()))
    };
    send_for(trial.warm_up())?;
    let rate = send_for(trial.duration)?;
    drop(pool);
    tally::audit(MAILBOXES as usize, rounds..=rounds)?;
    Ok(rate)
}

/// Mmsg/s of two workers, when three producers pick among 100,000 mailboxes by Zipf's law.
pub fn zipf<A: Actors>(trial: &Trial) -> Result<f64> {
    const MAILBOXES: usize = 100_000;
    const PRODUCERS: usize = 3;
    const IN_FLIGHT: u64 = 65_536;
    /// A producer claims room for this many messages at once.
    const STRIDE: usize = 256;
    let (pool, actors) = A::start(trial, 2)?;
    let mut ranks: Vec<usize> = (0..MAILBOXES).collect();
    shuffle(&mut ranks);
    let mut by_rank = vec![None; MAILBOXES];
    for rank in ranks {
        let (address, inbox) = actors.mailbox(IN_FLIGHT as usize)?;
        let mut count = Count::default();
        actors.spawn(inbox, rank, move |message| {
            tally::require(message == [rank as u64; 4], "a message went astray");
            count.add(1);
            Then::Wait
        })?;
        by_rank[rank] = Some(address);
    }
    let addresses: Vec<A::Address> = by_rank.into_iter().flatten().collect();
    let picks = zipf_picks(MAILBOXES, PRODUCERS << 18);

    let sent = AtomicU64::new(0);
    let produce = |picks: &[u32], until: Instant| -> Result<()> {
        for stride in picks.chunks_exact(STRIDE).cycle() {
            let claimed = sent.fetch_add(STRIDE as u64, Relaxed) + STRIDE as u64;
            let due = claimed.saturating_sub(IN_FLIGHT);
            Producer::SLEEPING.wait_for_at_least("messages", due, tally::total)?;
            for &rank in stride {
                A::send(&addresses[rank as usize], [rank.into(); 4]);
            }
            if Instant::now() >= until {
                break;
            }
        }
        Ok(())
    };
    let send_for = |duration: Duration| -> Result<f64> {
        let (start, before) = (Instant::now(), sent.load(Relaxed));
        thread::scope(|scope| {
            let producers: Vec<_> = (picks.chunks(picks.len() / PRODUCERS))
                .map(|picks| scope.spawn(|| produce(picks, start + duration)))
                .collect();
            (producers.into_iter())
                .try_for_each(|it| it.join().map_err(|_| anyhow!("a producer panicked"))?)
        })?;
        let sent = sent.load(Relaxed);
        Producer::SLEEPING.wait_for("messages", sent, tally::total)?;
        Ok(millions_per_second(sent - before, start.elapsed()))
    };
    send_for(trial.warm_up())?;
    let rate = send_for(trial.duration)?;
    drop(pool);
    tally::audit(MAILBOXES, 0..=u64::MAX)?;
    Ok(rate)
}

/// Ranks below `ranks`, drawn ahead so that the drawing is not timed.
fn zipf_picks(ranks: usize, count: usize) -> Vec<u32> {
    const EXPONENT: f64 = 0.99;
    let mut total = 0.0;
    let running_totals: Vec<f64> = (1..=ranks)
        .map(|rank| {
            total += (rank as f64).powf(-EXPONENT);
            total
        })
        .collect();
    let mut random = fastrand::Rng::with_seed(1);
    let pick = |_| {
        let point = random.f64() * total;
        running_totals.partition_point(|&sum| sum < point) as u32
    };
    (0..count).map(pick).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_is_picked_about_ten_times_as_often_as_one_ten_times_as_low() {
        let picks = zipf_picks(1_000, 200_000);
        let times = |rank: u32| picks.iter().filter(|&&pick| pick == rank).count() as f64;
        assert!((9.0..10.6).contains(&(times(0) / times(9))));
        assert_eq!(picks.iter().max(), Some(&999));
    }
}
