//! A run's figures as text and as JSON.

use std::fmt;

use serde::Serialize;

use super::ledger::Outcome;
use super::percentiles::Percentiles;
use super::sharing::Sharing;
use crate::system;

/// What `replay` found in its trace.
#[derive(Serialize)]
pub struct TraceFacts {
    #[serde(skip)]
    pub requests: u64,
    pub keys: u64,
    pub key_order: &'static str,
    pub ranges_used: usize,
    pub busiest_range_requests: u64,
    pub recorded_seconds: Option<f64>,
}

#[derive(Serialize)]
pub struct Report {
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
    #[serde(flatten)]
    sharing: Sharing,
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

impl Report {
    pub fn new(outcome: &Outcome, trace: Option<TraceFacts>) -> Self {
        let Outcome {
            offered, elapsed, ..
        } = outcome;
        let counted = outcome.counted();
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
            wait_us: Percentiles::of(&outcome.waits().0),
            generator_late_us: (!outcome.lateness.0.is_empty())
                .then(|| Percentiles::of(&outcome.lateness.0)),
            workers: workers.collect(),
            cpu_percent: system::cpu_percent(outcome.pool_cpu, *elapsed),
            resident_bytes: outcome.resident_bytes,
            trace,
            sharing: Sharing::new(outcome),
            unaccounted: outcome.unaccounted(),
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
            let busiest = 100.0 * trace.busiest_range_requests as f64 / trace.requests as f64;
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
        writeln!(f, "\n{:<18}{}", "µs from when due", Percentiles::headings())?;
        writeln!(f, "{:<18}{}", "wait until run", self.wait_us)?;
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
        self.sharing.fmt(f)?;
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
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
