//! Metrics in Prometheus's text format, version 0.0.4.

use std::fmt::{self, Display, Formatter};

use super::{GroupMetrics, Latencies, Metrics, WorkerMetrics};

/// Buckets end at these powers of two of a nanosecond, from 1 µs to 17 s. Those are edges in every
/// `Latencies`, so no run is counted on the wrong side.
const BUCKET_POWERS: std::ops::RangeInclusive<u32> = 10..=34;
/// A group has every other bucket, as there may be thousands of groups.
const GROUP_BUCKET_STEP: usize = 2;
const NANOS_PER_SECOND: f64 = 1e9;

/// A metric's name and help, and how to read it.
type Field<T> = (&'static str, &'static str, fn(&T) -> f64);

#[rustfmt::skip]
const POOL: &[Field<Metrics>] = &[
    ("processors", "Processors registered.", |it| it.processors as f64),
    ("priority_queue_depth", "Processors in the priority lane.", |it| it.priority_queue_depth as f64),
    ("panics_total", "Panics caught.", |it| it.panics as f64),
    ("stalls_total", "Stalls reported.", |it| it.stalls as f64),
    ("requests_total", "Requests run.", |it| it.requests as f64),
    ("ticks_total", "Ticks posted.", |it| it.ticks as f64),
    ("timers_fired_total", "One-shot timers fired.", |it| it.timers_fired as f64),
    ("timers_pending", "One-shot timers pending.", |it| it.timers_pending as f64),
    ("jobs_done_total", "Blocking jobs run to their end.", |it| it.jobs_done as f64),
    ("jobs_queued", "Blocking jobs waiting for a thread.", |it| it.jobs_queued as f64),
    ("jobs_running", "Blocking jobs running.", |it| it.jobs_running as f64),
    ("mailbox_refusals_total", "Messages that a mailbox handed back.", |it| it.mailbox_refusals as f64),
];

#[rustfmt::skip]
const WORKER: &[Field<WorkerMetrics>] = &[
    ("busy_seconds_total", "Time spent neither searching for work nor asleep.", |it| it.busy.as_secs_f64()),
    ("runs_total", "Runs completed.", |it| it.runs as f64),
    ("priority_runs_total", "Runs of priority processors.", |it| it.priority_runs as f64),
    ("steals_total", "Processors taken from other shards.", |it| it.steals as f64),
    ("sleeps_total", "Times that a worker went to sleep.", |it| it.sleeps as f64),
    ("batches_total", "Group-commit batches ended.", |it| it.batches as f64),
    ("queue_depth", "Processors queued.", |it| it.queue_depth as f64),
];

#[rustfmt::skip]
const GROUP: &[Field<GroupMetrics>] = &[
    ("group_cpu_seconds_total", "Time spent in the group's runs.", |it| it.cpu_time.as_secs_f64()),
    ("group_runs_total", "The group's runs.", |it| it.runs as f64),
    ("group_shares", "The group's shares.", |it| it.shares.into()),
    ("group_background", "1 for a background group.", |it| it.background.into()),
];

pub(super) struct Page<'a>(pub(super) &'a Metrics);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let metrics = self.0;
        for (name, help, read) in POOL {
            family(f, name, help, [("", read(metrics))])?;
        }
        for (name, help, read) in WORKER {
            let values = metrics.workers.iter().map(read);
            family(f, name, help, [("", values.clone().sum())])?;
            let labels = (0..).map(|worker| format!("worker=\"{worker}\""));
            family(f, &format!("worker_{name}"), help, labels.zip(values))?;
        }
        let labels: Vec<_> = metrics.groups.iter().map(group_labels).collect();
        for (name, help, read) in GROUP {
            let values = metrics.groups.iter().map(read);
            family(f, name, help, labels.iter().zip(values))?;
        }

        const WAIT: &str = "Time from ready to running, estimated from samples.";
        const RUN: &str = "Length of a run, estimated from samples.";
        histograms(f, "queue_wait", WAIT, 1, [("", &metrics.queue_wait)])?;
        histograms(f, "run_time", RUN, 1, [("", &metrics.run_time)])?;
        let waits = metrics.groups.iter().map(|group| &group.queue_wait);
        let waits = labels.iter().map(String::as_str).zip(waits);
        histograms(f, "group_queue_wait", WAIT, GROUP_BUCKET_STEP, waits)
    }
}

/// The ID tells apart groups that have the same name, or none.
fn group_labels(group: &GroupMetrics) -> String {
    let name = group.name.as_deref().unwrap_or_default();
    let name = (name.replace('\\', r"\\").replace('"', "\\\"")).replace('\n', r"\n");
    format!("group=\"{name}\",group_id=\"{}\"", group.id)
}

fn header(f: &mut Formatter<'_>, name: &str, kind: &str, help: &str) -> fmt::Result {
    writeln!(f, "# HELP turnwheel_{name} {help}")?;
    writeln!(f, "# TYPE turnwheel_{name} {kind}")
}

fn line(f: &mut Formatter<'_>, name: impl Display, labels: &str, value: f64) -> fmt::Result {
    match labels {
        "" => writeln!(f, "turnwheel_{name} {value}"),
        _ => writeln!(f, "turnwheel_{name}{{{labels}}} {value}"),
    }
}

fn family(
    f: &mut Formatter<'_>,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (impl AsRef<str>, f64)>,
) -> fmt::Result {
    let is_counter = name.ends_with("_total");
    header(f, name, if is_counter { "counter" } else { "gauge" }, help)?;
    (series.into_iter()).try_for_each(|(labels, value)| line(f, name, labels.as_ref(), value))
}

fn histograms<'a>(
    f: &mut Formatter<'_>,
    name: &str,
    help: &str,
    step: usize,
    series: impl IntoIterator<Item = (&'a str, &'a Latencies)>,
) -> fmt::Result {
    let name = format!("{name}_seconds");
    header(f, &name, "histogram", help)?;
    let edges = BUCKET_POWERS.step_by(step).map(|power| 1 << power);
    let edges: Vec<(u64, String)> = edges
        .map(|edge| (edge, (edge as f64 / NANOS_PER_SECOND).to_string()))
        .chain([(u64::MAX, "+Inf".to_owned())])
        .collect();
    for (labels, latencies) in series {
        let comma = if labels.is_empty() { "" } else { "," };
        let (mut counts, mut runs, mut sum) = (latencies.counts().peekable(), 0, 0.0);
        for (edge, le) in &edges {
            while let Some((time, count)) = counts.next_if(|(time, _)| time < edge) {
                runs += count;
                sum += time as f64 * count as f64;
            }
            writeln!(
                f,
                "turnwheel_{name}_bucket{{{labels}{comma}le=\"{le}\"}} {runs}"
            )?;
        }
        let seconds = sum / NANOS_PER_SECOND;
        line(f, format_args!("{name}_sum"), labels, seconds)?;
        line(f, format_args!("{name}_count"), labels, runs as f64)?;
    }
    Ok(())
}
