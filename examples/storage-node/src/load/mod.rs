//! The commands that measure a temporary cluster. The tests share their cluster and their client.

pub mod client;
pub mod cluster;
mod demo;
mod idle;
pub mod webhook;
mod writes;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::value_parser;

use self::cluster::{Cluster, settle};
pub use self::demo::{DemoOptions, demonstrate};
pub use self::idle::{IdleOptions, measure_idle};
pub use self::writes::{HandOverOptions, WriteOptions, measure_hand_over, measure_writes};

const WARM_UP: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
struct RunOptions {
    /// Processes in the cluster
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..=9))]
    nodes: u8,
    /// How long to measure each cluster
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    seconds: u16,
    /// Another build of turnwheel-node, to measure in turn with this one
    #[arg(long, value_name = "PROGRAM")]
    against: Option<PathBuf>,
}

impl RunOptions {
    /// The builds to measure, each with what ends its lines of figures.
    fn programs(&self) -> anyhow::Result<Vec<(&'static str, PathBuf)>> {
        let mut programs = vec![("", std::env::current_exe()?)];
        programs.extend(self.against.clone().map(|program| ("  (other)", program)));
        Ok(programs)
    }

    async fn settled_cluster(&self, program: &Path, ranges: u32) -> anyhow::Result<Cluster> {
        let cluster = Cluster::start(program, self.nodes.into(), ranges)?;
        settle(&cluster.http).await?;
        Ok(cluster)
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }
}
