//! A whole trace in memory, so that parsing it never delays a request.

use anyhow::{Context, Result, bail, ensure};

use super::Args;
use super::cells::{self, Clock};
use super::keys::Keys;
use super::table::Table;
use crate::load::TraceFacts;
use crate::terminal::{self, Progress};

pub struct Request {
    /// Since the earliest request.
    pub seconds: f64,
    pub size: u64,
    /// Holds the key's ID until all keys are known.
    pub range: u32,
}

pub struct Trace {
    /// In order of time, and never empty.
    pub requests: Vec<Request>,
    pub facts: TraceFacts,
}

impl Trace {
    pub fn read(args: &Args) -> Result<Self> {
        let (mut requests, keys) = read_rows(args)?;
        ensure!(!requests.is_empty(), "it has a header but no rows");
        let ranges = keys.into_ranges(args.ranges, &args.key, args.text_keys)?;

        // Logs are often written in order of completion, not of arrival.
        requests.sort_by(|left, right| left.seconds.total_cmp(&right.seconds));
        let earliest = requests[0].seconds;
        let mut per_range = vec![0_u64; args.ranges as usize];
        for request in &mut requests {
            request.seconds -= earliest;
            request.range = ranges.of_key[request.range as usize];
            per_range[request.range as usize] += 1;
        }
        let facts = TraceFacts {
            keys: ranges.distinct_keys,
            key_order: ranges.order,
            ranges_used: per_range.iter().filter(|&&requests| requests > 0).count(),
            busiest_range_requests: per_range.into_iter().max().unwrap_or(0),
            recorded_seconds: args
                .time
                .as_ref()
                .and(requests.last())
                .map(|last| last.seconds),
        };
        Ok(Self { requests, facts })
    }
}

fn read_rows(args: &Args) -> Result<(Vec<Request>, Keys)> {
    // A request, and the room to grow or sort the list.
    const ROW_MEMORY: u64 = 2 * size_of::<Request>() as u64;
    let (time, size) = (args.time.as_deref(), args.size.as_deref());
    let wanted: Vec<&str> = [Some(args.key.as_str()), time, size]
        .into_iter()
        .flatten()
        .collect();
    let mut table = Table::new(terminal::open(&args.file)?, &wanted)?;
    let key = table.column(&args.key)?;
    let time = time.map(|name| table.column(name)).transpose()?;
    let size = size.map(|name| table.column(name)).transpose()?;

    let (mut requests, mut keys, mut clock) =
        (Vec::new(), Keys::default(), Clock::new(args.time_unit));
    let (mut total_bytes, mut totals_row) = (0_u64, TotalsRow::default());
    let mut progress = Progress::new();
    while table.advance()? {
        let line = table.line();
        totals_row.refuse(&table)?;
        let request = Request {
            range: keys.id(table.bytes(&key)?, line),
            seconds: time
                .as_ref()
                .map_or(Ok(0.0), |time| table.parse(time, |text| clock.read(text)))?,
            size: size
                .as_ref()
                .map_or(Ok(0), |size| table.parse(size, cells::size))?,
        };
        total_bytes = (total_bytes.checked_add(request.size))
            .with_context(|| format!("line {line}: the sizes add up to more than 64 bits hold"))?;
        requests.push(request);
        ensure!(
            requests.len() as u64 * ROW_MEMORY + keys.memory() <= u64::from(args.max_memory) << 20,
            "line {line}: the trace needs more than {} MiB; raise --max-memory, or replay a part",
            args.max_memory
        );
        if requests.len() % 250_000 == 0 {
            progress.show(&format!("reading line {line}"));
        }
    }
    Ok((requests, keys))
}

/// Spots a spreadsheet's row of sums, which would pass for one huge request.
#[derive(Default)]
struct TotalsRow {
    below_a_number: bool,
}

impl TotalsRow {
    fn refuse(&mut self, table: &Table) -> Result<()> {
        const LABELS: [&[u8]; 4] = [b"total", b"totals", b"grand total", b"sum"];
        let first = table.cell(0);
        if self.below_a_number && LABELS.iter().any(|label| first.eq_ignore_ascii_case(label)) {
            bail!(
                "line {}: this is a row of totals, not a request; remove it",
                table.line()
            );
        }
        self.below_a_number = first.first().is_some_and(u8::is_ascii_digit);
        Ok(())
    }
}
