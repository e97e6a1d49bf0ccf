//! `replay`: the main job, with a recorded trace in place of the generated requests.

mod cells;
mod clock;
mod header;
mod key;
mod keys;
mod pace;
mod resemblance;
mod separator;
mod sizing;
mod sorter;
mod table;
mod trace;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use self::clock::TimeUnit;
use self::pace::Paced;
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
    /// The column of times, or two such as date,time: numbers, ISO 8601 dates with times, or times of day
    #[arg(long, value_name = "COLUMN")]
    time: Option<String>,
    /// The column of sizes, in bytes
    #[arg(long, value_name = "COLUMN")]
    size: Option<String>,
    /// The column that says how many requests a row stands for
    #[arg(long, value_name = "COLUMN")]
    count: Option<String>,
    /// The column of tenants: each gets ranges and a group of its own
    #[arg(long, value_name = "COLUMN")]
    tenant: Option<String>,
    #[command(flatten)]
    layout: Layout,
    /// Contiguous key ranges, each a processor with an equal share of the distinct keys
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=flags::MAX_PROCESSORS))]
    ranges: u32,
    /// How many times faster than recorded (needs --time), or max for no pauses [default: max, or 1 with --target-p99]
    #[arg(long, value_name = "X|max", value_parser = speed)]
    speed: Option<Speed>,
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
    sizing: sizing::Args,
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

impl Args {
    /// None for no pauses.
    fn speed(&self) -> Option<f64> {
        match self.speed {
            Some(Speed::Times(times)) => Some(times),
            Some(Speed::Max) => None,
            None => self.sizing.target_p99.map(|_| 1.0),
        }
    }

    fn validate(&self) -> Result<()> {
        ensure!(
            self.speed().is_none() || self.time.is_some(),
            "--speed needs --time, the column that says when each request came"
        );
        ensure!(
            self.speed().is_some() || self.sizing.target_p99.is_none(),
            "--target-p99 needs a number for --speed: at max, every pool is saturated"
        );
        ensure!(
            self.run.cost.per_kib.is_zero() || self.size.is_some(),
            "--cost-per-kib needs --size, the column that says how large each request is"
        );
        if let (Some(hdr), Ok(file)) = (&self.run.hdr, self.file.canonicalize()) {
            ensure!(
                hdr.canonicalize().ok() != Some(file),
                "--hdr would overwrite the trace"
            );
        }
        Ok(())
    }

    fn validate_span(&self, recorded: f64) -> Result<()> {
        const TEN_YEARS: f64 = 3653.0 * 24.0 * 3600.0;
        // A simulation does not have to sit through the trace.
        let (limit, in_words) = match self.sizing.target_p99 {
            Some(_) => (TEN_YEARS, "ten years"),
            None => (flags::LONGEST_RUN.as_secs_f64(), "a week"),
        };
        ensure!(
            self.speed().is_none_or(|speed| recorded / speed <= limit),
            "the trace spans {recorded} s, which would take over {in_words}: raise --speed, or set --time-unit"
        );
        Ok(())
    }
}

pub fn run(args: &Args) -> Result<()> {
    args.validate()?;
    let mut trace = Trace::read(args).with_context(|| terminal::input_name(&args.file))?;
    args.validate_span(trace.facts.recorded_seconds.unwrap_or(0.0))?;
    let output = Output::prepare(&args.run)?;
    let setup = args.run.setup(trace.ranges, trace.tenants.clone());
    let Some(speed) = args.speed() else {
        let outcome = Node::drive(&setup, trace.facts.requests, |node| {
            trace.requests()?.try_for_each(|request| {
                let (request, now) = (request?, node.now());
                node.write(request.range, now, request.size)
            })
        })?;
        return output.emit(outcome, Some(trace.facts));
    };

    let mut paced = Paced {
        trace: &mut trace,
        speed,
        cost: setup.cost,
    };
    let (answer, outcome) = match args.sizing.target_p99 {
        Some(target) => {
            let (answer, outcome) =
                sizing::size(&mut paced, &setup, &args.run, target, args.sizing.check_for)?;
            (Some(answer), outcome)
        }
        None => (None, paced.play(paced.whole(), &setup)?),
    };
    output.emit_with(outcome, Some(trace.facts), answer)
}
