//! A changefeed playground on the in-memory store. Run it with `--help` for the commands.

use std::error::Error;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::process::ExitCode;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use turnwheel::changefeed::{
    Changefeed, Column, ColumnType, Datum, Envelope, InitialScan, Options, SchemaChangeEvents,
    SchemaChangePolicy, WriterSink,
};
use turnwheel::kv::Timestamp;
use turnwheel::memstore::{MemStore, TableBatch, Tables};
use turnwheel::{Scheduler, Stepper};

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

const USAGE: &str = "\
usage: changefeed [--tour | -]

Reads one JSON command a line from standard input, and prints the messages that it causes.
On a terminal it runs a tour instead; pass `-` to type commands there.

Column types: int, float, string, bool, bytes (as base64). A column without a default is nullable.
`watch` also takes diff, updated, resolved, key_in_value and topic_in_value (true or false), cursor,
end_time, initial_scan, envelope, schema_change_events and schema_change_policy.

The tour's commands:";

const TOUR: &str = r#"{"create": "foo", "key": ["a"], "columns": [{"name": "a", "type": "int"}]}
{"watch": ["foo"], "diff": true}
{"put": "foo", "row": {"a": 1}}
{"add_column": "foo", "name": "b", "type": "string", "default": "d"}
{"add_column": "foo", "name": "c", "type": "string"}
{"put": "foo", "row": {"a": 1, "c": "u"}}
{"drop_column": "foo", "name": "b"}
{"swap_index": "foo"}
{"delete": "foo", "key": [1]}"#;

const COMMANDS: [&str; 7] = [
    "create",
    "watch",
    "put",
    "delete",
    "add_column",
    "drop_column",
    "swap_index",
];
const MAX_LINE_BYTES: u64 = 16 << 20;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(|it| it.to_str()).collect();
    let outcome = Playground::new(io::stdout).and_then(|mut playground| match arguments[..] {
        [] if io::stdin().is_terminal() => playground.tour(),
        [Some("--tour")] => playground.tour(),
        [] | [Some("-")] => playground.script(io::stdin().lock(), &mut io::stderr()),
        [Some("--help" | "-h")] => Ok(writeln!(io::stdout(), "{USAGE}\n{TOUR}").is_ok()),
        _ => Err("commands come from standard input, as in `< FILE`; see --help".into()),
    });
    match outcome {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::FAILURE
}

/// The fields of a JSON object that have not been used yet.
#[derive(Deserialize)]
struct Fields(Map<String, Value>);

impl Fields {
    fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let value = self.0.remove(name).unwrap_or_default();
        Ok(serde_json::from_value(value).map_err(|error| format!("{name:?}: {error}"))?)
    }

    fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        Ok((self.optional(name)?).ok_or_else(|| format!("{name:?} is missing"))?)
    }

    fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.optional(name)?.unwrap_or(false))
    }

    fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(word) = self.optional::<String>(name)? else {
            return Ok(None);
        };
        let chosen = choices.iter().find(|it| it.0.eq_ignore_ascii_case(&word));
        let words: Vec<&str> = choices.iter().map(|it| it.0).collect();
        let refusal = || format!("{name:?} is {word:?}; use one of {}", words.join(", "));
        Ok(Some(chosen.ok_or_else(refusal)?.1))
    }

    fn timestamp(&mut self, name: &str) -> Result<Option<Timestamp>> {
        let parsed = self.optional::<String>(name)?.map(|text| text.parse());
        Ok((parsed.transpose()).map_err(|error| format!("{name:?}: {error}"))?)
    }

    /// A column's name, type and default.
    fn column(&mut self) -> Result<(String, ColumnType, Datum)> {
        let types = [
            ("int", ColumnType::Int),
            ("float", ColumnType::Float),
            ("string", ColumnType::String),
            ("bool", ColumnType::Bool),
            ("bytes", ColumnType::Bytes),
        ];
        let name: String = self.required("name")?;
        let column_type = self.choice("type", &types)?.ok_or("\"type\" is missing")?;
        let default = self.optional("default")?.unwrap_or_default();
        let default = datum(&name, column_type, &default)?;
        Ok((name, column_type, default))
    }

    fn options(&mut self) -> Result<Options> {
        use SchemaChangePolicy::{Backfill, NoBackfill, Stop};
        let envelopes = [
            ("wrapped", Envelope::Wrapped),
            ("row", Envelope::Row),
            ("key_only", Envelope::KeyOnly),
        ];
        let events = [
            ("default", SchemaChangeEvents::Default),
            ("column_changes", SchemaChangeEvents::ColumnChanges),
        ];
        let scans = [
            ("yes", InitialScan::Yes),
            ("no", InitialScan::No),
            ("only", InitialScan::Only),
        ];
        let policies = [
            ("backfill", Backfill),
            ("nobackfill", NoBackfill),
            ("stop", Stop),
        ];
        let events = self.choice("schema_change_events", &events)?;
        let policy = self.choice("schema_change_policy", &policies)?;
        let mut options = Options::new()
            .diff(self.flag("diff")?)
            .updated(self.flag("updated")?)
            .key_in_value(self.flag("key_in_value")?)
            .topic_in_value(self.flag("topic_in_value")?)
            .cursor(self.timestamp("cursor")?.unwrap_or_default())
            .envelope(self.choice("envelope", &envelopes)?.unwrap_or_default())
            .schema_change_events(events.unwrap_or_default())
            .schema_change_policy(policy.unwrap_or_default());
        if let Some(scan) = self.choice("initial_scan", &scans)? {
            options = options.initial_scan(scan);
        }
        if let Some(end) = self.timestamp("end_time")? {
            options = options.end_time(end);
        }
        if self.flag("resolved")? {
            options = options.resolved(Duration::ZERO);
        }
        Ok(options)
    }

    fn finish(self) -> Result<()> {
        match self.0.keys().next() {
            Some(name) => Err(format!("{name:?} does not belong in this command").into()),
            None => Ok(()),
        }
    }
}

/// A number such as `1.0`, if it is small enough not to have been rounded.
fn whole(value: &Value) -> Option<i64> {
    let exact = |number: &f64| number.fract() == 0.0 && number.abs() < 1e15;
    value.as_f64().filter(exact).map(|number| number as i64)
}

fn datum(column: &str, column_type: ColumnType, value: &Value) -> Result<Datum> {
    let datum = match column_type {
        _ if value.is_null() => Some(Datum::Null),
        ColumnType::Int => value.as_i64().or_else(|| whole(value)).map(Datum::from),
        ColumnType::Float => value.as_f64().map(Datum::from),
        ColumnType::Bool => value.as_bool().map(Datum::from),
        ColumnType::String => value.as_str().map(Datum::from),
        _ => (value.as_str()).and_then(|text| Some(BASE64_STANDARD.decode(text).ok()?.into())),
    };
    let refusal = || format!("column {column:?} has type {column_type}, which {value} is not");
    Ok(datum.ok_or_else(refusal)?)
}

/// Runs in step mode, so the same commands always print the same messages.
struct Playground<F> {
    stepper: Stepper,
    tables: Tables,
    feeds: Vec<Changefeed>,
    now: Instant,
    output: F,
}

impl<W: Write + Send + 'static, F: Fn() -> W> Playground<F> {
    fn new(output: F) -> Result<Self> {
        let stepper = Scheduler::builder().workers(1).build_stepped(0)?;
        let store = MemStore::builder().manual_clock();
        Ok(Self {
            tables: Tables::new(store.build(&stepper.handle())?),
            stepper,
            feeds: Vec::new(),
            now: Instant::now(),
            output,
        })
    }

    fn tour(&mut self) -> Result<bool> {
        for line in TOUR.lines() {
            writeln!((self.output)(), "> {line}")?;
            self.line(line.as_bytes())?;
        }
        let hint = "Pipe in your own commands, or pass `-` and type them. See --help.";
        writeln!((self.output)(), "\n{hint}")?;
        Ok(true)
    }

    /// A bad command changes nothing, and the rest still run. Returns whether all were good.
    fn script(&mut self, mut input: impl BufRead, errors: &mut impl Write) -> Result<bool> {
        let mut all_good = true;
        for number in 1_u64.. {
            let mut line = Vec::new();
            let read = (input.by_ref().take(MAX_LINE_BYTES)).read_until(b'\n', &mut line)?;
            if read as u64 == MAX_LINE_BYTES {
                return Err(format!("line {number}: it is longer than 16 MiB").into());
            } else if line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff") {
                return Err(format!("line {number}: the input is UTF-16; save it as UTF-8").into());
            } else if read == 0 && number == 1 {
                writeln!(
                    errors,
                    "no commands on standard input; see --help or --tour"
                )?;
            }
            if read == 0 {
                break;
            } else if let Err(error) = self.line(&line) {
                if let Some(turnwheel::changefeed::Error::Sink(_)) = error.downcast_ref() {
                    return Err(error);
                }
                writeln!(errors, "line {number}: {error}")?;
                all_good = false;
            }
        }
        Ok(all_good)
    }

    fn line(&mut self, line: &[u8]) -> Result<()> {
        let line = str::from_utf8(line).map_err(|_| "it is not UTF-8; save it as UTF-8")?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() || line.starts_with('#') || line.starts_with("//") {
            return Ok(());
        }
        let fields = serde_json::from_str(line).map_err(|error| {
            let reason = error.to_string().replace("line 1 ", "");
            format!("a command is one JSON object on one line: {reason}")
        })?;
        self.command(fields)?;
        self.catch_up()
    }

    fn command(&mut self, mut fields: Fields) -> Result<()> {
        let command = COMMANDS.into_iter().find(|it| fields.0.contains_key(*it));
        let command = command.ok_or(format!("no command; use one of {}", COMMANDS.join(", ")))?;
        if command == "watch" {
            return self.watch(fields);
        }
        let table: String = fields.required(command)?;
        let batch = TableBatch::new();
        let batch = match command {
            "create" => create(&table, &mut fields)?,
            "put" => batch.put(&table, self.row(&table, fields.required("row")?)?),
            "delete" => batch.delete(&table, self.key(&table, fields.required("key")?)?),
            "add_column" => {
                let (name, column_type, default) = fields.column()?;
                batch.add_column(&table, &name, column_type, default)
            }
            "drop_column" => batch.drop_column(&table, &fields.required::<String>("name")?),
            _ => batch.swap_index(&table),
        };
        fields.finish()?;
        self.tables.write(batch)?;
        Ok(())
    }

    fn watch(&mut self, mut fields: Fields) -> Result<()> {
        let mut builder = self.tables.changefeed().options(fields.options()?);
        for table in fields.required::<Vec<String>>("watch")? {
            self.tables.version(&table, Timestamp::MAX)?;
            builder = builder.watch(table);
        }
        fields.finish()?;
        let feed = builder.build(WriterSink::new((self.output)()))?;
        self.feeds.push(feed);
        Ok(())
    }

    fn row(&self, table: &str, row: Map<String, Value>) -> Result<Vec<(String, Datum)>> {
        let version = self.tables.version(table, Timestamp::MAX)?;
        let convert = |(name, value): (String, Value)| {
            let column = version.columns().iter().find(|it| it.name() == name);
            let column = column.ok_or_else(|| format!("table {table:?} has no column {name:?}"))?;
            Ok((name, datum(column.name(), column.column_type(), &value)?))
        };
        row.into_iter().map(convert).collect()
    }

    fn key(&self, table: &str, key: Vec<Value>) -> Result<Vec<Datum>> {
        let version = self.tables.version(table, Timestamp::MAX)?;
        let names: Vec<&str> = version.key_columns().map(Column::name).collect();
        if names.len() != key.len() {
            return Err(format!("\"key\" needs one value for each of {names:?}").into());
        }
        let pairs = version.key_columns().zip(&key);
        pairs
            .map(|(it, value)| datum(it.name(), it.column_type(), value))
            .collect()
    }

    /// Closes the present timestamp, and runs each feed until it has resolved it or ended.
    fn catch_up(&mut self) -> Result<()> {
        let closed = Some(self.tables.store().close_now());
        let mut cx = Context::from_waker(Waker::noop());
        let mut outcome = Ok(());
        self.feeds.retain_mut(|feed| {
            while feed.resolved() < closed {
                self.stepper.run_until_idle(10_000);
                self.now = self.now.max(feed.retry_at().unwrap_or(self.now));
                if let Poll::Ready(result) = feed.poll(self.now, &mut cx) {
                    outcome = std::mem::replace(&mut outcome, Ok(())).and(result);
                    return false;
                }
            }
            true
        });
        Ok(outcome?)
    }
}

fn create(table: &str, fields: &mut Fields) -> Result<TableBatch> {
    let key: Vec<String> = fields.required("key")?;
    let (mut plain, mut defaulted) = (Vec::new(), Vec::new());
    for mut column in fields.required::<Vec<Fields>>("columns")? {
        match column.column()? {
            (name, column_type, Datum::Null) => plain.push((name, column_type)),
            (name, ..) if key.contains(&name) => {
                return Err(format!("key column {name:?} can't have a default").into());
            }
            with_default => defaulted.push(with_default),
        }
        column.finish()?;
    }
    let mut batch = TableBatch::new().create(table, plain, key);
    for (name, column_type, default) in defaulted {
        batch = batch.add_column(table, &name, column_type, default);
    }
    Ok(batch)
}

#[cfg(test)]
#[path = "../tests/changefeed/playground.rs"]
mod tests;
