//! Load generator, trace replayer and benchmark harness for turnwheel.

mod compare;
mod flags;
mod system;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs a storage node's load on turnwheel and reports throughput, waits and CPU use.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure fixed workloads beside tokio and a mutex design
    Compare(compare::Args),
    /// Take one measurement for `compare`, in this process
    #[command(hide = true)]
    Measure(compare::MeasureArgs),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command {
        Command::Compare(args) => compare::run(&args),
        Command::Measure(args) => compare::measure(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::note(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
