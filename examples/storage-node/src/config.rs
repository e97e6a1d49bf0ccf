//! What a node is told when it starts.

use std::path::PathBuf;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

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
    /// The number of ranges, fixed when the directory is created [default: 256]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub ranges: Option<u32>,
    /// Scheduler workers [default: one for each CPU]
    #[arg(long)]
    pub workers: Option<usize>,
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
        Ok(())
    }
}

/// A node's place in its cluster. It never changes once the directory exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub id: u64,
    pub nodes: u64,
    pub ranges: u32,
}
