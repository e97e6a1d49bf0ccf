//! Random calls from several threads, with the contract checked in every run.
//!
//! Each round builds a pool with random settings and ends in a shutdown that races with its clients.
//! `TURNWHEEL_STRESS_SECS` sets how long the rounds go on, and `TURNWHEEL_FIRST_SEED` where they
//! start. A seed fixes the settings and the calls, but not how the OS interleaves them.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use turnwheel::mailbox::{self, ByteBudget, Receiver, Sender};
use turnwheel::{
    Context, Error, Events, Handle, Pinning, Processor, ProcessorId, ProcessorOptions, Report,
    WorkerState,
};

use crate::support::*;

/// The only flag that is broadcast.
const SWEEP: Events = Events::PUSH_TXN;
/// Asks the run to wake its neighbour.
const RELAY: Events = Events::USER_2;
const JOB_DONE: Events = Events::USER_3;

/// What one processor was promised and what it has seen. Relaxed on purpose: the scheduler orders it.
#[derive(Default)]
struct Account {
    /// Raised before each post of `A`.
    written: AtomicUsize,
    /// The highest value of `written` whose post was accepted.
    promised: AtomicUsize,
    /// The value of `written` in the latest run with `A`.
    seen: AtomicUsize,
    swept: AtomicUsize,
    sent: AtomicUsize,
    received: AtomicUsize,
    running: AtomicBool,
    last_runs: AtomicUsize,
    drops: AtomicUsize,
}

#[derive(Clone)]
struct Target {
    id: ProcessorId,
    account: Arc<Account>,
    mailbox: Sender<Message>,
}

impl Target {
    /// Returns the value that a run has been promised.
    fn post(&self, post: impl FnOnce(ProcessorId) -> bool) -> Option<usize> {
        let value = self.account.written.fetch_add(1, Relaxed) + 1;
        post(self.id)
            .then(|| self.account.promised.fetch_max(value, Relaxed))
            .map(|_| value)
    }
}

struct Message {
    to: ProcessorId,
    bytes: usize,
    _tracked: Arc<()>,
}

struct Node {
    account: Arc<Account>,
    inbox: Receiver<Message>,
    neighbour: Option<Target>,
    sweeps: Arc<AtomicUsize>,
    rng: Rng,
}

struct Batch(Vec<ProcessorId>);

impl WorkerState for Batch {
    fn end_batch(&mut self, handle: &Handle) {
        handle.schedule_many(&std::mem::take(&mut self.0), B);
    }
}

impl Processor for Node {
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        let account = &self.account;
        assert!(!account.running.swap(true, Relaxed), "two runs at once");
        assert!(!events.is_empty(), "a run without an event");
        assert_eq!(
            account
                .last_runs
                .fetch_add(usize::from(events.contains(STOPPED)), Relaxed),
            0,
            "a run after the last"
        );
        assert_eq!(events.contains(Events::TICK), cx.ticks() > 0);
        let mut unfinished = DONE;
        if events.contains(A) {
            if !events.contains(STOPPED) && self.rng.u8(..8) == 0 {
                unfinished |= A;
            } else {
                account.seen.store(account.written.load(Relaxed), Relaxed);
            }
        }
        if events.contains(SWEEP) {
            account.swept.store(self.sweeps.load(Relaxed), Relaxed);
        }
        if events.contains(DATA) {
            unfinished |= self.inbox.drain(cx, |message, cx| {
                assert_eq!(message.to, cx.id(), "a stranger's message");
                account.received.fetch_add(1, Relaxed);
            });
        }
        if events.contains(RELAY) {
            let id = cx.id();
            cx.worker_state::<Batch>()
                .into_iter()
                .for_each(|batch| batch.0.push(id));
            let onward = if self.rng.u8(..4) > 0 { A | RELAY } else { A };
            self.neighbour
                .iter()
                .for_each(|neighbour| _ = neighbour.post(|id| cx.schedule(id, onward).is_ok()));
        }
        match self.rng.u16(..2000) {
            0 => unfinished |= STOPPED,
            1 => thread::sleep(MS),
            _ => {}
        }
        account.running.store(false, Relaxed);
        unfinished
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.account.drops.fetch_add(1, Relaxed);
    }
}

struct Round {
    handle: Handle,
    budget: ByteBudget,
    targets: Vec<Mutex<Option<Target>>>,
    accounts: Mutex<Vec<Arc<Account>>>,
    sweeps: Arc<AtomicUsize>,
    /// Every message and closure holds a clone, so the count shows any that were not dropped.
    tracked: Arc<()>,
    closing: AtomicBool,
}

impl Round {
    fn pick(&self, rng: &mut Rng) -> Option<Target> {
        self.targets[rng.usize(..self.targets.len())]
            .lock()
            .unwrap()
            .clone()
    }

    /// Starts a processor in a random place, and stops the one that was there.
    fn replace(&self, rng: &mut Rng) -> Result<(), Error> {
        let options = ProcessorOptions::new()
            .priority(rng.u8(..8) == 0)
            .ticks(rng.u8(..16) == 0);
        let reservation = self.handle.reserve(if rng.bool() {
            options.shard(0)
        } else {
            options
        })?;
        let limits = mailbox::Builder::new(rng.usize(1..20));
        let limits = if rng.bool() {
            limits.budget(&self.budget)
        } else {
            limits
        };
        let (mailbox, inbox) =
            limits.build_sized(&self.handle, reservation.id(), DATA, |message: &Message| {
                message.bytes
            });
        let account = Arc::<Account>::default();
        let node = Node {
            account: Arc::clone(&account),
            inbox,
            neighbour: self.pick(rng),
            sweeps: Arc::clone(&self.sweeps),
            rng: rng.fork(),
        };
        let id = reservation.start(node)?;
        self.accounts.lock().unwrap().push(Arc::clone(&account));
        let old = self.targets[rng.usize(..self.targets.len())]
            .lock()
            .unwrap()
            .replace(Target {
                id,
                account,
                mailbox,
            });
        old.map_or(Ok(()), |old| self.handle.stop(old.id))
    }

    fn send(&self, target: &Target, rng: &mut Rng) {
        let message = Message {
            to: target.id,
            bytes: rng.usize(..100),
            _tracked: Arc::clone(&self.tracked),
        };
        let accepted = match rng.u8(..5) {
            0 => target.mailbox.send(message).is_ok(),
            1 => target
                .mailbox
                .send_timeout(message, Duration::from_micros(rng.u64(..100)))
                .is_ok(),
            2 => target.mailbox.send_control(message).is_ok(),
            3 => matches!(
                futures_lite::future::block_on(futures_lite::future::poll_once(
                    target.mailbox.send_async(message)
                )),
                Some(Ok(()))
            ),
            _ => target.mailbox.try_send(message).is_ok(),
        };
        target
            .account
            .sent
            .fetch_add(usize::from(accepted), Relaxed);
    }

    fn request(&self, target: &Target) -> Result<(), Error> {
        let ran = Arc::new(AtomicBool::new(false));
        let (flag, tracked) = (Arc::clone(&ran), Arc::clone(&self.tracked));
        let reply = self.handle.request(target.id, move |node: &mut Node, cx| {
            assert!(
                !node.account.running.load(Relaxed),
                "a request during a run"
            );
            flag.store(true, Relaxed);
            (cx.id(), tracked)
        });
        assert_eq!(
            reply?.wait().ok().map(|(id, _)| id),
            ran.load(Relaxed).then_some(target.id)
        );
        Ok(())
    }

    fn act(&self, rng: &mut Rng) -> Result<(), Error> {
        let handle = &self.handle;
        let Some(target) = self.pick(rng) else {
            return self.replace(rng);
        };
        match rng.u16(..1000) {
            0..300 => _ = target.post(|id| handle.schedule(id, A).is_ok()),
            300..350 => _ = target.post(|id| handle.schedule_many(&[id, id], A) > 0),
            350..450 => handle.schedule(target.id, RELAY)?,
            450..750 => (0..rng.u8(1..6)).for_each(|_| self.send(&target, rng)),
            750..830 => self.replace(rng)?,
            830..860 => handle.waker(target.id, B).wake(),
            860..890 => handle.set_ticks(target.id, rng.u8(..4) == 0)?,
            890..950 => {
                let timer =
                    handle.schedule_after(target.id, B, Duration::from_micros(rng.u64(..2000)))?;
                let _ = rng.bool() && handle.cancel_timer(timer);
            }
            950..970 => {
                let tracked = Arc::clone(&self.tracked);
                let job = handle.spawn_blocking(target.id, JOB_DONE, move |_| tracked)?;
                if rng.u8(..4) == 0 {
                    job.wait()?;
                }
            }
            970..980 => self.request(&target)?,
            // These two wait for their run with no further traffic, so a lost wake-up is a hang.
            980..990 => {
                if let Some(value) = target.post(|id| handle.schedule(id, A).is_ok()) {
                    eventually(|| target.account.seen.load(Relaxed) >= value);
                }
            }
            990..997 => {
                let sweep = self.sweeps.fetch_add(1, Relaxed) + 1;
                handle.broadcast(SWEEP);
                if handle.check(target.id).is_ok() {
                    eventually(|| target.account.swept.load(Relaxed) >= sweep);
                }
            }
            #[cfg(feature = "metrics")]
            997 => assert_eq!(handle.metrics().panics, 0),
            _ => busy_for(Duration::from_micros(rng.u64(..200))),
        }
        Ok(())
    }

    fn client(&self, mut rng: Rng, calls: usize, finished: OnDrop) {
        let mut act = || match self.act(&mut rng) {
            Ok(()) | Err(Error::Gone | Error::TooManyProcessors) => true,
            Err(Error::ShuttingDown) if self.closing.load(SeqCst) => false,
            Err(error) => panic!("unexpected: {error}"),
        };
        assert!((0..calls).all(|_| act()));
        drop(finished);
        while act() {}
    }
}

fn round(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let places = [1, 4, 50, 2000][rng.usize(..4)];
    let mut builder = pool(pool_sizes()[seed as usize % 3])
        .pinning(if rng.bool() {
            Pinning::Auto
        } else {
            Pinning::Off
        })
        .spin(Duration::from_micros(rng.u64(..2) * 30))
        .run_budget([1, 4, 256][rng.usize(..3)])
        .tick_period(MS * rng.u32(1..20))
        .blocking_threads(rng.usize(1..4))
        .max_processors(places + [8, 1 << 20][rng.usize(..2)]);
    if rng.bool() {
        builder = builder
            .worker_state(|_| Batch(Vec::new()))
            .batch_limits(rng.u32(1..100), MS)
            .stall_threshold(MS);
    }
    // A failed assertion in a run is a panic that the scheduler catches and reports.
    let (scheduler, handle) = start(builder.abort_on_panic(true).on_report(move |report| {
        if let Report::Panic { .. } = report {
            // Not `eprintln!`, which the test harness would hold back past the abort.
            let _ = std::io::Write::write_all(
                &mut std::io::stderr(),
                format!("stress seed {seed}: {report}\n").as_bytes(),
            );
        }
    }));
    let round = Round {
        handle,
        budget: ByteBudget::new(rng.usize(100..2000)),
        targets: (0..places).map(|_| Mutex::default()).collect(),
        accounts: Mutex::default(),
        sweeps: Arc::default(),
        tracked: Arc::default(),
        closing: AtomicBool::new(false),
    };
    let (clients, calls, finished) = (
        rng.usize(1..5),
        [30, 500, 3000][rng.usize(..3)],
        Counter::default(),
    );
    thread::scope(|scope| {
        for _ in 0..clients {
            let (round, rng, finished) = (&round, rng.fork(), finished.token());
            scope.spawn(move || round.client(rng, calls, finished));
        }
        finished.wait_for(clients);
        round.closing.store(true, SeqCst);
        scheduler.shutdown();
    });

    for account in round.accounts.into_inner().unwrap() {
        assert_eq!(
            [account.last_runs.load(SeqCst), account.drops.load(SeqCst)],
            [1, 1],
            "last runs and drops"
        );
        assert!(
            account.seen.load(SeqCst) >= account.promised.load(SeqCst),
            "an accepted event was lost"
        );
        assert_eq!(
            account.received.load(SeqCst),
            account.sent.load(SeqCst),
            "messages received and accepted"
        );
    }
    assert_eq!(round.budget.used(), 0);
    assert_eq!(
        Arc::strong_count(&round.tracked),
        1,
        "a message or closure was not dropped"
    );
}

#[test]
fn random_calls_keep_the_contract() {
    let (length, start) = (
        Duration::from_secs(seeds::env_number("TURNWHEEL_STRESS_SECS", 3)),
        Instant::now(),
    );
    let mut rounds = 0;
    while rounds < 3 || start.elapsed() < length {
        let seed = seeds::first_seed() + rounds;
        watchdog_for(2 * PATIENCE, &format!(" (seed {seed})"), move || {
            round(seed)
        });
        rounds += 1;
    }
    println!("{rounds} rounds");
}
