//! The node's counters, and the page that `GET /metrics` serves.

use std::fmt::Display;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use turnwheel::Latencies;

use crate::host::Host;

/// [`render`] says what each one counts.
#[derive(Default)]
pub(crate) struct Counters {
    pub writes_applied: AtomicUsize,
    pub fsyncs: AtomicUsize,
    pub heartbeat_replies: AtomicUsize,
    pub elections_won: AtomicUsize,
    pub messages_dropped: AtomicUsize,
    pub requests_refused: AtomicUsize,
    pub led_ranges: AtomicUsize,
    pub awake_ranges: AtomicUsize,
    pub lagging_ranges: AtomicUsize,
    pub unapplied_bytes: AtomicUsize,
    pub log_entries: AtomicUsize,
    pub snapshots: AtomicUsize,
    pub versions_deleted: AtomicUsize,
}

/// Prometheus' text format, in which the names that end in `_total` are counters.
#[derive(Default)]
struct Page(String);

impl Page {
    fn add(&mut self, name: &str, value: impl Display, help: &str) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        self.0 += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}\n");
    }
}

#[rustfmt::skip]
pub(crate) fn render(host: &Host, feeds: usize) -> String {
    let mut page = Page::default();
    let mut count = |name, counter: &AtomicUsize, help| page.add(name, counter.load(Relaxed), help);
    let counters = &host.counters;
    count("node_writes_applied_total", &counters.writes_applied, "Puts and deletes applied here, also from snapshots.");
    count("node_fsyncs_total", &counters.fsyncs, "Group commits.");
    count("node_heartbeat_replies_total", &counters.heartbeat_replies, "Received by data ranges.");
    count("node_elections_won_total", &counters.elections_won, "Times that a replica began to lead.");
    count("node_messages_dropped_total", &counters.messages_dropped, "Refused by full mailboxes.");
    count("node_requests_refused_total", &counters.requests_refused, "Requests answered with 503.");
    count("node_led_ranges", &counters.led_ranges, "Ranges led here, the liveness range included.");
    count("node_awake_ranges", &counters.awake_ranges, "Ranges that tick, the liveness range included.");
    count("node_lagging_ranges", &counters.lagging_ranges, "Ranges that have yet to catch up.");
    count("node_snapshots_total", &counters.snapshots, "Snapshots taken from other nodes.");
    count("node_versions_deleted_total", &counters.versions_deleted, "Old versions deleted here.");
    count("node_log_entries", &counters.log_entries, "Log entries on disk.");
    count("node_unapplied_bytes", &counters.unapplied_bytes, "Log entries held in memory.");
    page.add("node_disk_queue_bytes", host.disk.bytes(), "Writes that wait for the disk.");
    page.add("node_feeds", feeds, "Open feeds.");
    page.add("node_ranges", host.ranges.count(), "Data ranges.");
    page.add("node_live_nodes", host.liveness.count_alive(), "Nodes heard from lately.");

    let scheduler = host.scheduler.metrics();
    page.0 += &scheduler.to_prometheus();
    let p99 = |latencies: &Latencies| latencies.quantile(0.99).as_secs_f64();
    page.add("turnwheel_queue_wait_p99_seconds", p99(&scheduler.queue_wait), "Sampled, since the start.");
    page.add("turnwheel_run_time_p99_seconds", p99(&scheduler.run_time), "Sampled, since the start.");

    let cpu = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    page.add("process_cpu_seconds_total", cpu.as_secs_f64(), "User and system time.");
    if let Some(bytes) = resident_bytes() {
        page.add("process_resident_memory_bytes", bytes, "Resident set size.");
    }
    page.0
}

/// Only Linux has this file.
fn resident_bytes() -> Option<usize> {
    let sizes = std::fs::read_to_string("/proc/self/statm").ok()?;
    let pages: usize = sizes.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}
