//! A pool of ranges, and the generator's means to drive it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{hint, panic, thread};

use anyhow::{Context, Result, ensure};
use turnwheel::mailbox::{SendErrorKind, Sender};
use turnwheel::{Error, Events, Handle, Recording, Reply, Scheduler};

use super::hog::Hogs;
use super::ledger::{Offered, Outcome, Times};
use super::range::{Board, Message, Meter, Range};
use super::setup::{Setup, Starter};
use crate::system;
use crate::terminal::{self, Progress};

const TICK_PERIOD: Duration = Duration::from_millis(500);
const BROADCAST_PERIOD: Duration = Duration::from_secs(1);
const PROGRESS_PERIOD: Duration = Duration::from_millis(200);
const MAX_OPEN_READS: usize = 1024;
/// Adding up the backlog takes a cache line from each worker, so only one write in this many does.
const COUNT_BACKLOG_EVERY: u64 = 1024;
/// A sleep can overrun by about this much, so a generator with a core to itself spins instead.
const SLEEP_MARGIN: Duration = Duration::from_micros(300);
/// A pool that makes no progress for this long has lost something.
const PATIENCE: Duration = Duration::from_secs(20);

/// All times given to a node are measured from its start.
pub struct Node {
    scheduler: Scheduler,
    handle: Handle,
    board: Arc<Board>,
    starter: Starter,
    hogs: Hogs,
    recording: Option<Recording>,
    max_backlog: Option<u64>,
    ranges: Vec<Sender<Message>>,
    open_reads: VecDeque<Reply<u64>>,
    offered: Offered,
    planned: u64,
    lateness: Times,
    has_core: bool,
    start: Instant,
    cpu_at_start: Duration,
    next_broadcast: Duration,
    next_progress: Duration,
    progress: Progress,
}

impl Node {
    /// Starts a pool and its ranges, has `generate` offer `planned` requests, and gathers the counts.
    pub fn drive(
        setup: &Setup,
        planned: u64,
        generate: impl FnOnce(&mut Self) -> Result<()> + Send,
    ) -> Result<Outcome> {
        let generator = || {
            let mut node = Self::start(setup, planned)?;
            generate(&mut node).inspect_err(|_| *node.board.ended.get_or_init(|| ()))?;
            node.finish()
        };
        // The generator pins itself, and a later pool would inherit that from the caller.
        thread::scope(|scope| scope.spawn(generator).join())
            .unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    fn start(setup: &Setup, planned: u64) -> Result<Self> {
        let Setup {
            workers, ranges, ..
        } = *setup;
        let cpus = system::cpu_count();
        let board = Arc::new(Board::new(workers, setup.tenants.0.len(), setup.cost));
        let shared = Arc::clone(&board);
        let scheduler = Scheduler::builder()
            .workers(workers)
            .pinning(setup.pinning.clone())
            .tick_period(TICK_PERIOD)
            .worker_state(move |worker| Meter::new(Arc::clone(&shared), worker))
            .on_report(|report| terminal::note(&format!("warning: {report}")))
            .build()
            .context("cannot start the pool")?;
        let handle = scheduler.handle();
        let starter = Starter::new(&handle, setup)?;
        let senders = (0..ranges)
            .map(|range| starter.start(range, 0))
            .collect::<Result<_>>()?;

        let taken = scheduler.worker_cpus();
        let free_core = system::pinnable_cores()
            .into_iter()
            .find(|&core| !taken.contains(&Some(core)));
        if let Some(core) = free_core.filter(|_| !taken.contains(&None)) {
            system::pin(core);
        }
        let recording = (setup.recording_bytes.map(|limit| handle.record(limit)))
            .transpose()
            .context("cannot start the recording")?;
        setup.hogs.start(&handle, setup.use_groups)?;
        board.began.get_or_init(|| ());
        Ok(Self {
            scheduler,
            handle,
            board,
            starter,
            hogs: setup.hogs,
            recording,
            max_backlog: setup.limits().backlog,
            ranges: senders,
            open_reads: VecDeque::new(),
            offered: Offered {
                started: ranges.into(),
                ..Offered::default()
            },
            planned,
            lateness: Times::default(),
            has_core: workers < cpus,
            next_broadcast: BROADCAST_PERIOD / 2,
            next_progress: Duration::ZERO,
            progress: Progress::new(),
            cpu_at_start: system::other_threads_cpu()?,
            start: Instant::now(),
        })
    }

    /// Does the periodic work that is due, and returns the time.
    pub fn now(&mut self) -> Duration {
        let now = self.start.elapsed();
        if now >= self.next_broadcast {
            self.next_broadcast = now + BROADCAST_PERIOD;
            self.offered.broadcasts += 1;
            self.board
                .broadcasts
                .store(self.offered.broadcasts, Relaxed);
            self.handle.broadcast(Events::PUSH_TXN);
        }
        if now >= self.next_progress {
            self.next_progress = now + PROGRESS_PERIOD;
            let (seen, planned) = (self.board.requests_seen(), self.planned);
            let (seconds, percent) = (
                now.as_secs_f64(),
                100 * u128::from(seen) / u128::from(planned),
            );
            self.progress.show(&format!(
                "{seconds:.1} s: {seen} of {planned} requests delivered ({percent}%)"
            ));
        }
        now
    }

    /// Waits until a request is due, and returns the time, which may be much later.
    pub fn wait_until(&mut self, due: Duration) -> Duration {
        loop {
            let now = self.now();
            if now >= due {
                self.lateness.record(now - due);
                return now;
            }
            let gap = due.min(self.next_broadcast).min(self.next_progress) - now;
            if !self.has_core {
                thread::sleep(gap);
            } else if gap > SLEEP_MARGIN {
                thread::sleep(gap - SLEEP_MARGIN);
            } else {
                hint::spin_loop();
            }
        }
    }

    /// Sends a write. A full mailbox or backlog holds the generator up, and that counts as waiting.
    pub fn write(&mut self, range: u32, due: Duration, size: u64) -> Result<()> {
        if let Some(most) = self.max_backlog
            && self.offered.writes.is_multiple_of(COUNT_BACKLOG_EVERY)
        {
            ensure!(
                self.wait_for_backlog(most) <= most,
                "the pool has stopped taking requests"
            );
        }
        let sender = &self.ranges[range as usize];
        let due = self.start + due;
        let mut sent = sender.try_send(Message::Write { due, size });
        let mut watch = Watch::default();
        while let Err(refusal) = sent {
            let is_full = matches!(
                refusal.kind(),
                SendErrorKind::Full | SendErrorKind::TimedOut
            );
            if !is_full || !watch.sees_progress(&self.board) {
                return Err(refusal).context("a write was refused");
            }
            sent = sender.send_timeout(refusal.into_message(), PATIENCE);
        }
        self.offered.writes += 1;
        self.offered.bytes += size;
        Ok(())
    }

    /// Sends a read, and collects its reply later.
    pub fn read(&mut self, range: u32, due: Duration) -> Result<()> {
        if self.open_reads.len() == MAX_OPEN_READS {
            self.collect_reply();
        }
        let (id, due) = (self.ranges[range as usize].id(), self.start + due);
        let reply = self
            .handle
            .request(id, move |range: &mut Range, cx| range.read(due, cx));
        self.open_reads
            .push_back(reply.context("a read was refused")?);
        self.offered.reads += 1;
        Ok(())
    }

    /// False if there is no read to collect, or it got no answer.
    fn collect_reply(&mut self) -> bool {
        let Some(mut reply) = self.open_reads.pop_front() else {
            return false;
        };
        let mut watch = Watch::default();
        let answered = loop {
            match reply.wait_timeout(PATIENCE) {
                Err(Error::TimedOut) if watch.sees_progress(&self.board) => {}
                answer => break answer.is_ok(),
            }
        };
        self.offered.replies += u64::from(answered);
        answered
    }

    /// Stops a range's processor and starts another in its place.
    pub fn restart(&mut self, range: u32) -> Result<()> {
        let broadcasts = self.offered.broadcasts;
        let fresh = self.starter.start(range, broadcasts)?;
        self.offered.started += 1;
        let old = std::mem::replace(&mut self.ranges[range as usize], fresh);
        old.send_control(Message::Retire { broadcasts })
            .context("a control message was refused")?;
        self.handle.stop(old.id()).context("a stop was refused")
    }

    /// Waits for the backlog, shuts down, and gathers all counts.
    fn finish(mut self) -> Result<Outcome> {
        self.offered.stranded = self.wait_for_backlog(0);
        let elapsed = self.start.elapsed();
        let pool_cpu = system::other_threads_cpu()?.saturating_sub(self.cpu_at_start);
        self.board.ended.get_or_init(|| ());
        let resident_bytes = system::resident_bytes().ok();
        while self.collect_reply() {}
        let tenants = self.starter.totals(&self.board);
        let worker_cpus = self.scheduler.worker_cpus().to_vec();
        self.scheduler.shutdown();
        Ok(Outcome {
            processors: self.ranges.len() as u64,
            planned: self.planned,
            elapsed,
            offered: self.offered,
            workers: self.board.take_totals(),
            worker_cpus,
            pool_cpu,
            tenants,
            hogs: self.hogs,
            recording: self.recording,
            lateness: self.lateness,
            resident_bytes,
        })
    }

    /// Waits until at most so many requests are left, or none moves. Returns how many are.
    fn wait_for_backlog(&self, most: u64) -> u64 {
        let sent = self.offered.writes + self.offered.reads;
        let (mut last_backlog, mut last_change) = (u64::MAX, Instant::now());
        loop {
            let backlog = sent.saturating_sub(self.board.requests_seen());
            if backlog != last_backlog {
                (last_backlog, last_change) = (backlog, Instant::now());
            }
            if backlog <= most || last_change.elapsed() > PATIENCE {
                return backlog;
            }
            thread::sleep(Duration::from_micros(100));
        }
    }
}

/// Tells a pool with a long backlog of costly requests from one that is stuck.
#[derive(Default)]
struct Watch {
    seen: Option<u64>,
}

impl Watch {
    /// Whether any request was served since the last call.
    fn sees_progress(&mut self, board: &Board) -> bool {
        let seen = Some(board.requests_seen());
        std::mem::replace(&mut self.seen, seen) != seen
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;
    use crate::load::Cost;

    #[test]
    fn one_tenants_backlog_does_not_hold_up_the_generator() {
        let setup = Setup {
            cost: Cost {
                per_request: Duration::from_millis(20),
                ..Cost::default()
            },
            ..Setup::basic(2, 2)
        };
        let mut served = None;
        let outcome = Node::drive(&setup, 3000, |node| {
            (0..3000).try_for_each(|_| node.write(0, Duration::ZERO, 0))?;
            served = Some(node.board.requests_seen());
            bail!("the backlog need not be worked off")
        });
        assert!(outcome.is_err());
        assert!(served.unwrap() < 1500, "{served:?}");
    }
}
