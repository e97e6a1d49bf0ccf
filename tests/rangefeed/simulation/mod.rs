//! Random transactions, pushes, stalled consumers, overflows and stops, checked by the oracle.
//! Then the faults end, and every subscriber must converge.
//!
//! `TURNWHEEL_SEEDS` sets how many seeds run in step mode, and `TURNWHEEL_FIRST_SEED` the first.

mod client;
mod workload;

use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use turnwheel::Scheduler;
use turnwheel::kv::Timestamp;
use turnwheel::memstore::MemStore;
use turnwheel::rangefeed::{Error, Hub};

use self::client::Client;
use self::workload::{Workload, all_keys, random_span};
use crate::oracle::History;
use crate::seeds::for_each_seed;
use crate::support::{Pool, on_threads};

const DEFAULT_SEEDS: u64 = 100;
const ACTIONS: usize = 400;
const MAX_CLIENTS: usize = 6;
const PUSH_AGE: Duration = Duration::from_nanos(20);
const PUSH_INTERVAL: Duration = Duration::from_millis(2);

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A store whose limits are each either tight or roomy.
fn random_store(pool: &Pool, rng: &mut Rng) -> MemStore {
    let pool_bytes = pick(rng, &[8 << 10, 1 << 20, 1 << 30]);
    let hub = Hub::builder()
        .queue_capacity(pick(rng, &[4, 16, 4096]))
        .buffer_capacity(pick(rng, &[2, 16, 4096]))
        .pool_bytes(pool_bytes)
        .range_bytes(pick(rng, &[3 << 10, pool_bytes]))
        .catch_up_scans(pick(rng, &[1, 3, 16]))
        .scan_page_bytes(pick(rng, &[1, 300, 1 << 20]))
        .ingest_timeout(Duration::from_millis(1))
        .push_age(PUSH_AGE)
        .push_interval(PUSH_INTERVAL);
    let store = MemStore::builder().manual_clock().hub(hub);
    store.build(&pool.handle()).unwrap()
}

/// Closes a timestamp that the intents still in the store can only be pushed past.
fn close_for_good(store: &MemStore) -> Timestamp {
    let closed = store.close_now();
    store.advance_clock(PUSH_AGE * 2);
    closed
}

fn assert_nothing_leaks(pool: &Pool, store: &MemStore, permits: usize) {
    pool.until(|| store.stats().processors == 0);
    pool.until(|| store.hub().memory_used() == 0);
    pool.until(|| store.hub().catch_up_permits_free() == permits);
}

#[derive(Debug, PartialEq)]
struct Outcome {
    faults: BTreeSet<&'static str>,
    events: usize,
    closed: Timestamp,
}

fn simulate(seed: u64) -> Outcome {
    let mut rng = Rng::with_seed(seed);
    let scheduler = Scheduler::builder().workers(rng.usize(1..4));
    let pool = Pool::stepped_with(scheduler.run_budget(pick(&mut rng, &[1, 8, 256])), seed);
    let store = random_store(&pool, &mut rng);
    let permits = store.hub().catch_up_permits_free();
    let history = Mutex::new(History::new());
    let mut workload = Workload::new(&store, &history, rng.fork());
    let mut oldest_start = store.now();
    // Each client with the action until which it is stalled.
    let mut clients = vec![(Client::new(all_keys(), oldest_start, rng.bool()), 0)];
    let (pace, disturbances) = (pick(&mut rng, &[2, 8, 30]), pick(&mut rng, &[0, 1, 4]));

    for action in 0..ACTIONS {
        let someone = rng.usize(..clients.len());
        match rng.u8(..100) {
            0..45 => workload.act(),
            45..65 => (0..rng.usize(..pace)).for_each(|_| _ = pool.step()),
            65..70 => pool.advance(PUSH_INTERVAL),
            70 => clients[someone].1 = action + rng.usize(..ACTIONS / 2),
            71 => clients[someone].0.cancel(),
            72..75 if clients.len() < MAX_CLIENTS => {
                let start = Timestamp::new(rng.u64(..=store.now().wall), rng.u32(..2));
                let start = start.max(oldest_start);
                clients.push((Client::new(random_span(&mut rng), start, rng.bool()), 0));
            }
            75 => {
                let needed = clients.iter().map(|(client, _)| client.resume());
                oldest_start = needed.fold(store.now(), Ord::min);
                store.gc(oldest_start).unwrap();
            }
            roll @ 76..80 if roll - 76 < disturbances => workload.disturb(),
            _ => {
                for (client, _) in clients.iter_mut().filter(|(_, stall)| *stall <= action) {
                    client.poll(&store, rng.usize(..pace));
                }
            }
        }
    }

    // Open transactions stay open, and intents left behind stay too: pushes must deal with them.
    let closed = close_for_good(&store);
    let mut clients: Vec<Client> = clients.into_iter().map(|(client, _)| client).collect();
    for round in 0.. {
        if clients.iter().all(|client| client.resolved() >= closed) {
            break;
        }
        assert!(round < 20_000, "(g) the clients do not converge");
        pool.advance(PUSH_INTERVAL);
        pool.run_until_idle();
        for client in &mut clients {
            client.poll(&store, usize::MAX);
        }
    }
    for client in &mut clients {
        client.verify_converged(&history.lock().unwrap(), closed);
    }
    assert_nothing_leaks(&pool, &store, permits);

    let stats = store.stats();
    let statuses = clients.iter().flat_map(|client| &client.statuses);
    let mut faults: BTreeSet<_> = statuses.map(fault_name).collect();
    faults.extend((stats.pushes > 0).then_some("push"));
    faults.extend((stats.barriers > 0).then_some("barrier"));
    faults.extend((workload.commits_below_closed > 0).then_some("late commit"));
    let events = clients.iter().map(|client| client.events).sum();
    Outcome {
        faults,
        events,
        closed,
    }
}

fn fault_name(status: &Error) -> &'static str {
    match status {
        Error::SlowConsumer => "overflow",
        Error::EntryTooLarge { .. } => "oversized entry",
        Error::Overloaded => "no permit",
        Error::Split => "split",
        Error::Merge => "merge",
        Error::SnapshotApplied => "stop",
        other => panic!("nothing in the simulation should cause {other:?}"),
    }
}

#[test]
fn every_seed_passes_the_oracle_and_converges() {
    let mut faults = BTreeSet::new();
    let seeds = for_each_seed(DEFAULT_SEEDS, |seed| faults.extend(simulate(seed).faults));
    if seeds >= DEFAULT_SEEDS {
        assert_eq!(
            faults.len(),
            9,
            "some kind of fault never happened: {faults:?}"
        );
    }
}

#[test]
fn a_seed_runs_the_same_way_every_time() {
    for seed in 0..10 {
        assert_eq!(simulate(seed), simulate(seed), "seed {seed}");
    }
}

#[test]
fn the_oracle_holds_on_real_threads() {
    on_threads(|pool| {
        for _ in 0..3 {
            let seed = fastrand::u64(..);
            println!("limits and writes from seed {seed}");
            race(&pool, Rng::with_seed(seed));
        }
    });
}

fn race(pool: &Pool, mut rng: Rng) {
    let store = &random_store(pool, &mut rng);
    let (start, permits) = (store.now(), store.hub().catch_up_permits_free());
    let (history, closed) = (&Mutex::new(History::new()), &OnceLock::new());
    thread::scope(|scope| {
        let readers = [all_keys(), random_span(&mut rng), random_span(&mut rng)].map(|span| {
            let mut client = Client::new(span, start, rng.bool());
            scope.spawn(move || {
                while closed
                    .get()
                    .is_none_or(|closed| client.resolved() < *closed)
                {
                    client.poll(store, 64);
                    thread::yield_now();
                }
                // A stream that nobody reads could hold a permit that the others need.
                client.cancel();
                client
            })
        });
        let writers = [rng.fork(), rng.fork()].map(|rng| {
            scope.spawn(move || {
                let mut workload = Workload::new(store, history, rng);
                for action in 1..=ACTIONS {
                    workload.act();
                    if action % 50 == 0 {
                        workload.disturb();
                    }
                    if action % 8 == 0 {
                        thread::yield_now();
                    }
                }
                workload
            })
        });
        let _with_open_txns = writers.map(|writer| writer.join().unwrap());
        let closed = *closed.get_or_init(|| close_for_good(store));
        for reader in readers {
            let mut client = reader.join().unwrap();
            client.verify_converged(&history.lock().unwrap(), closed);
        }
    });
    assert_nothing_leaks(pool, store, permits);
}
