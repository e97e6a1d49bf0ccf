//! One check for each duty of a store. An error is the evidence against the host.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use super::gate::{Gate, Gated};
use super::probe::{Feed, POLL, Probe, Verdict, Versions, failed};
use crate::feed::{self, Scan, ScanStep};
use crate::kv::{Bytes, Timestamp};

/// How often a registration races with writes, and a restart.
const REGISTRATIONS: usize = 64;
const CRASHES: usize = 4;
/// Fewer than a subscriber's default buffer: a catch-up after an overflow would hide a gap.
const MAX_RACING_WRITES: usize = 2000;

/// New keys, overwrites, an empty value, a deletion, a write after it, and one of an absent key.
const WRITES: [(&str, Option<&str>); 9] = [
    ("b", Some("1")),
    ("c", Some("2")),
    ("b", Some("3")),
    ("c", None),
    ("b", Some("")),
    ("c", Some("4")),
    ("d", None),
    ("e", Some("5")),
    ("b", None),
];

fn write_samples(probe: &Probe<'_>, written: &mut Versions) -> Result<(), String> {
    WRITES
        .iter()
        .try_for_each(|(name, value)| probe.write(written, name, *value).map(drop))
}

/// What a reader at `at` sees of `key`.
fn value_at(written: &Versions, key: &Bytes, at: Timestamp) -> Option<Bytes> {
    let mut versions = written.range((key.clone(), Timestamp::ZERO)..=(key.clone(), at));
    versions.next_back()?.1.clone()
}

pub(super) fn live_events(probe: &Probe<'_>) -> Result<Verdict, String> {
    let (mut feed, mut written) = (probe.follow(probe.now()?, false)?, Versions::new());
    write_samples(probe, &mut written)?;
    probe.expect(&mut feed, &written)?;
    Ok(Verdict::Kept)
}

pub(super) fn catch_up(probe: &Probe<'_>) -> Result<Verdict, String> {
    // The start is exclusive, so this write must not come.
    let start = probe.write(&mut Versions::new(), "b", Some("at the start"))?;
    let mut written = Versions::new();
    write_samples(probe, &mut written)?;
    let deleted = probe.host.delete_range(&probe.span("c", "f")?);
    let deleted = deleted.transpose().map_err(failed("delete_range"))?;
    probe.write(&mut written, "g", Some("last"))?;
    let mut feed = probe.follow(start, false)?;
    probe.expect(&mut feed, &written)?;
    let covers = |at, key: Bytes| {
        feed.deletions
            .iter()
            .any(|(span, when)| *when == at && span.contains_key(&key))
    };
    match deleted {
        Some(at) if !covers(at, probe.key("c")) || !covers(at, probe.key("e")) => {
            Err(format!("a catch-up left out the range deletion at {at}"))
        }
        _ => Ok(Verdict::Kept),
    }
}

pub(super) fn previous_values(probe: &Probe<'_>) -> Result<Verdict, String> {
    let mut all = Versions::new();
    let start = probe.write(&mut all, "b", Some("at the start"))?;
    let (live, mut written) = (probe.follow(start, true)?, Versions::new());
    write_samples(probe, &mut written)?;
    all.extend(written.clone());
    for (how, mut feed) in [
        ("live", live),
        ("in a catch-up", probe.follow(start, true)?),
    ] {
        probe.expect(&mut feed, &written)?;
        for ((key, at), got) in &feed.previous {
            let right = value_at(&all, key, at.prev());
            if *got != right {
                return Err(format!(
                    "{key:?} at {at} came {how} with the previous value {got:?}, not {right:?}"
                ));
            }
        }
    }
    Ok(Verdict::Kept)
}

pub(super) fn scan_at_timestamp(probe: &Probe<'_>) -> Result<Verdict, String> {
    let mut written = Versions::new();
    write_samples(probe, &mut written)?;
    for &(_, at) in written.keys() {
        let scan = Scan::new(probe.host.source(), [probe.watched()?], at);
        let (mut scan, mut got) = (scan.page_bytes(1), BTreeMap::new());
        let verdict = probe.wait_for("the end of a scan", || {
            match scan.step(Instant::now()) {
                Ok(ScanStep::Page { rows, .. }) => {
                    got.extend(rows.into_iter().map(|it| (it.key, it.value)))
                }
                Ok(ScanStep::Retry { .. }) => probe.host.close().map_err(failed("close"))?,
                Ok(ScanStep::Waiting) => thread::sleep(POLL),
                Ok(ScanStep::Done) => return Ok(Some(Verdict::Kept)),
                Err(feed::Error::ScanUnsupported) => return Ok(Some(Verdict::Skipped)),
                Err(error) => return Err(format!("a scan failed: {error}")),
            }
            Ok(None)
        })?;
        if matches!(verdict, Verdict::Skipped) {
            return Ok(verdict);
        }
        let live = |(key, _): &(Bytes, _)| Some((key.clone(), value_at(&written, key, at)?));
        let right: BTreeMap<_, _> = written.keys().filter_map(live).collect();
        if got != right {
            return Err(format!("a scan at {at} gave {got:?}, not {right:?}"));
        }
    }
    Ok(Verdict::Kept)
}

/// Calls `act` while another thread writes. Also returns what that wrote, and how it ended.
fn while_writing<T>(
    probe: &Probe<'_>,
    act: impl FnOnce() -> T,
) -> (T, Versions, Result<(), String>) {
    let mut written = Versions::new();
    let (outcome, ending) = thread::scope(|scope| {
        // Each channel signals by closing, which a panic does too.
        let ((go_on, stopped), (starting, started)) =
            (mpsc::channel::<()>(), mpsc::channel::<()>());
        let (written, mut starting) = (&mut written, Some(starting));
        let writer = scope.spawn(move || {
            for number in (0..MAX_RACING_WRITES)
                .take_while(|_| stopped.try_recv() == Err(TryRecvError::Empty))
            {
                probe.write(written, &format!("k{number}"), Some("racing"))?;
                starting.take();
                thread::yield_now();
            }
            Ok(())
        });
        let _closed = started.recv();
        let outcome = act();
        drop(go_on);
        (
            outcome,
            writer
                .join()
                .unwrap_or_else(|_| Err("`write` panicked".to_owned())),
        )
    });
    (outcome, written, ending)
}

/// Writes between `open` and the first poll, where a stream would wait for its permit.
fn open_then_write(probe: &Probe<'_>) -> Result<(Feed, Versions), String> {
    let (gate, mut written) = (Gate::default(), Versions::new());
    let source = Gated(probe.host.source(), gate.clone());
    let mut feed = probe.feed(source, probe.now()?, false)?;
    feed.read_within(Duration::ZERO)?;
    write_samples(probe, &mut written)?;
    gate.get_or_init(|| ());
    Ok((feed, written))
}

pub(super) fn snapshot_under_lock(probe: &Probe<'_>) -> Result<Verdict, String> {
    let mut rounds = vec![open_then_write(&probe.within("opened"))?];
    for round in 0..REGISTRATIONS {
        let probe = probe.within(&round.to_string());
        let start = probe.now()?;
        let (feed, written, ending) = while_writing(&probe, || probe.follow(start, false));
        ending?;
        rounds.push((feed?, written));
    }
    // Left to the end, so that all wait for the same closed timestamp.
    for (feed, written) in &mut rounds {
        probe.expect(feed, written)?;
    }
    Ok(Verdict::Kept)
}

pub(super) fn hand_over(probe: &Probe<'_>) -> Result<Verdict, String> {
    let (mut feed, mut written) = (probe.follow(probe.now()?, false)?, Versions::new());
    write_samples(probe, &mut written)?;
    let Some(split) = probe.host.split(probe.key("c")) else {
        return Ok(Verdict::Skipped);
    };
    split.map_err(failed("split"))?;
    write_samples(probe, &mut written)?;
    probe.expect(&mut feed, &written)?;
    Ok(Verdict::Kept)
}

pub(super) fn clock_after_restart(probe: &Probe<'_>) -> Result<Verdict, String> {
    let mut feed = probe.follow(probe.now()?, false)?;
    // Beyond the last write: a host that recovers its clock from its data alone is wrong too.
    let mut promised = probe.now()?;
    for _ in 0..2 {
        probe.read_through(&mut feed, promised.next())?;
        promised = feed.frontier();
    }
    drop(feed);
    let Some(restart) = probe.host.restart() else {
        return Ok(Verdict::Skipped);
    };
    restart.map_err(failed("restart"))?;
    match probe.write(&mut Versions::new(), "b", Some("after the restart"))? {
        at if at <= promised => Err(format!(
            "a write came at {at}, after a checkpoint at {promised}"
        )),
        _ => Ok(Verdict::Kept),
    }
}

pub(super) fn durable_before_fed(probe: &Probe<'_>) -> Result<Verdict, String> {
    for round in 0..CRASHES {
        let probe = probe.within(&round.to_string());
        let start = probe.now()?;
        let mut feed = probe.follow(start, false)?;
        // The crash may well fail a write.
        let (restart, ..) = while_writing(&probe, || {
            // Crash just after the newest event, which is the likeliest to be in doubt.
            probe.wait_for("a live event", || {
                feed.read()?;
                while feed.read_within(Duration::ZERO)? {}
                Ok((!feed.values.is_empty()).then_some(()))
            })?;
            probe.host.restart().transpose().map_err(failed("restart"))
        });
        if restart?.is_none() {
            return Ok(Verdict::Skipped);
        }
        let delivered = feed.into_values();
        let mut after = probe.follow(start, false)?;
        probe.read_through(&mut after, probe.now()?)?;
        after
            .holds(&delivered)
            .map_err(|lost| format!("after a restart {lost}, which had been delivered"))?;
    }
    Ok(Verdict::Kept)
}
