//! Deletes the system range's old versions. The horizon is replicated, and each node deletes below it.

use std::time::Duration;

use bytes::Bytes;
use turnwheel::kv::Timestamp;

use super::{Batch, Failure, Session};
use crate::storage::{DiskWrite, Versions};

/// A new changefeed rewrites it too, so that the horizon can't pass one that it has not seen.
pub(crate) const HORIZON: &str = "guard/horizon";
/// How much further back than `--keep-history` a changefeed may hold the horizon.
const LONGEST_HOLD: Duration = Duration::from_secs(24 * 60 * 60);
/// The versions that are looked at between two pauses.
const PAGE_VERSIONS: usize = 4096;
const PAUSE: Duration = Duration::from_millis(5);

/// The horizon as of `at`, and when it was written.
pub(crate) fn horizon(
    store: &Versions,
    at: Timestamp,
) -> anyhow::Result<(Timestamp, Option<Timestamp>)> {
    Ok(match store.get(HORIZON.as_bytes(), at)? {
        Some((text, written)) => (str::from_utf8(&text)?.parse()?, Some(written)),
        None => (Timestamp::ZERO, None),
    })
}

/// Moves the horizon if this node leads, and it has at least `step` to go.
pub(crate) fn advance_horizon(
    session: &Session,
    keep: Duration,
    step: Duration,
    oldest_needed: impl Fn(Timestamp) -> anyhow::Result<Option<Timestamp>>,
) -> Result<(), Failure> {
    let (host, system) = (&session.host, &session.host.system);
    if !host.range(host.ranges.liveness()).is_led_here() {
        return Ok(());
    }
    let at = system.published();
    let kept = Timestamp::from_wall(at.wall).saturating_sub(keep);
    let needed = oldest_needed(at)?.unwrap_or(kept);
    let new = needed.clamp(kept.saturating_sub(LONGEST_HOLD), kept);
    let (old, version) = horizon(&system.store, at)?;
    if new >= old.saturating_add(step) {
        let batch = Batch::default().guard(HORIZON, version);
        session.commit(&batch.put(HORIZON, new.to_string()), session.deadline())?;
    }
    Ok(())
}

/// Deletes what is below the horizon, if that has moved since the pass that left it at `done`.
pub(crate) fn delete_history(session: &Session, done: &mut Timestamp) -> Result<(), Failure> {
    let (host, system) = (&session.host, &session.host.system);
    let (below, _) = horizon(&system.store, system.published())?;
    let mut next = (below > *done).then(|| (Bytes::new(), Timestamp::ZERO));
    while let Some(from) = next {
        if host.standing.is_leaving() || host.disk.is_full() {
            return Ok(());
        }
        let page = system.store.versions((&from.0, from.1), &[0xff]);
        let page = page.map(|version| version.map(|it| (it.key, it.timestamp)));
        let page = page.take(PAGE_VERSIONS).collect::<Result<Vec<_>, _>>()?;
        // A key's last version stays even if it is a deletion: a replica that is behind gets only
        // the versions that it lacks, and would keep the row.
        let replaced = page.windows(2).filter(|pair| {
            let ((old, _), (new, written)) = (&pair[0], &pair[1]);
            old == new && *written <= below && !old.starts_with(b"guard/")
        });
        let mut write = DiskWrite::new(host.ranges.liveness());
        write.system.erased = replaced.map(|pair| pair[0].clone()).collect();
        host.disk.push(write);
        host.disk.flush();
        next = page.get(PAGE_VERSIONS - 1).cloned();
        session.sleep(PAUSE);
    }
    *done = below;
    Ok(())
}
