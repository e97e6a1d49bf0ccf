//! A temporary cluster of `turnwheel-node serve` processes on loopback.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use super::client::total;

/// A loopback address that was free just now.
///
/// The port is below those that the system gives to outgoing connections, so that none of them
/// takes it while its node restarts.
pub fn free_address() -> anyhow::Result<SocketAddr> {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..30_000).into());
    for _ in 0..100 {
        let address = (Ipv4Addr::LOCALHOST, NEXT.fetch_add(1, Relaxed)).into();
        // It never listens, so a copy in a child that is being spawned does not hold the port.
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        if socket.bind(address).is_ok() {
            return Ok(address);
        }
    }
    anyhow::bail!("no free loopback port")
}

/// Waits until every range has one leader, and all but the liveness range sleep.
pub async fn settle(nodes: &[SocketAddr]) -> anyhow::Result<()> {
    let deadline = Instant::now() + Duration::from_secs(120);
    let groups = total(&nodes[..1], "node_ranges").await? + 1.0;
    while total(nodes, "node_led_ranges").await? != groups
        || total(nodes, "node_awake_ranges").await? != nodes.len() as f64
    {
        ensure!(Instant::now() < deadline, "the ranges did not go to sleep");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Dropping it kills the processes and removes their directories. Nodes are counted from 0 here.
#[derive(Debug)]
pub struct Cluster {
    /// Each node's HTTP address, which stays the same when it restarts.
    pub http: Vec<SocketAddr>,
    /// More options of `serve`, for the nodes that start from now on.
    pub options: Vec<String>,
    program: PathBuf,
    ranges: u32,
    peers: Vec<String>,
    processes: Vec<Option<Child>>,
    directory: TempDir,
}

impl Cluster {
    /// Starts the nodes, with their data under the system's temporary directory.
    pub fn start(program: impl AsRef<Path>, nodes: usize, ranges: u32) -> anyhow::Result<Self> {
        let mut cluster = Self::stopped(program, nodes, ranges)?;
        cluster.start_nodes(&Vec::from_iter(0..nodes))?;
        Ok(cluster)
    }

    /// Chooses the addresses, and starts nothing.
    pub fn stopped(program: impl AsRef<Path>, nodes: usize, ranges: u32) -> anyhow::Result<Self> {
        let addresses =
            || -> anyhow::Result<Vec<_>> { (0..nodes).map(|_| free_address()).collect() };
        Ok(Self {
            http: addresses()?,
            options: Vec::new(),
            program: program.as_ref().into(),
            ranges,
            peers: addresses()?.iter().map(ToString::to_string).collect(),
            processes: (0..nodes).map(|_| None).collect(),
            directory: TempDir::with_prefix("turnwheel-node-")?,
        })
    }

    /// A node's data directory, which exists once the node has started.
    pub fn directory(&self, node: usize) -> PathBuf {
        self.directory.path().join((node + 1).to_string())
    }

    /// Starts stopped nodes together, and waits until they listen.
    pub fn start_nodes(&mut self, nodes: &[usize]) -> anyhow::Result<()> {
        let mut outputs = Vec::new();
        for &node in nodes {
            ensure!(self.processes[node].is_none(), "node {node} is running");
            let id = (node + 1).to_string();
            let mut process = Command::new(&self.program)
                .args(["serve", "--id", &id, "--peers", &self.peers.join(",")])
                .args(["--http", &self.http[node].to_string()])
                .args(["--ranges", &self.ranges.to_string(), "--dir"])
                .arg(self.directory(node))
                .args(&self.options)
                .env(
                    "RUST_LOG",
                    std::env::var_os("RUST_LOG").unwrap_or("error".into()),
                )
                .stdout(Stdio::piped())
                .spawn()?;
            outputs.extend(process.stdout.take());
            self.processes[node] = Some(process);
        }
        for output in outputs {
            let greeting = BufReader::new(output).read_line(&mut String::new())?;
            ensure!(greeting > 0, "a node did not start");
        }
        Ok(())
    }

    /// Sends a running node a signal.
    pub fn signal(&self, node: usize, signal: Signal) -> anyhow::Result<()> {
        let process = self.processes[node].as_ref().context("not running")?;
        Ok(kill_process(Pid::from_child(process), signal)?)
    }

    /// Sends a running node a signal, and waits for it to exit.
    pub fn stop(&mut self, node: usize, signal: Signal) -> anyhow::Result<ExitStatus> {
        self.signal(node, signal)?;
        Ok(self.processes[node].take().context("not running")?.wait()?)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for node in 0..self.processes.len() {
            let _ = self.stop(node, Signal::KILL);
        }
    }
}
