//! `replay`: the main job, with a recorded trace in place of the generated requests.

mod cells;
mod clock;
mod header;
mod keys;
mod resemblance;
mod separator;
mod sorter;
mod table;
mod trace;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::clock::TimeUnit;
use self::table::Layout;
use self::trace::Trace;
use crate::load::{Node, Output, RunArgs};
use crate::{flags, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A table of requests, plain or packed with gzip, bzip2 or zstd, or - for standard input
    file: PathBuf,
    /// The column of keys, or several such as disk,block: whole numbers, or text
    #[arg(long, value_name = "COLUMN")]
    key: String,
    /// The column of times: numbers, ISO 8601 dates with times, or times of day
    #[arg(long, value_name = "COLUMN")]
    time: Option<String>,
    /// The column of sizes, in bytes
    #[arg(long, value_name = "COLUMN")]
    size: Option<String>,
    /// The column that says how many requests a row stands for
    #[arg(long, value_name = "COLUMN")]
    count: Option<String>,
    #[command(flatten)]
    layout: Layout,
    /// Contiguous key ranges, each a processor with an equal share of the distinct keys
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=flags::MAX_PROCESSORS))]
    ranges: u32,
    /// How many times faster than recorded (needs --time), or max for no pauses
    #[arg(long, value_name = "X|max", default_value = "max", value_parser = speed)]
    speed: Speed,
    /// The unit of times that are plain numbers: s, ms, us, ns, or a multiple such as 100ns
    #[arg(long, value_name = "UNIT", default_value = "s", requires = "time")]
    time_unit: TimeUnit,
    /// How times are written, in strftime's notation, such as %Y%m%d%H%M%S
    #[arg(
        long,
        value_name = "FORMAT",
        requires = "time",
        conflicts_with = "time_unit"
    )]
    time_format: Option<String>,
    /// The bytes in one unit of size, such as 512 for sectors
    #[arg(long, value_name = "BYTES", default_value_t = 1, requires = "size", value_parser = clap::value_parser!(u64).range(1..))]
    size_unit: u64,
    /// Order keys as text, even those that look like numbers
    #[arg(long)]
    text_keys: bool,
    /// Memory for the trace; what does not fit goes to temporary files
    #[arg(long, value_name = "MIB", default_value_t = 2048, value_parser = clap::value_parser!(u32).range(1..=262_144))]
    max_memory: u32,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Clone, Copy)]
enum Speed {
    Max,
    Times(f64),
}

fn speed(text: &str) -> Result<Speed, String> {
    if text.eq_ignore_ascii_case("max") {
        return Ok(Speed::Max);
    }
    (text.strip_suffix('x').unwrap_or(text).parse::<f64>().ok())
        .filter(|times| times.is_finite() && *times > 0.0)
        .map(Speed::Times)
        .ok_or_else(|| "expected max or a number above zero, such as 1 or 60".to_owned())
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        matches!(args.speed, Speed::Max) || args.time.is_some(),
        "--speed needs --time, the column that says when each request came"
    );
    if let (Some(hdr), Ok(file)) = (&args.run.hdr, args.file.canonicalize()) {
        ensure!(
            hdr.canonicalize().ok() != Some(file),
            "--hdr would overwrite the trace"
        );
    }
    let mut trace = Trace::read(args).with_context(|| terminal::input_name(&args.file))?;
    if let (Speed::Times(times), Some(recorded)) = (args.speed, trace.facts.recorded_seconds) {
        ensure!(
            recorded / times <= flags::LONGEST_RUN.as_secs_f64(),
            "the trace spans {recorded} s, which would take over a week: raise --speed, or set --time-unit"
        );
    }

    let output = Output::prepare(&args.run)?;
    let mut node = Node::start(&args.run, args.ranges, trace.len)?;
    for request in trace.requests()? {
        let request = request?;
        let due = match args.speed {
            Speed::Max => node.now(),
            Speed::Times(times) => {
                let due = Duration::from_secs_f64(request.seconds / times);
                node.wait_until(due);
                due
            }
        };
        node.write(request.range, due, request.size)?;
    }
    output.emit(&node.finish()?, Some(trace.facts))
}
