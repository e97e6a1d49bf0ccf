//! A whole trace, parsed and sorted ahead of time so that neither delays a request.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::iter;

use anyhow::{Context, Result, bail, ensure};

use super::Args;
use super::cells;
use super::clock::Clock;
use super::key::Key;
use super::keys::Keys;
use super::sorter::{self, Record, Sorted, Sorter};
use super::table::{Column, Table};
use crate::flags::HIGHEST_COST;
use crate::load::{Tenants, TraceFacts};
use crate::terminal::{self, Progress};

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Request {
    /// Since the earliest request.
    pub seconds: f64,
    pub size: u64,
    pub range: u32,
}

/// Seconds since the first row's time.
#[derive(Clone, Copy, PartialEq)]
struct Seconds(f64);

impl Eq for Seconds {}

impl Ord for Seconds {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Seconds {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Ordered by time, and then as in the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    time: Seconds,
    line: u64,
    size: u64,
    count: u32,
    /// Zero until all keys are known.
    range: u32,
}

impl Record for Row {
    fn write(&self, file: &mut impl Write) -> io::Result<()> {
        let both = u64::from(self.count) << 32 | u64::from(self.range);
        sorter::write_words(file, [self.time.0.to_bits(), self.line, self.size, both])
    }

    fn read(file: &mut impl Read) -> io::Result<Self> {
        let [time, line, size, both] = sorter::read_words(file)?;
        Ok(Self {
            time: Seconds(f64::from_bits(time)),
            line,
            size,
            count: (both >> 32) as u32,
            range: both as u32,
        })
    }
}

/// Ordered by its key's ID, as the keys' placements are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct KeyedRow {
    key: u64,
    row: Row,
}

impl Record for KeyedRow {
    fn write(&self, file: &mut impl Write) -> io::Result<()> {
        sorter::write_words(file, [self.key])?;
        self.row.write(file)
    }

    fn read(file: &mut impl Read) -> io::Result<Self> {
        let ([key], row) = (sorter::read_words(file)?, Row::read(file)?);
        Ok(Self { key, row })
    }
}

/// Never empty.
pub struct Trace {
    rows: Sorted<Row>,
    earliest: f64,
    pub ranges: u32,
    pub tenants: Tenants,
    pub facts: TraceFacts,
}

impl Trace {
    pub fn read(args: &Args) -> Result<Self> {
        // Two collections exist at a time: rows and keys, then the rows in their two orders.
        let memory = usize::try_from(u64::from(args.max_memory) << 19).unwrap_or(usize::MAX);
        let mut progress = Progress::new();
        let (rows, keys) = read_rows(args, memory, &mut progress)?;
        progress.show("sorting");
        let mut ranges = keys.into_ranges(args.ranges, args.text_keys)?;
        warn_of_lookalikes(&ranges.tenants);

        // Logs are often written in order of completion, not of arrival.
        let mut by_time = Sorter::new(memory);
        let mut per_range = vec![0_u64; ranges.count as usize];
        let (mut earliest, mut latest) = (f64::INFINITY, f64::NEG_INFINITY);
        let mut placements = ranges.placements.read()?;
        let (mut placed_key, mut range) = (None, 0);
        for keyed in rows.finish()?.read()? {
            let KeyedRow { key, row } = keyed?;
            if placed_key.replace(key) != Some(key) {
                range = placements.next().context("a key has no range")??.range;
            }
            per_range[range as usize] += u64::from(row.count);
            (earliest, latest) = (earliest.min(row.time.0), latest.max(row.time.0));
            by_time.push(Row { range, ..row })?;
        }
        Ok(Self {
            rows: by_time.finish()?,
            earliest,
            ranges: ranges.count,
            tenants: ranges.tenants,
            facts: TraceFacts {
                requests: per_range.iter().sum(),
                keys: ranges.distinct_keys,
                key_order: ranges.order,
                ranges_used: per_range.iter().filter(|&&requests| requests > 0).count(),
                busiest_range_requests: per_range.into_iter().max().unwrap_or(0),
                recorded_seconds: args.time.as_ref().map(|_| latest - earliest),
            },
        })
    }

    /// In order of time.
    pub fn requests(&mut self) -> Result<impl Iterator<Item = Result<Request>>> {
        let (earliest, mut rows) = (self.earliest, self.rows.read()?);
        let mut current: Option<Row> = None;
        Ok(iter::from_fn(move || {
            let row = match current.take().map(Ok).or_else(|| rows.next())? {
                Ok(row) => row,
                Err(error) => return Some(Err(error)),
            };
            let count = row.count - 1;
            current = (count > 0).then_some(Row { count, ..row });
            Some(Ok(Request {
                seconds: row.time.0 - earliest,
                size: row.size,
                range: row.range,
            }))
        }))
    }
}

fn read_rows(
    args: &Args,
    memory: usize,
    progress: &mut Progress,
) -> Result<(Sorter<KeyedRow>, Keys)> {
    let optional = [&args.time, &args.size, &args.count, &args.tenant].map(Option::as_deref);
    let wanted: Vec<&str> = iter::once(args.key.as_str())
        .chain(optional.into_iter().flatten())
        .collect();
    let mut table = Table::new(terminal::open(&args.file)?, &args.layout, &wanted)?;
    let key_columns = table.columns(&args.key)?;
    let time = (args.time.as_deref().map(|list| table.columns(list))).transpose()?;
    let [size, count, tenant] = [&args.size, &args.count, &args.tenant]
        .map(|name| name.as_deref().map(|name| table.column(name)).transpose());
    let (size, count, tenant) = (size?, count?, tenant?);

    let mut rows = Sorter::new(memory);
    let mut keys = Keys::new(
        key_columns.iter().map(|column| column.name),
        tenant.is_some(),
        memory,
    );
    let mut clock = Clock::new(args.time_unit, args.time_format.as_deref());
    let (mut key, mut totals_row) = (Key::default(), TotalsRow::default());
    let (mut rows_read, mut has_requests, mut total_bytes) = (0_u64, false, 0_u64);
    let mut rows_without_size = 0_u64;
    while table.advance()? {
        let line = table.line();
        rows_read += 1;
        if rows_read % 250_000 == 0 {
            progress.show(&format!("reading line {line}"));
        }
        totals_row.refuse(&table)?;
        key.clear();
        for column in tenant.iter().chain(&key_columns) {
            key.push(table.bytes(column)?);
        }
        // An object store's log has no size for a deletion.
        let own_size = size.as_ref().filter(|column| !table.leaves_out(column));
        rows_without_size += u64::from(size.is_some() && own_size.is_none());
        let row = Row {
            time: Seconds(match &time {
                Some(columns) => table.parse_joined(columns, |text| clock.read(text))?,
                None => 0.0,
            }),
            line,
            size: parse_or(0, &table, own_size, |text| {
                cells::size(text, args.size_unit)
            })?,
            count: parse_or(1, &table, count.as_ref(), cells::count)?,
            range: 0,
        };
        total_bytes = (row.size.checked_mul(row.count.into()))
            .and_then(|bytes| total_bytes.checked_add(bytes))
            .with_context(|| format!("line {line}: the sizes add up to more than 64 bits hold"))?;
        ensure!(
            args.run.cost.of(row.size) <= HIGHEST_COST,
            "line {line}: a request of {} bytes would cost more than {HIGHEST_COST:?}; lower --cost-per-kib",
            row.size
        );
        if row.count > 0 {
            has_requests = true;
            let key = keys.id(&key, line)?;
            rows.push(KeyedRow { key, row })?;
        }
    }
    ensure!(rows_read > 0, "it has a header but no rows");
    ensure!(has_requests, "it has no requests: every count is 0");
    if rows_without_size > 0 {
        terminal::note(&format!(
            "warning: {rows_without_size} of {rows_read} rows end before the --size column, and count as 0 bytes"
        ));
    }
    Ok((rows, keys))
}

/// Names are compared exactly, as IDs must be. Typed ones may differ by a slip.
fn warn_of_lookalikes(tenants: &Tenants) {
    let mut seen = HashMap::new();
    let pair = tenants.0.iter().find_map(|tenant| {
        let plain = tenant
            .name
            .trim_end_matches(|letter: char| !letter.is_alphanumeric());
        Some((
            seen.insert(plain.to_lowercase(), &tenant.name)?,
            &tenant.name,
        ))
    });
    if let Some((one, other)) = pair {
        terminal::note(&format!(
            "warning: {one:?} and {other:?} count as two tenants; if they are one, spell them alike"
        ));
    }
}

/// Parses a column that the user may not have named.
fn parse_or<T>(
    default: T,
    table: &Table,
    column: Option<&Column<'_>>,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<T> {
    column.map_or(Ok(default), |column| table.parse(column, parse))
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

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::{Cli, Command};

    #[test]
    fn a_spilled_trace_is_in_order_of_time_and_then_of_the_file() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut rows: Vec<[u64; 3]> = (0..20_000)
            .map(|size| [random.u64(..500), random.u64(..8000), size])
            .collect();
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let text: String = rows
            .iter()
            .map(|[time, key, size]| format!("{time},{key},{size}\n"))
            .collect();
        file.write_all(text.as_bytes()).unwrap();
        let read = |memory: &str| {
            let flags = "--no-header --time 1 --key 2 --size 3 --ranges 64".split(' ');
            let line = [
                "",
                "replay",
                file.path().to_str().unwrap(),
                "--max-memory",
                memory,
            ];
            let Some(Command::Replay(args)) =
                Cli::parse_from(line.into_iter().chain(flags)).command
            else {
                unreachable!()
            };
            let mut trace = Trace::read(&args).unwrap();
            let requests: Vec<_> = trace.requests().unwrap().map(Result::unwrap).collect();
            (matches!(trace.rows, Sorted::InFiles(_)), requests)
        };

        let (spilled, requests) = read("1");
        assert!(spilled);
        rows.sort_by_key(|[time, ..]| *time);
        let expected = rows.iter().map(|&[time, _, size]| (time as f64, size));
        assert!(
            requests
                .iter()
                .map(|request| (request.seconds, request.size))
                .eq(expected)
        );
        assert!(read("64") == (false, requests));
    }
}
