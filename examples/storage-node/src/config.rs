//! What a node is told when it starts.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use turnwheel::Pinning;

use crate::changefeeds::Outlets;
use crate::policy::Policy;
use crate::ranges::RangeId;

/// The options of `turnwheel-node serve`.
#[derive(Clone, Debug, clap::Args)]
pub struct Config {
    /// The data directory; created if it is missing
    #[arg(long)]
    pub dir: PathBuf,
    /// Where to serve HTTP. There is no authentication
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7400")]
    pub http: String,
    /// This node's position in --peers, from 1
    #[arg(long, default_value_t = 1)]
    pub id: u64,
    /// The Raft address of every node, this one included, in the same order on all of them
    #[arg(long, value_name = "ADDR,ADDR,ADDR", value_delimiter = ',')]
    pub peers: Vec<String>,
    /// The number of ranges when the directory is created, before any split [default: 256]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub ranges: Option<u32>,
    /// Scheduler workers [default: one for each CPU]
    #[arg(long)]
    pub workers: Option<usize>,
    /// Which CPUs the workers run on: auto, off, or a list such as 0,2
    #[arg(long, value_name = "CPUS", default_value = "auto", value_parser = parse_pinning)]
    pub pinning: Pinning,
    /// Splits, history and tenants.
    #[command(flatten)]
    pub policy: Policy,
    /// Where changefeeds may go.
    #[command(flatten)]
    pub outlets: Outlets,
    /// No flag sets these.
    #[arg(skip)]
    pub limits: Limits,
}

fn parse_pinning(text: &str) -> Result<Pinning, &'static str> {
    let cpus = || text.split(',').map(|cpu| cpu.trim().parse().ok());
    match &*text.to_ascii_lowercase() {
        "auto" => Ok(Pinning::Auto),
        "off" => Ok(Pinning::Off),
        _ => Option::from_iter(cpus())
            .map(Pinning::Cores)
            .ok_or("use auto, off, or CPU numbers such as 0,2"),
    }
}

/// What the HTTP server grants its clients.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Open at one time.
    pub connections: usize,
    /// For sending a request's body.
    pub body_time: Duration,
    /// A client that takes nothing of an answer for this long is cut off.
    pub unread_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 4096,
            body_time: Duration::from_secs(10),
            unread_time: Duration::from_secs(30),
        }
    }
}

impl Config {
    pub(crate) const DEFAULT_RANGES: u32 = 256;

    pub(crate) fn nodes(&self) -> u64 {
        self.peers.len().max(1) as u64
    }

    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        let (id, nodes) = (self.id, self.nodes());
        ensure!(
            (1..=nodes).contains(&id),
            "--id is {id}, but must be a position in --peers, from 1 to {nodes}"
        );
        for (position, peer) in self.peers.iter().enumerate() {
            let port = peer.rsplit_once(':').map(|(_, port)| port.parse::<u16>());
            ensure!(
                matches!(port, Some(Ok(1..))) && !peer.contains('='),
                "--peers takes HOST:PORT addresses, not `{peer}`"
            );
            ensure!(
                !self.peers[..position].contains(peer),
                "--peers names {peer} twice"
            );
        }
        self.policy.validate()?;
        self.outlets.validate()
    }
}

/// A node's place in its cluster. It never changes once the directory exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub id: u64,
    pub nodes: u64,
    pub ranges: u32,
}

impl Identity {
    pub fn quorum(self) -> usize {
        self.nodes as usize / 2 + 1
    }

    pub fn others(self) -> impl Iterator<Item = u64> {
        (1..=self.nodes).filter(move |&node| node != self.id)
    }

    /// Whether the range is in this node's even share of the leaders.
    pub fn should_lead(self, range: RangeId) -> bool {
        range % self.nodes + 1 == self.id
    }
}
