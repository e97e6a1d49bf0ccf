//! A run's figures as text, as JSON and as an HdrHistogram percentile file.

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::RunArgs;
use super::ledger::{self, Counted, Outcome, Times};
use crate::{system, terminal};

const NANOS_PER_MICRO: f64 = 1e3;

/// Where a run's results go.
pub struct Output {
    json: bool,
    hdr: Option<(PathBuf, File)>,
}

/// What `replay` found in its trace.
#[derive(Serialize)]
pub struct TraceFacts {
    pub keys: u64,
    pub key_order: &'static str,
    pub ranges_used: usize,
    pub busiest_range_requests: u64,
    pub recorded_seconds: Option<f64>,
}

impl Output {
    /// Creates the files now, so that a bad path does not cost a whole run.
    pub fn prepare(args: &RunArgs) -> Result<Self> {
        let create = |path: &PathBuf| {
            let file = File::create(path)
                .with_context(|| format!("--hdr: cannot create {}", path.display()))?;
            anyhow::Ok((path.clone(), file))
        };
        Ok(Self {
            json: args.json,
            hdr: args.hdr.as_ref().map(create).transpose()?,
        })
    }

    /// Writes everything, and then fails if any event is unaccounted for.
    pub fn emit(self, outcome: &Outcome, trace: Option<TraceFacts>) -> Result<()> {
        let mut waits = Times::default();
        for worker in &outcome.workers {
            waits.0.add(&worker.waits.0)?;
        }
        let report = Report::new(outcome, &waits, trace);
        terminal::print(&if self.json {
            serde_json::to_string(&report)? + "\n"
        } else {
            report.to_string()
        })?;
        if let Some((path, file)) = self.hdr {
            write_percentiles(BufWriter::new(file), &waits)
                .with_context(|| format!("--hdr: cannot write {}", path.display()))?;
        }
        ensure!(
            report.unaccounted.is_empty(),
            "events are unaccounted for: {}",
            report.unaccounted.join("; ")
        );
        Ok(())
    }
}

#[derive(Serialize)]
struct Report {
    processors: u64,
    seconds: f64,
    requests: u64,
    delivered: u64,
    bytes: u64,
    unsent: u64,
    requests_per_second: f64,
    writes: u64,
    reads: u64,
    ticks: u64,
    broadcasts: u64,
    restarts: u64,
    runs: u64,
    wait_us: Percentiles,
    generator_late_us: Option<Percentiles>,
    workers: Vec<Worker>,
    cpu_percent: f64,
    resident_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<TraceFacts>,
    unaccounted: Vec<String>,
}

#[derive(Serialize)]
struct Worker {
    pinned_to: Option<usize>,
    runs: u64,
    requests: u64,
    share_percent: f64,
    cpu_percent: f64,
}

#[derive(Serialize)]
struct Percentiles {
    p50: f64,
    p90: f64,
    p99: f64,
    #[serde(rename = "p99.9")]
    p99_9: f64,
    #[serde(rename = "p99.99")]
    p99_99: f64,
    max: f64,
}

impl Percentiles {
    fn of(times: &Times) -> Self {
        let at = |quantile| times.0.value_at_quantile(quantile) as f64 / NANOS_PER_MICRO;
        Self {
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p99_9: at(0.999),
            p99_99: at(0.9999),
            max: at(1.0),
        }
    }
}

impl fmt::Display for Percentiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = [
            self.p50,
            self.p90,
            self.p99,
            self.p99_9,
            self.p99_99,
            self.max,
        ];
        values
            .iter()
            .try_for_each(|value| write!(f, " {value:>9.1}"))
    }
}

impl Report {
    fn new(outcome: &Outcome, waits: &Times, trace: Option<TraceFacts>) -> Self {
        let Outcome {
            offered, elapsed, ..
        } = outcome;
        let mut counted = Counted::default();
        outcome
            .workers
            .iter()
            .for_each(|worker| counted.add(&worker.counted));
        let (requests, delivered) = (
            offered.writes + offered.reads,
            counted.writes + counted.reads,
        );
        let workers =
            (outcome.workers.iter().zip(&outcome.worker_cpus)).map(|(totals, &pinned_to)| Worker {
                pinned_to,
                runs: totals.runs,
                requests: totals.requests,
                share_percent: 100.0 * totals.requests as f64 / delivered.max(1) as f64,
                cpu_percent: system::cpu_percent(totals.cpu, *elapsed),
            });
        Self {
            processors: outcome.processors,
            seconds: elapsed.as_secs_f64(),
            requests,
            delivered,
            bytes: counted.bytes,
            unsent: outcome.planned - requests,
            requests_per_second: delivered as f64 / elapsed.as_secs_f64(),
            writes: counted.writes,
            reads: counted.reads,
            ticks: counted.ticks,
            broadcasts: offered.broadcasts,
            restarts: offered.started - outcome.processors,
            runs: outcome.workers.iter().map(|worker| worker.runs).sum(),
            wait_us: Percentiles::of(waits),
            generator_late_us: (!outcome.lateness.0.is_empty())
                .then(|| Percentiles::of(&outcome.lateness)),
            workers: workers.collect(),
            cpu_percent: system::cpu_percent(outcome.pool_cpu, *elapsed),
            resident_bytes: outcome.resident_bytes,
            trace,
            unaccounted: ledger::discrepancies(offered, &counted),
        }
    }

    fn write_counts(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let per_second = |count: u64| grouped((count as f64 / self.seconds).round() as u64);
        if let Some(trace) = &self.trace {
            write!(
                f,
                "trace        {} keys in {} order",
                grouped(trace.keys),
                trace.key_order
            )?;
            if let Some(seconds) = trace.recorded_seconds {
                write!(f, ", recorded over {seconds:.1} s")?;
            }
            let busiest = 100.0 * trace.busiest_range_requests as f64 / self.requests as f64;
            writeln!(
                f,
                "\nranges       {} in use; the busiest has {busiest:.1}% of requests",
                grouped(trace.ranges_used as u64)
            )?;
        }
        writeln!(
            f,
            "processors   {}, for {:.2} s",
            grouped(self.processors),
            self.seconds
        )?;
        let [requests, delivered, bytes] = [self.requests, self.delivered, self.bytes].map(grouped);
        writeln!(
            f,
            "requests     {requests} sent, {delivered} delivered, {bytes} bytes"
        )?;
        if self.unsent > 0 {
            writeln!(
                f,
                "unsent       {}: this machine cannot keep up with --rate",
                grouped(self.unsent)
            )?;
        }
        let [ticks, broadcasts, restarts] =
            [self.ticks, self.broadcasts, self.restarts].map(grouped);
        writeln!(
            f,
            "background   {ticks} ticks, {broadcasts} push-txn broadcasts, {restarts} restarts"
        )?;
        writeln!(
            f,
            "throughput   {} requests/s, {} runs/s",
            per_second(self.delivered),
            per_second(self.runs)
        )?;
        writeln!(f, "pool CPU     {:.1}% of one core", self.cpu_percent)?;
        match self.resident_bytes {
            Some(bytes) => writeln!(f, "memory       {} MiB resident", bytes >> 20),
            None => writeln!(f, "memory       unavailable on this platform"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_counts(f)?;
        write!(f, "\n{:<18}", "µs from when due")?;
        for heading in ["p50", "p90", "p99", "p99.9", "p99.99", "max"] {
            write!(f, " {heading:>9}")?;
        }
        writeln!(f, "\n{:<18}{}", "wait until run", self.wait_us)?;
        if let Some(late) = &self.generator_late_us {
            writeln!(f, "{:<18}{late}", "wait until sent")?;
        }
        writeln!(
            f,
            "\nworker  core          runs      requests    share      CPU"
        )?;
        for (index, worker) in self.workers.iter().enumerate() {
            let core = worker
                .pinned_to
                .map_or("any".to_owned(), |core| core.to_string());
            let (runs, requests) = (grouped(worker.runs), grouped(worker.requests));
            let Worker {
                share_percent,
                cpu_percent,
                ..
            } = worker;
            writeln!(
                f,
                "{index:>6}{core:>6}{runs:>14}{requests:>14}{share_percent:>8.1}%{cpu_percent:>8.1}%"
            )?;
        }
        if self.unaccounted.is_empty() {
            writeln!(f, "\nEvery event is accounted for.")?;
        }
        if cfg!(debug_assertions) {
            writeln!(
                f,
                "This is a debug build: use --release for figures that mean something."
            )?;
        }
        Ok(())
    }
}

/// 1234567 as 1,234,567.
fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// The percentile distribution that HdrHistogram's plotting tools read, in microseconds.
fn write_percentiles(mut file: impl Write, Times(waits): &Times) -> io::Result<()> {
    const STEPS_PER_HALVING: u32 = 5;
    const SUB_BUCKETS: u32 = 2048;
    writeln!(
        file,
        "{:>12} {:>14} {:>10} {:>14}\n",
        "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
    )?;
    let mut total = 0;
    for step in waits.iter_quantiles(STEPS_PER_HALVING) {
        total += step.count_since_last_iteration();
        let (value, quantile) = (
            step.value_iterated_to() as f64 / NANOS_PER_MICRO,
            step.quantile_iterated_to(),
        );
        write!(file, "{value:12.3} {quantile:2.12} {total:10}")?;
        if quantile < 1.0 {
            write!(file, " {:14.2}", 1.0 / (1.0 - quantile))?;
        }
        writeln!(file)?;
    }
    let [mean, deviation, max] =
        [waits.mean(), waits.stdev(), waits.max() as f64].map(|nanos| nanos / NANOS_PER_MICRO);
    writeln!(
        file,
        "#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]"
    )?;
    writeln!(
        file,
        "#[Max     = {max:12.3}, Total count    = {:12}]",
        waits.len()
    )?;
    writeln!(
        file,
        "#[Buckets = {:12}, SubBuckets     = {SUB_BUCKETS:12}]",
        waits.buckets()
    )?;
    file.flush()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::load::ledger::Offered;

    #[test]
    fn a_lost_write_fails_the_run() {
        let outcome = Outcome {
            processors: 0,
            planned: 1,
            elapsed: Duration::from_secs(1),
            offered: Offered {
                writes: 1,
                ..Offered::default()
            },
            workers: Vec::new(),
            worker_cpus: Vec::new(),
            pool_cpu: Duration::ZERO,
            lateness: Times::default(),
            resident_bytes: None,
        };
        let error = Output {
            json: true,
            hdr: None,
        }
        .emit(&outcome, None)
        .unwrap_err();
        assert_eq!(
            error.to_string(),
            "events are unaccounted for: writes delivered: 0, expected 1"
        );
    }
}
