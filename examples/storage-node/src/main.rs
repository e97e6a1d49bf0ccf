//! The `turnwheel-node` command.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use futures_util::FutureExt;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use turnwheel_node::{Config, Node, load};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A small replicated key-value node, built on turnwheel
#[derive(Parser)]
#[command(name = "turnwheel-node", version)]
enum Command {
    /// Run a node until SIGTERM or SIGINT. It has no authentication and no encryption
    Serve(Box<Config>),
    /// Start a temporary cluster on loopback and measure writes to it
    Load(load::WriteOptions),
    /// Start a temporary cluster on loopback and measure its CPU and memory at rest
    Idle(load::IdleOptions),
    /// Start a temporary cluster on loopback and measure how long writes wait when a node stops
    HandOver(load::HandOverOptions),
    /// Start three nodes on loopback, feed a table to a webhook, flood a tenant and kill a node
    Demo(load::DemoOptions),
}

fn main() -> ExitCode {
    let command = Command::parse();
    // One thread serves the sockets, and a few read the store. Ranges run on turnwheel's workers.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(8)
        .enable_all()
        .build();
    match runtime
        .map_err(Into::into)
        .and_then(|it| it.block_on(run(command)))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("turnwheel-node: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stopped = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let measurement = match command {
        Command::Serve(config) => return serve(&config, stopped).await,
        Command::Load(options) => load::measure_writes(options).boxed_local(),
        Command::Demo(options) => load::demonstrate(options).boxed_local(),
        Command::Idle(options) => load::measure_idle(options).boxed_local(),
        Command::HandOver(options) => load::measure_hand_over(options).boxed_local(),
    };
    // Dropping a measurement kills its nodes and removes their directories.
    tokio::select! {
        result = measurement => result,
        () = stopped => anyhow::bail!("interrupted"),
    }
}

async fn serve(config: &Config, stopped: impl Future<Output = ()>) -> anyhow::Result<()> {
    let _log = start_log()?;
    // The usual soft limit is below the node's own limit on connections.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);

    let node = Node::start(config, None).await?;
    // A node must not go on without its disk thread or a connection's task.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::abort();
    }));
    let (id, address) = (config.id, node.http_address());
    let _ = writeln!(
        std::io::stdout(),
        "node {id} serves http://{address} with no authentication"
    );
    stopped.await;
    node.shutdown().await;
    Ok(())
}

/// Runs log too, and must not wait for a reader. So a thread writes the lines, and those that
/// find its queue full are dropped.
fn start_log() -> anyhow::Result<WorkerGuard> {
    let filter = std::env::var("RUST_LOG").unwrap_or_else(|_| "warn,turnwheel_node=info".into());
    let filter: Targets = filter.parse().context("RUST_LOG is invalid")?;
    let queue = NonBlockingBuilder::default().buffered_lines_limit(16_384);
    let (writer, guard) = queue.finish(std::io::stderr());
    // Colours would come on if another crate of the build asked for the feature.
    let lines = tracing_subscriber::fmt::layer().with_ansi(false);
    let lines = lines.with_writer(writer);
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .init();
    Ok(guard)
}
