//! `compare`: fixed workloads, each engine in its own process, interleaved.
//!
//! To add a workload, write a `fn(&Trial) -> Result<Vec<f64>>` and list it in a [`catalog`] group.

pub mod catalog;
mod engines;
mod feeds;
mod hop;
pub mod results;
pub mod samples;
mod tally;
mod trial;
mod workloads;

use std::path::{Path, PathBuf};
use std::process::{self, Command, Output, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use self::catalog::Workload;
use self::results::{Row, Table};
use self::samples::{Column, Sample, Samples};
use self::trial::{Engine, Trial};
use crate::terminal::{self, Progress};
use crate::{flags, system};

#[derive(clap::Args)]
pub struct Args {
    /// Workloads or groups to run [default: core messages services feeds fairness]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<String>,
    /// Print the names of all workloads and groups
    #[arg(long)]
    list: bool,
    /// Engines to measure, separated by commas [default: all that a workload has]
    #[arg(long, value_delimiter = ',')]
    engines: Vec<Engine>,
    /// Measurements of each engine; the median is reported
    #[arg(long, default_value_t = 5, default_value_if("quick", "true", "1"), value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Length of one measurement
    #[arg(long, default_value = "0.3", default_value_if("quick", "true", "0.1"), value_parser = flags::duration)]
    seconds: Duration,
    /// A rough look: one round of 0.1 s, unless --rounds or --seconds says otherwise
    #[arg(long)]
    quick: bool,
    /// Also measure turnwheel in another build of this program, as the engine "other-build"
    #[arg(long, value_name = "PROGRAM")]
    other_build: Option<PathBuf>,
    /// Also measure glommio, with the program that perf/glommio builds
    #[arg(long, value_name = "PROGRAM")]
    glommio: Option<PathBuf>,
    /// Pin no thread of any engine
    #[arg(long)]
    no_pin: bool,
    /// Print one JSON object per workload and engine
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct MeasureArgs {
    workload: String,
    engine: Engine,
    #[arg(long, default_value = "0.75", value_parser = flags::duration)]
    seconds: Duration,
    #[arg(long)]
    no_pin: bool,
}

/// Runs the chosen workloads, and prints each as it ends.
pub fn run(args: &Args) -> Result<()> {
    if args.list {
        return terminal::print(&catalog::listing()).map(drop);
    }
    let selection = catalog::select(&args.workloads)?;
    let mut columns: Vec<Column> = (Engine::value_variants().iter().copied())
        .filter(|engine| args.engines.is_empty() || args.engines.contains(engine))
        .filter(|&engine| engine != Engine::Glommio)
        .map(Column::Engine)
        .collect();
    ensure!(
        args.glommio.is_some() || !args.engines.contains(&Engine::Glommio),
        "the engine glommio needs --glommio PROGRAM"
    );
    for (flag, program, column) in [
        ("--glommio", &args.glommio, Column::Engine(Engine::Glommio)),
        ("--other-build", &args.other_build, Column::OtherBuild),
    ] {
        if let Some(program) = program {
            ensure!(
                program.is_file(),
                "{flag}: {} is not a file",
                program.display()
            );
            columns.push(column);
        }
    }
    let mut table = Table::new(&columns);
    if !args.json && !terminal::print(&format!("{}\n\n{}", conditions(args), table.heading()))? {
        return Ok(());
    }
    for (workload, wanted) in selection {
        if workload.reads_memory() && !system::REPORTS_MEMORY {
            terminal::note(&format!(
                "{}: unavailable on this platform",
                workload.name()
            ));
            continue;
        }
        let samples = measure_rounds(workload, &columns, args)?;
        for (nth, figure) in workload.figures.iter().enumerate() {
            if !wanted.contains(&figure.name) {
                continue;
            }
            let records = samples.records(nth, figure, &system::cpu_name());
            let text = if args.json {
                let lines = records
                    .iter()
                    .map(|it| Ok(serde_json::to_string(it)? + "\n"));
                lines.collect::<Result<String>>()?
            } else {
                table.line(&Row { figure, records })
            };
            if !terminal::print(&text)? {
                return Ok(());
            }
        }
    }
    if !args.json {
        terminal::print(&table.summary())?;
    }
    Ok(())
}

fn conditions(args: &Args) -> String {
    let pinned = !args.no_pin && !system::pinnable_cores().is_empty();
    format!(
        "{}, {} CPUs, {}, metrics {}, {} x {} s each{}",
        system::cpu_name(),
        system::cpu_count(),
        if pinned { "pinned" } else { "unpinned" },
        if cfg!(feature = "metrics") {
            "on"
        } else {
            "off"
        },
        args.rounds,
        args.seconds.as_secs_f64(),
        if cfg!(debug_assertions) {
            " (a debug build: use --release)"
        } else {
            ""
        },
    )
}

fn measure_rounds(workload: &Workload, columns: &[Column], args: &Args) -> Result<Samples> {
    let this_build = env::current_exe().context("cannot find this program")?;
    let cores = trial::shared_cores(!args.no_pin);
    let mut order = columns.to_vec();
    order.retain(|column| workload.engines.contains(&column.engine()));
    if let Some(program) = &args.other_build
        && !knows(program, workload)?
    {
        terminal::note(&format!("{}: not in the other build", workload.name()));
        order.retain(|&column| column != Column::OtherBuild);
    }
    let mut samples = Samples {
        columns: order.clone(),
        taken: Vec::new(),
        rounds: args.rounds,
        duration: args.seconds,
    };
    let mut progress = Progress::new();
    let mut take = |column: Column, round: u16| -> Result<Sample> {
        let label = format!("{} on {}", workload.name(), column.name());
        progress.show(&format!("{label}, round {round} of {}", args.rounds));
        let other_program = match column {
            Column::OtherBuild => args.other_build.as_ref(),
            Column::Engine(Engine::Glommio) => args.glommio.as_ref(),
            Column::Engine(_) => None,
        };
        let program = other_program.unwrap_or(&this_build);
        let before = hop::measure(&cores);
        let values = measure_in_child(program, workload, column.engine(), args).context(label)?;
        let hop = hop::during(before, hop::measure(&cores));
        Ok(Sample {
            column,
            values,
            hop,
        })
    };
    for round in 1..=args.rounds {
        for &column in &order {
            samples.taken.push(take(column, round)?);
        }
        // No engine always goes first, so a drift in the machine's speed favours none.
        order.reverse();
    }
    Ok(samples)
}

fn output_of(program: &Path, arguments: &[&str]) -> Result<Output> {
    // A bare file name would be looked up in PATH.
    Command::new(Path::new(".").join(program))
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {}", program.display()))
}

fn knows(program: &Path, workload: &Workload) -> Result<bool> {
    let listing = output_of(program, &["compare", "--list"])?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    Ok(listing
        .split_whitespace()
        .any(|name| name == workload.name()))
}

fn measure_in_child(
    program: &Path,
    workload: &Workload,
    engine: Engine,
    args: &Args,
) -> Result<Vec<f64>> {
    let seconds = args.seconds.as_secs_f64().to_string();
    let mut arguments = vec![
        "measure",
        workload.name(),
        engine.name(),
        "--seconds",
        &seconds,
    ];
    arguments.extend(args.no_pin.then_some("--no-pin"));
    let output = output_of(program, &arguments)?;
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        bail!(
            "{} ({})",
            message.trim().trim_start_matches("error: "),
            output.status
        );
    }
    serde_json::from_slice::<Vec<f64>>(&output.stdout)
        .ok()
        .filter(|values| values.len() == workload.figures.len())
        .with_context(|| format!("{} printed no measurement", program.display()))
}

/// Takes one measurement, and prints its figures as a JSON array.
pub fn measure(args: &MeasureArgs) -> Result<()> {
    let workload = catalog::find(&args.workload)?;
    ensure!(
        workload.engines.contains(&args.engine),
        "{} has no form for {}",
        workload.name(),
        args.engine.name()
    );
    ensure!(
        args.engine != Engine::Glommio,
        "glommio is measured by the program that perf/glommio builds"
    );
    let limit = Duration::from_secs(300) + args.seconds * 10;
    thread::spawn(move || {
        thread::sleep(limit);
        terminal::note(&format!("error: still running after {limit:?}"));
        process::exit(1);
    });
    let values = (workload.measure)(&Trial::new(args.engine, args.seconds, !args.no_pin))?;
    tally::faults()?;
    terminal::print(&format!("{}\n", serde_json::to_string(&values)?)).map(drop)
}
