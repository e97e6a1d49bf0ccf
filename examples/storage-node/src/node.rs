//! Gives a host its directory, threads and sockets. Start reading here.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tracing::{info, warn};
use turnwheel::Scheduler;
use turnwheel::kv::SystemClock;

use crate::changefeeds::Supervisor;
use crate::config::Config;
use crate::host::{Host, Queues, Surroundings, fatal};
use crate::http;
use crate::net::tcp;
use crate::storage::{Directory, FsyncHook, write_until_closed};
use crate::system::{OsThreads, Session};

/// A node that is stopping gives up on its successors when none has taken a range for this long.
const HAND_OVER_PATIENCE: Duration = Duration::from_secs(1);
/// For its changefeeds to flush and save. One that does not is resumed as after a crash.
const CHANGEFEEDS_PATIENCE: Duration = Duration::from_secs(2);

/// A running node. Its sockets are served by the tokio runtime that it was started on.
pub struct Node {
    host: Arc<Host>,
    scheduler: Scheduler,
    disk_thread: thread::JoinHandle<()>,
    transport: JoinSet<()>,
    http: http::Server,
    changefeeds: Supervisor,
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
        let queues = Queues::new(config.nodes());
        let scheduler = build_scheduler(config, &queues)?;

        let cannot_open = || format!("cannot open {}", config.dir.display());
        let directory = Directory::open(config).with_context(cannot_open)?;
        let surroundings = Surroundings {
            identity: directory.identity,
            incarnation: fastrand::u64(..),
            scheduler: scheduler.handle(),
            queues,
            store: directory.store.clone(),
            clock: Arc::new(SystemClock),
            policy: config.policy.clone(),
        };
        let host = Host::start(surroundings).with_context(cannot_open)?;

        let disk_thread = thread::Builder::new().name("disk".into()).spawn({
            let host = Arc::clone(&host);
            move || write_until_closed(&host, before_fsync).unwrap_or_else(|e| fatal(e))
        })?;
        let mut transport = JoinSet::new();
        if let Some(listener) = raft_listener {
            transport.spawn(tcp::receive_forever(Arc::clone(&host), listener));
        }
        for (id, address) in (1..).zip(config.peers.clone()) {
            if id != config.id {
                transport.spawn(tcp::send_forever(Arc::clone(&host), id, address));
            }
        }
        let session = Session {
            host: Arc::clone(&host),
            threads: Arc::new(OsThreads),
        };
        let outlets = Arc::new(config.outlets.clone());
        let tables = http::Tables::new(session.clone(), outlets.clone());
        Ok(Self {
            changefeeds: Supervisor::start(session, outlets, config.policy.keep_history)?,
            http: http::Server::start(http_listener, Arc::clone(&host), tables, config.limits)?,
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

    /// Hands over the ranges that it leads, finishes the requests in progress, ends the feeds,
    /// stops every range and syncs the disk.
    pub async fn shutdown(mut self) {
        let _ = tokio::time::timeout(CHANGEFEEDS_PATIENCE, self.changefeeds.stop()).await;
        hand_over(&self.host).await;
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

async fn hand_over(host: &Host) {
    host.begin_to_leave();
    let led = || host.counters.led_ranges.load(Relaxed);
    let mut others = host.identity.others();
    if !others.any(|node| host.liveness.is_alive(node)) {
        return;
    }
    let (mut fewest, mut since) = (led(), Instant::now());
    while fewest > 0 && since.elapsed() < HAND_OVER_PATIENCE {
        tokio::time::sleep(Duration::from_millis(5)).await;
        if led() < fewest {
            (fewest, since) = (led(), Instant::now());
        }
    }
    info!(still_led = led(), "handed the ranges over");
}

async fn listen(address: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.with_context(|| format!("cannot listen on {address}"))
}

fn build_scheduler(config: &Config, queues: &Queues) -> anyhow::Result<Scheduler> {
    let mut builder = queues
        .scheduler()
        .pinning(config.pinning.clone())
        // The workers share their cores with the network and the disk, which a spin would hold up.
        .spin(Duration::ZERO)
        // A node that has lost a replica should restart, not go on without it.
        .abort_on_panic(true)
        .stall_threshold(Duration::from_secs(2))
        .on_report(|report| warn!("{report}"));
    if let Some(workers) = config.workers {
        builder = builder.workers(workers);
    }
    Ok(builder.build()?)
}
