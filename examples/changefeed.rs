//! A changefeed playground on the in-memory store. Run it with `--help` for the commands.

use std::error::Error;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use serde_json::json;
use turnwheel::changefeed::{Builder, Changefeed, Options, Sink, WriterSink, open_sink};
use turnwheel::kv::Timestamp;
use turnwheel::memstore::{Command, MemStore, Tables, WatchCommand};
use turnwheel::{Scheduler, Stepper};

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

const USAGE: &str = "\
usage: changefeed [--tour | -]

Reads one JSON command a line from standard input, and prints the messages that it causes.
On a terminal it runs a tour instead; pass `-` to type commands there.

Column types, and how to write their values:
  int, float, bool, string, bytes (base64), json (any value), uuid
  decimal      \"12.50\"; the column has a precision and a scale
  timestamp    \"2030-01-02T03:04:05.5\"
  timestamptz  the same with Z or an offset
  date         \"2030-01-02\"
  int[]        [1, null]; likewise for every other type
A column without a default is nullable.

`watch` also takes
  sink      kafka://HOST:PORT, http://..., https://... or file:///FOLDER. It has everything
            before more input is awaited. One that is down is retried for five minutes.
  format    json or avro, which needs a registry: http://..., https://... or file:///FOLDER
  envelope  wrapped, row, key_only or debezium
  columns   the names of those to show
  from, to  the first key, and the first that is left out: values of the leading key columns
  diff, updated, resolved, key_in_value, topic_in_value, cockroach_compatible and
  skip_dropped_tables (true or false), cursor, end_time, initial_scan, schema_change_events and
  schema_change_policy.

Other commands: rename_table (with to), drop_table, rename_column (name, to), change_column (name,
type), and {\"metrics\": true}.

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

const MAX_LINE_BYTES: u64 = 16 << 20;
/// The commands of one read can share a sink's flush.
const READ_BYTES: usize = 1 << 20;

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

/// Runs in step mode, so the same commands always print the same messages.
struct Playground<F> {
    stepper: Stepper,
    tables: Tables,
    feeds: Vec<Watch>,
    output_failed: bool,
    output: F,
}

struct Watch {
    feed: Changefeed,
    /// It writes to the playground's output, and has no sink of its own.
    prints: bool,
    /// How far its clock is ahead, from the waits that it has skipped.
    skipped: Duration,
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl<W: Write + Send + 'static, F: Fn() -> W> Playground<F> {
    fn new(output: F) -> Result<Self> {
        let stepper = Scheduler::builder().workers(1).build_stepped(0)?;
        let store = MemStore::builder().manual_clock();
        Ok(Self {
            tables: Tables::new(store.build(&stepper.handle())?),
            stepper,
            feeds: Vec::new(),
            output_failed: false,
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
    fn script(&mut self, input: impl Read, errors: &mut impl Write) -> Result<bool> {
        let (mut input, mut all_good) = (BufReader::with_capacity(READ_BYTES, input), true);
        for number in 1_u64.. {
            let mut line = Vec::new();
            let read = (input.by_ref().take(MAX_LINE_BYTES)).read_until(b'\n', &mut line)?;
            if read as u64 == MAX_LINE_BYTES {
                return Err(format!("line {number}: it is longer than 16 MiB").into());
            } else if line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff") {
                self.catch_up(true)?;
                return Err(format!("line {number}: the input is UTF-16; save it as UTF-8").into());
            } else if read == 0 && number == 1 {
                writeln!(
                    errors,
                    "no commands on standard input; see --help or --tour"
                )?;
            }
            if read == 0 {
                break;
            }
            let ran = self.line(&line);
            let may_wait = !input.buffer().contains(&b'\n');
            let delivered = may_wait.then(|| self.catch_up(true));
            for error in [ran].into_iter().chain(delivered).filter_map(Result::err) {
                if self.output_failed {
                    return Err(error);
                }
                writeln!(errors, "line {number}: {error}")?;
                all_good = false;
            }
        }
        Ok(all_good)
    }

    fn line(&mut self, line: &[u8]) -> Result<()> {
        let tables = |name: &str| self.tables.version(name, Timestamp::MAX);
        match Command::parse(line, tables)? {
            Some(Command::Write(batch) | Command::Create(_, batch)) => {
                _ = self.tables.write(batch)?
            }
            Some(Command::Watch(watch)) => self.watch(*watch)?,
            Some(Command::Metrics(wanted)) => self.metrics(wanted)?,
            _ => return Ok(()),
        }
        self.tables.store().close_now();
        self.catch_up(false)
    }

    fn watch(&mut self, watch: WatchCommand) -> Result<()> {
        let mut options = watch.options;
        if let Some(url) = &watch.registry {
            options = avro(options, url).map_err(|error| format!("\"registry\": {error}"))?;
        }
        let builder = self.tables.changefeed().options(options);
        let builder = watch.targets.into_iter().fold(builder, Builder::watch);
        let sink: Box<dyn Sink> = match &watch.sink {
            Some(url) => open_sink(url).map_err(|error| format!("\"sink\": {error}"))?,
            None => Box::new(WriterSink::new((self.output)())),
        };
        self.feeds.push(Watch {
            feed: builder.build(sink)?,
            prints: watch.sink.is_none(),
            skipped: Duration::ZERO,
        });
        Ok(())
    }

    fn metrics(&mut self, wanted: bool) -> Result<()> {
        self.catch_up(true)?;
        for Watch { feed, .. } in self.feeds.iter().filter(|_| wanted) {
            let metrics = feed.monitor().metrics();
            let metrics = json!({
                "rows": metrics.rows,
                "bytes": metrics.bytes,
                "lag_seconds": metrics.lag.as_secs_f64(),
                "retries": metrics.source_retries + metrics.sink_retries,
                "sink_seconds": metrics.sink_time.as_secs_f64(),
            });
            writeln!((self.output)(), "{}", json!({"metrics": metrics}))?;
        }
        Ok(())
    }

    /// Runs each feed until it has read up to the closed timestamp, or has ended.
    /// Unless `flush` is set, a feed with a sink of its own flushes at its usual pace.
    fn catch_up(&mut self, flush: bool) -> Result<()> {
        let closed = Some(self.tables.store().closed());
        let woken = Arc::<Woken>::default();
        let waker = Waker::from(Arc::clone(&woken));
        let mut failures = Vec::new();
        self.feeds.retain_mut(|watch| {
            while watch.feed.resolved() < closed {
                let now = Instant::now() + watch.skipped;
                if let Poll::Ready(result) = watch.feed.poll(now, &mut Context::from_waker(&waker))
                {
                    let in_sink = matches!(result, Err(turnwheel::changefeed::Error::Sink(_)));
                    self.output_failed |= watch.prints && in_sink;
                    failures.extend(result.err().map(|error| error.to_string()));
                    return false;
                }
                self.stepper.run_until_idle(10_000);
                if woken.0.swap(false, Ordering::Relaxed) {
                    continue;
                } else if !flush && !watch.prints {
                    break;
                }
                watch.skipped += watch.feed.retry_at().unwrap_or(now).duration_since(now);
            }
            true
        });
        if failures.is_empty() {
            return Ok(());
        }
        Err(failures.join("; ").into())
    }
}

#[cfg(feature = "schema-registry")]
fn avro(options: Options, url: &str) -> Result<Options> {
    Ok(options.avro(turnwheel::changefeed::open_registry(url)?))
}

#[cfg(not(feature = "schema-registry"))]
fn avro(_: Options, _: &str) -> Result<Options> {
    Err("it needs the feature `schema-registry`".into())
}

#[cfg(test)]
#[path = "../tests/changefeed/playground.rs"]
mod tests;
