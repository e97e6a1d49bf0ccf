//! Puts a node together. Start reading here.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use turnwheel::mailbox::{self, ByteBudget};
use turnwheel::{Handle, ProcessorOptions, Scheduler, WorkerState};

use crate::config::Config;
use crate::feeds::Feeds;
use crate::host::{Host, fatal};
use crate::http;
use crate::liveness::{Liveness, Monitor};
use crate::metrics::Counters;
use crate::ranges::Ranges;
use crate::replica::{INPUT, Input, Replica};
use crate::storage::{Directory, DiskQueue, FsyncHook, Store, write_until_closed};
use crate::transport::{self, Peers};

const TICK: Duration = Duration::from_millis(100);
const MAILBOX_MESSAGES: usize = 16_384;
/// For all the data ranges' mailboxes together.
const MAILBOX_BYTES: usize = 64 << 20;

/// Runs only queue their writes and messages. The disk thread and the connections are woken once
/// for each batch of runs, so that its ranges share an fsync and a packet.
struct FlushAfterBatch(Arc<DiskQueue>, Arc<Peers>);

impl WorkerState for FlushAfterBatch {
    fn end_batch(&mut self, _: &Handle) {
        self.0.flush();
        self.1.flush();
    }
}

/// A running node. Its sockets are served by the tokio runtime that it was started on.
pub struct Node {
    host: Arc<Host>,
    scheduler: Scheduler,
    disk_thread: thread::JoinHandle<()>,
    transport: JoinSet<()>,
    http: http::Server,
    directory: Directory,
}

impl Node {
    /// Opens or creates the directory, and starts to serve.
    ///
    /// # Errors
    ///
    /// The options are wrong, an address is taken, or the directory cannot be used.
    pub async fn start(config: &Config, before_fsync: Option<FsyncHook>) -> anyhow::Result<Self> {
        config.validate()?;
        let http_listener = listen(&config.http).await?;
        let raft_listener = match config.peers.get(config.id as usize - 1) {
            Some(address) => Some(listen(address).await?),
            None => None,
        };
        let disk = Arc::new(DiskQueue::default());
        let peers = Arc::new(Peers::new(config.nodes()));
        let scheduler = build_scheduler(config, Arc::clone(&disk), Arc::clone(&peers))?;

        let cannot_open = || format!("cannot open {}", config.dir.display());
        let directory = Directory::open(config).with_context(cannot_open)?;
        let (host, feeds) = start_replicas(&directory, scheduler.handle(), disk, peers)
            .with_context(cannot_open)?;

        let disk_thread = thread::Builder::new().name("disk".into()).spawn({
            let (host, feeds) = (Arc::clone(&host), feeds.clone());
            move || write_until_closed(&host, &feeds, before_fsync).unwrap_or_else(|e| fatal(e))
        })?;
        let mut transport = JoinSet::new();
        if let Some(listener) = raft_listener {
            transport.spawn(transport::receive_forever(Arc::clone(&host), listener));
        }
        for (id, address) in (1..).zip(config.peers.clone()) {
            if id != config.id {
                transport.spawn(transport::send_forever(Arc::clone(&host), id, address));
            }
        }
        Ok(Self {
            http: http::Server::start(http_listener, Arc::clone(&host), feeds)?,
            host,
            scheduler,
            disk_thread,
            transport,
            directory,
        })
    }

    /// Where HTTP is served, which says the port if 0 was asked for.
    pub fn http_address(&self) -> SocketAddr {
        self.http.address
    }

    /// Finishes the requests in progress, ends the feeds, stops every range and syncs the disk.
    pub async fn shutdown(mut self) {
        self.http.shutdown().await;
        self.transport.shutdown().await;
        self.scheduler.shutdown();
        self.host.disk.close();
        if let Err(panic) = self.disk_thread.join() {
            std::panic::resume_unwind(panic);
        }
        // Closes the store before the directory's lock goes.
        drop(self.host);
        drop(self.directory);
    }
}

async fn listen(address: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.with_context(|| format!("cannot listen on {address}"))
}

fn build_scheduler(
    config: &Config,
    disk: Arc<DiskQueue>,
    peers: Arc<Peers>,
) -> anyhow::Result<Scheduler> {
    let mut builder = Scheduler::builder()
        .tick_period(TICK)
        .worker_state(move |_| FlushAfterBatch(Arc::clone(&disk), Arc::clone(&peers)))
        // A node that has lost a replica should restart, not go on without it.
        .abort_on_panic(true)
        .stall_threshold(Duration::from_secs(2))
        .on_report(|report| eprintln!("turnwheel-node: {report}"));
    if let Some(workers) = config.workers {
        builder = builder.workers(workers);
    }
    Ok(builder.build()?)
}

/// Registers one processor for each range, and the liveness monitor.
fn start_replicas(
    directory: &Directory,
    scheduler: Handle,
    disk: Arc<DiskQueue>,
    peers: Arc<Peers>,
) -> anyhow::Result<(Arc<Host>, Feeds)> {
    let identity = directory.identity;
    let count = identity.ranges;
    let ranges = Ranges { count };
    let store = Store::open(&directory.store_path)?;
    let logs = store.load_logs(identity)?;

    // A mailbox needs its processor's ID, and the processor needs the mailbox: reserve IDs first.
    let budget = ByteBudget::new(MAILBOX_BYTES);
    let (mut processors, mut mailboxes, mut reserved) = (Vec::new(), Vec::new(), Vec::new());
    for range in 0..=ranges.liveness() {
        // The liveness range waits neither for the others' runs nor for their memory.
        let is_liveness = range == ranges.liveness();
        let mut mailbox = mailbox::Builder::new(MAILBOX_MESSAGES);
        if !is_liveness {
            mailbox = mailbox.budget(&budget);
        }
        let options = ProcessorOptions::new().name(format!("range {range}"));
        let reservation = scheduler.reserve(options.ticks(true).priority(is_liveness))?;
        let id = reservation.id();
        let (sender, receiver) = mailbox.build_sized(&scheduler, id, INPUT, Input::size);
        processors.push(id);
        mailboxes.push(sender);
        reserved.push((range, reservation, receiver));
    }

    let host = Arc::new(Host {
        identity,
        incarnation: fastrand::u64(..),
        ranges,
        scheduler,
        processors,
        mailboxes,
        store,
        disk,
        peers,
        liveness: Liveness::new(identity.nodes),
        counters: Counters::default(),
    });
    let feeds = Feeds::new(&host, logs.iter().map(|log| log.closed()))?;
    for ((range, reservation, mailbox), log) in reserved.into_iter().zip(logs) {
        let id = reservation.start(Replica::new(Arc::clone(&host), range, log, mailbox)?)?;
        host.scheduler.schedule(id, INPUT)?;
    }
    let options = ProcessorOptions::new().name("liveness monitor");
    let monitor = Monitor::new(Arc::clone(&host));
    host.scheduler
        .register_with(options.ticks(true).priority(true), monitor)?;
    Ok((host, feeds))
}
