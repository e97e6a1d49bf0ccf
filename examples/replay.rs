//! Replays a scenario through a real rangefeed processor, to learn the rules of the resolved
//! timestamp or to reproduce a report.
//!
//! ```text
//! $ printf 'init\nintent t1 10\nclosed 20\n' | cargo run --all-features --example replay
//! 0 same
//! 0 same
//! 9 moved
//! ```
//!
//! Run it with `--help` for the steps.

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use turnwheel::kv::{
    Bytes, HostError, Intent, IntentScan, NoTransactions, Op, Span, Timestamp, TxnId, TxnMeta,
    Value,
};
use turnwheel::rangefeed::{self, Event, Hub, Rangefeed, Registration, Subscription};
use turnwheel::{Scheduler, Stepper};

const USAGE: &str = "\
Reads steps from standard input, one a line. The processor starts with its intent scan running.

  init               the intent scan ends
  closed TS          the host closes a timestamp
  value TS           a write outside a transaction
  delrange TS        a range deletion
  intent TXN TS      a new intent
  update TXN TS      an intent is rewritten or pushed
  commit TXN TS      an intent commits
  abort-intent TXN   one intent is removed
  abort-txn TXN      a push finds the transaction aborted

TS is WALL or WALL,LOGICAL, and TXN is any name. A line `scenario NAME` starts a new processor.
Blank lines, and whatever follows `#` or `=>`, are skipped.

Each step prints the resolved timestamp and `moved` or `same`, as a subscriber saw it, or `error`
if the processor has failed. The reason goes to standard error.";

const KEY: Bytes = Bytes::from_static(b"k");
const MAX_LINE_BYTES: usize = 4096;
/// Far more scheduler steps than one line needs.
const MAX_STEPS: usize = 100_000;

type Fallible<T> = Result<T, Box<dyn Error>>;

enum Line {
    Blank,
    Scenario,
    Step(Step),
}

enum Step {
    Init,
    Closed(Timestamp),
    Op(Op),
}

struct Parser {
    span: Span,
    txns: HashMap<String, TxnId>,
}

impl Parser {
    fn line(&mut self, line: &str) -> Result<Line, String> {
        let line = line.trim_start_matches('\u{feff}');
        let line = line.split('#').next().unwrap_or_default();
        let line = line.split("=>").next().unwrap_or_default();
        let words: Vec<&str> = line.split_whitespace().collect();
        let Some((name, arguments)) = words.split_first() else {
            return Ok(Line::Blank);
        };
        let step = match (&*name.to_ascii_lowercase(), arguments) {
            ("scenario", _) => return Ok(Line::Scenario),
            ("init", []) => Step::Init,
            ("closed", [at]) => Step::Closed(timestamp(at)?),
            (name, arguments) => Step::Op(self.op(name, arguments)?),
        };
        Ok(Line::Step(step))
    }

    fn op(&mut self, name: &str, arguments: &[&str]) -> Result<Op, String> {
        let (value, previous) = (Value::Present(KEY), Value::Omitted);
        Ok(match (name, arguments) {
            ("value", [at]) => Op::WriteValue {
                key: KEY,
                timestamp: timestamp(at)?,
                value,
                previous,
            },
            ("delrange", [at]) => Op::DeleteRange {
                span: self.span.clone(),
                timestamp: timestamp(at)?,
            },
            ("intent", [txn, at]) => Op::WriteIntent(Intent {
                txn: TxnMeta::new(self.txn(txn), KEY, timestamp(at)?),
                timestamp: timestamp(at)?,
            }),
            ("update", [txn, at]) => Op::UpdateIntent {
                txn: self.txn(txn),
                timestamp: timestamp(at)?,
            },
            ("commit", [txn, at]) => Op::CommitIntent {
                txn: self.txn(txn),
                key: KEY,
                timestamp: timestamp(at)?,
                value,
                previous,
            },
            ("abort-intent", [txn]) => Op::AbortIntent { txn: self.txn(txn) },
            ("abort-txn", [txn]) => Op::AbortTxn { txn: self.txn(txn) },
            _ => return Err(expected_form(name)),
        })
    }

    fn txn(&mut self, name: &str) -> TxnId {
        let next = TxnId::new(self.txns.len() as u128);
        *self.txns.entry(name.to_owned()).or_insert(next)
    }
}

fn expected_form(name: &str) -> String {
    let arguments = match name {
        "init" => "",
        "closed" | "value" | "delrange" => " TS",
        "intent" | "update" | "commit" => " TXN TS",
        "abort-intent" | "abort-txn" => " TXN",
        _ => return format!("{name:?} is not a step; --help lists them"),
    };
    format!("expected `{name}{arguments}`")
}

/// Also takes the library's own form, `WALL.LOGICAL`, which is what a report will quote.
fn timestamp(text: &str) -> Result<Timestamp, String> {
    text.replacen(',', ".", 1).parse().map_err(|_| {
        format!(
            "{text:?} is not a timestamp: write WALL or WALL,LOGICAL in decimal digits, \
             with WALL below 2^64 and LOGICAL below 2^31"
        )
    })
}

/// An intent scan that finds nothing, and runs until it is told to end.
struct OpenScan {
    ended: Arc<AtomicBool>,
}

impl IntentScan for OpenScan {
    fn next_page(&mut self, _: &Span) -> Result<Option<Vec<Intent>>, HostError> {
        Ok((!self.ended.load(Ordering::Relaxed)).then(Vec::new))
    }
}

/// One processor with one subscriber, in step mode.
struct Scenario {
    feed: Rangefeed,
    subscriber: Subscription,
    scan_ended: Arc<AtomicBool>,
    resolved: Timestamp,
    stepper: Stepper,
}

impl Scenario {
    fn start(span: &Span) -> Fallible<Self> {
        let stepper = Scheduler::builder().workers(1).build_stepped(0)?;
        // The clock stands still, so nothing is pushed.
        let hub = Hub::builder().build(&stepper.handle(), || Timestamp::ZERO)?;
        let scan_ended = Arc::new(AtomicBool::new(false));
        let ended = Arc::clone(&scan_ended);
        let range = hub.range(span.clone(), Timestamp::ZERO);
        let mut feed = range.start(OpenScan { ended }, NoTransactions)?;
        let subscriber = feed.register(Registration::new(span.clone()))?;
        let mut scenario = Self {
            feed,
            subscriber,
            scan_ended,
            resolved: Timestamp::ZERO,
            stepper,
        };
        scenario.settle()?;
        // The checkpoint that opens every stream belongs to no step.
        scenario.read()?;
        Ok(scenario)
    }

    fn apply(&mut self, step: Step) -> Fallible<()> {
        // A failed processor refuses the step, and its subscriber has the reason.
        let _ = match step {
            Step::Closed(timestamp) => self.feed.forward_closed(timestamp),
            Step::Op(op) => self.feed.ingest([op]),
            Step::Init => {
                self.scan_ended.store(true, Ordering::Relaxed);
                Ok(())
            }
        };
        self.settle()
    }

    /// Runs the scheduler until the processor has handled all that it was given.
    fn settle(&mut self) -> Fallible<()> {
        // A running scan keeps the scheduler busy, so until it ends a marker shows the progress.
        let scanning = !self.scan_ended.load(Ordering::Relaxed);
        let marker = self.feed.sync();
        for _ in 0..MAX_STEPS {
            if !self.stepper.step() || (scanning && marker.try_wait() == Some(Ok(()))) {
                return Ok(());
            }
        }
        Err("the processor did not finish the step".into())
    }

    /// Reads what the subscriber has received, and says whether a checkpoint was among it.
    fn read(&mut self) -> Result<bool, rangefeed::Error> {
        let mut moved = false;
        while let Some(event) = self.subscriber.try_recv()? {
            if let Event::Checkpoint { timestamp, .. } = event {
                self.resolved = timestamp;
                moved = true;
            }
        }
        Ok(moved)
    }
}

/// The next line, or `None` at the end of the input.
fn read_line(input: &mut impl BufRead) -> Fallible<Option<String>> {
    let mut line = Vec::new();
    let mut limited = input.take(MAX_LINE_BYTES as u64 + 1);
    if limited.read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if line.len() > MAX_LINE_BYTES {
        return Err(format!("the line is longer than {MAX_LINE_BYTES} bytes").into());
    }
    match String::from_utf8(line) {
        // Taking a lone CR for a space would let a comment swallow the steps after it.
        Ok(line) if line.trim_end().contains('\r') => Err("lines must end in LF or CRLF".into()),
        Ok(line) if !line.contains('\0') => Ok(Some(line)),
        _ => Err("the input is not UTF-8 text; save it as UTF-8".into()),
    }
}

fn replay(mut input: impl BufRead, mut output: impl Write, mut log: impl Write) -> Fallible<()> {
    let span = Span::new("a", "z")?;
    let mut scenario = Scenario::start(&span)?;
    let mut parser = Parser {
        span: span.clone(),
        txns: HashMap::new(),
    };
    for number in 1_u64.. {
        let line = read_line(&mut input).map_err(|error| format!("line {number}: {error}"))?;
        let Some(line) = line else { break };
        let parsed = parser.line(&line);
        match parsed.map_err(|error| format!("line {number}, {:?}: {error}", line.trim()))? {
            Line::Blank => {}
            Line::Scenario => scenario = Scenario::start(&span)?,
            Line::Step(step) => {
                scenario.apply(step)?;
                // A resolved timestamp has no logical part.
                match scenario.read() {
                    Ok(true) => writeln!(output, "{} moved", scenario.resolved.wall)?,
                    Ok(false) => writeln!(output, "{} same", scenario.resolved.wall)?,
                    Err(reason) => {
                        writeln!(output, "error")?;
                        writeln!(log, "line {number}: {reason}")?;
                    }
                }
            }
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    if let Some(argument) = std::env::args_os().nth(1) {
        if argument == "--help" || argument == "-h" {
            println!("{USAGE}");
            return ExitCode::SUCCESS;
        }
        eprintln!("replay: unexpected argument {argument:?}; give the steps on standard input");
        return ExitCode::from(2);
    }
    if io::stdin().is_terminal() {
        eprintln!("{USAGE}\n");
    }
    let Err(error) = replay(io::stdin().lock(), io::stdout().lock(), io::stderr()) else {
        return ExitCode::SUCCESS;
    };
    if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("replay: {error}");
    ExitCode::from(2)
}

#[cfg(test)]
mod tests {
    fn run(input: impl AsRef<[u8]>) -> Result<String, String> {
        let mut output = Vec::new();
        super::replay(input.as_ref(), &mut output, Vec::new())
            .map_err(|error| error.to_string())?;
        Ok(String::from_utf8(output).unwrap())
    }

    /// Checks a scenario against the answers that follow its arrows.
    #[track_caller]
    fn check(scenario: &str) {
        let steps = scenario.lines().filter_map(|line| line.split_once("=> "));
        let answers: String = steps.map(|(_, answer)| format!("{answer}\n")).collect();
        assert_eq!(run(scenario), Ok(answers));
    }

    #[test]
    fn the_oldest_transaction_holds_the_checkpoint_back() {
        check(
            "closed 3 => 0 same
             init => 3 moved
             intent old 40 => 3 same
             intent old 41 => 3 same
             intent young 60,2 => 3 same
             closed 90,7 => 40 moved
             commit old 41 => 40 same
             abort-intent old => 60 moved
             value 61 => 60 same
             delrange 95 => 60 same
             abort-txn young => 90 moved",
        );
    }

    #[test]
    fn a_failed_processor_stays_failed_until_the_next_scenario() {
        check(
            "scenario missed-intent
             abort-intent t => 0 same
             init => error
             closed 8 => error
             scenario zero-timestamp
             value 0 => error
             scenario fresh
             init => 0 same
             closed 8.0000000001 => 8 moved",
        );
    }

    #[test]
    fn the_layout_of_the_input_does_not_matter() {
        let input = "\u{feff}# title\r\n\r\n  INIT\r\nclosed\t7  # why\r\nclosed 7";
        assert_eq!(run(input).unwrap(), "0 same\n7 moved\n7 same\n");
    }

    #[test]
    fn a_bad_line_is_named_with_its_cause() {
        let too_long = "x".repeat(5000);
        for (line, cause) in [
            (&b"close 5"[..], "\"close\" is not a step"),
            (b"intent 5", "expected `intent TXN TS`"),
            (b"init 5", "expected `init`"),
            (b"closed -1", "\"-1\" is not a timestamp"),
            (b"closed 1,2,3", "\"1,2,3\" is not a timestamp"),
            (b"closed 1,2147483648", "LOGICAL below 2^31"),
            (b"closed 18446744073709551616", "WALL below 2^64"),
            (b"\xff\xfei\0", "not UTF-8"),
            (b"# note\rclosed 5", "LF or CRLF"),
            (too_long.as_bytes(), "longer than"),
        ] {
            let error = run([b"init\n", line].concat()).unwrap_err();
            assert!(
                error.starts_with("line 2") && error.contains(cause),
                "{error}"
            );
        }
    }
}
