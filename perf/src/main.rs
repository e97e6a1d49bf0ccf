//! Load generator, trace replayer and benchmark harness for turnwheel.

mod chart;
mod compare;
mod flags;
mod load;
mod replay;
mod system;
mod terminal;

use std::env;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs a storage node's load on turnwheel and reports throughput, waits and CPU use.
/// With no flags, it goes on to show what groups do for quiet tenants under a flood.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    load: load::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Run a recorded trace in place of the generated load
    Replay(Box<replay::Args>),
    /// Measure fixed workloads beside tokio and a mutex design
    Compare(compare::Args),
    /// Draw the output of `compare --json` as an SVG chart of ratios against tokio, or renew a page with it
    Chart(chart::Args),
    /// Take one measurement for `compare`, in this process
    #[command(hide = true)]
    Measure(compare::MeasureArgs),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command {
        None if env::args_os().len() == 1 => {
            load::run(&cli.load).and_then(|()| load::scene::play())
        }
        None => load::run(&cli.load),
        Some(Command::Replay(args)) => replay::run(&args),
        Some(Command::Compare(args)) => compare::run(&args),
        Some(Command::Chart(args)) => chart::run(&args),
        Some(Command::Measure(args)) => compare::measure(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::note(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
