//! Puts a little load on a scheduler, then prints every metric in the Prometheus text format.
//!
//! ```text
//! cargo run --example prometheus
//! ```
//!
//! In a server, answer `GET /metrics` with `Exposition(&handle.metrics()).to_string()` and the content
//! type `text/plain; version=0.0.4`. Reading the metrics never blocks a worker.

use std::error::Error;
use std::fmt::{self, Display, Formatter};
use std::io::{self, Write};
use std::time::Duration;

use turnwheel::{
    Context, Events, Handle, Latencies, Metrics, Processor, ProcessorOptions, Scheduler,
    WorkerMetrics, WorkerState, mailbox,
};

/// Displays metrics in the Prometheus text format.
struct Exposition<'a>(&'a Metrics);

impl Display for Exposition<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let metrics = self.0;

        type Field = fn(&WorkerMetrics) -> u64;
        #[rustfmt::skip]
        let per_worker: [(&str, &str, Field); 6] = [
            ("runs_total", "Runs completed.", |w| w.runs),
            ("priority_runs_total", "Runs of priority processors.", |w| w.priority_runs),
            ("steals_total", "Processors taken from other shards.", |w| w.steals),
            ("sleeps_total", "Times that the worker went to sleep.", |w| w.sleeps),
            ("batches_total", "Group-commit batches ended.", |w| w.batches),
            ("queue_depth", "Processors in the worker's queue.", |w| w.queue_depth as u64),
        ];
        for (name, help, field) in per_worker {
            header(f, name, kind_of(name), help)?;
            for (number, worker) in metrics.workers.iter().enumerate() {
                writeln!(
                    f,
                    "turnwheel_{name}{{worker=\"{number}\"}} {}",
                    field(worker)
                )?;
            }
        }

        #[rustfmt::skip]
        let totals = [
            ("processors", "Processors registered.", metrics.processors as u64),
            ("priority_queue_depth", "Processors in the priority lane.", metrics.priority_queue_depth as u64),
            ("panics_total", "Panics caught.", metrics.panics),
            ("stalls_total", "Runs reported as stalled.", metrics.stalls),
            ("requests_total", "Requests run.", metrics.requests),
            ("ticks_total", "Ticks posted.", metrics.ticks),
            ("timers_fired_total", "One-shot timers fired.", metrics.timers_fired),
            ("timers_pending", "One-shot timers pending.", metrics.timers_pending as u64),
            ("jobs_done_total", "Blocking jobs run to their end.", metrics.jobs_done),
            ("jobs_queued", "Blocking jobs waiting for a thread.", metrics.jobs_queued as u64),
            ("jobs_running", "Blocking jobs running.", metrics.jobs_running as u64),
            ("mailbox_refusals_total", "Messages that a mailbox handed back.", metrics.mailbox_refusals),
        ];
        for (name, help, value) in totals {
            header(f, name, kind_of(name), help)?;
            writeln!(f, "turnwheel_{name} {value}")?;
        }

        summary(
            f,
            "queue_wait_seconds",
            "Sampled time from ready to running.",
            &metrics.queue_wait,
        )?;
        summary(
            f,
            "run_time_seconds",
            "Sampled length of a run.",
            &metrics.run_time,
        )
    }
}

/// By Prometheus's convention, a name ends in `_total` exactly if it is a counter.
fn kind_of(name: &str) -> &'static str {
    if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    }
}

fn header(f: &mut Formatter<'_>, name: &str, kind: &str, help: &str) -> fmt::Result {
    writeln!(f, "# HELP turnwheel_{name} {help}")?;
    writeln!(f, "# TYPE turnwheel_{name} {kind}")
}

/// The quantiles cover the scheduler's whole life. For a recent mean, divide the rates of `_sum` and
/// `_count`.
fn summary(f: &mut Formatter<'_>, name: &str, help: &str, times: &Latencies) -> fmt::Result {
    header(f, name, "summary", help)?;
    let samples = times.samples();
    for quantile in [0.5, 0.9, 0.99, 0.999, 1.0] {
        // NaN is how Prometheus says "no data"; zero would look like a fast scheduler.
        let seconds = if samples == 0 {
            f64::NAN
        } else {
            times.quantile(quantile).as_secs_f64()
        };
        writeln!(f, "turnwheel_{name}{{quantile=\"{quantile}\"}} {seconds}")?;
    }
    writeln!(
        f,
        "turnwheel_{name}_sum {}",
        times.mean().as_secs_f64() * samples as f64
    )?;
    writeln!(f, "turnwheel_{name}_count {samples}")
}

struct Range {
    writes: mailbox::Receiver<u64>,
    bytes: u64,
}

impl Processor for Range {
    fn run(&mut self, _: Events, cx: &mut Context<'_>) -> Events {
        self.writes.drain(cx, |bytes, _| self.bytes += bytes)
    }
}

struct Batch;

impl WorkerState for Batch {}

/// Uses each service, so that there is something to count.
fn load(handle: &Handle) -> Result<(), Box<dyn Error>> {
    let mut ranges = Vec::new();
    for number in 0..1000 {
        let reservation =
            handle.reserve(ProcessorOptions::new().ticks(true).priority(number < 10))?;
        let (sender, writes) =
            mailbox::Builder::new(8).build(handle, reservation.id(), Events::QUEUED_DATA);
        let id = reservation.start(Range { writes, bytes: 0 })?;
        handle.schedule_after(id, Events::PUSH_TXN, Duration::from_millis(number))?;
        ranges.push(sender);
    }
    for range in ranges.iter().cycle().take(100_000) {
        if let Err(refused) = range.try_send(512) {
            range.send(refused.into_message())?;
        }
    }
    for range in &ranges[..10] {
        handle
            .request(range.id(), |range: &mut Range, _| range.bytes)?
            .wait()?;
        let flush = |_: &_| std::thread::sleep(Duration::from_millis(5));
        handle
            .spawn_blocking(range.id(), Events::USER_0, flush)?
            .wait()?;
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let scheduler = Scheduler::builder()
        .workers(2)
        .worker_state(|_| Batch)
        .stall_threshold(Duration::from_secs(1))
        .on_report(|report| eprintln!("{report}"))
        .build()?;
    let handle = scheduler.handle();
    load(&handle)?;
    match write!(io::stdout(), "{}", Exposition(&handle.metrics())) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
