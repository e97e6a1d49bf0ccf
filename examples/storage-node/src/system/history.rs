//! Deletes the system range's old versions. The horizon is replicated, and each node deletes below it.

use std::time::Duration;

use bytes::Bytes;
use turnwheel::kv::Timestamp;

use super::{Batch, Failure, Session};
use crate::storage::{DiskWrite, SystemStore};

/// A new changefeed rewrites it too, so that the horizon can't pass one that it has not seen.
pub(crate) const HORIZON: &str = "guard/horizon";
/// How much further back than `--keep-history` a changefeed may hold the horizon.
const LONGEST_HOLD: Duration = Duration::from_secs(24 * 60 * 60);
/// The versions that are looked at between two pauses.
const PAGE_VERSIONS: usize = 4096;
const PAUSE: Duration = Duration::from_millis(5);

/// The horizon as of `at`, and when it was written.
pub(crate) fn horizon(
    store: &SystemStore,
    at: Timestamp,
) -> anyhow::Result<(Timestamp, Option<Timestamp>)> {
    Ok(match store.get(HORIZON.as_bytes(), at)? {
        Some((text, written)) => (str::from_utf8(&text)?.parse()?, Some(written)),
        None => (Timestamp::ZERO, None),
    })
}

/// One round: the leader moves the horizon, and this node deletes what is below it.
pub(crate) fn delete_history(
    session: &Session,
    keep: Duration,
    oldest_needed: impl Fn(Timestamp) -> anyhow::Result<Option<Timestamp>>,
) -> Result<(), Failure> {
    let (host, system) = (&session.host, &session.host.system);
    let leads = host
        .range(host.ranges.liveness())
        .position
        .lock()
        .leads_up_to
        .is_some();
    let at = system.published();
    if leads {
        let ago = |time: Duration| {
            let nanos = time.as_nanos().try_into().unwrap_or(u64::MAX);
            Timestamp::from_wall(at.wall.saturating_sub(nanos))
        };
        let needed = oldest_needed(at)?.unwrap_or(Timestamp::MAX);
        let new = needed.clamp(ago(keep.saturating_add(LONGEST_HOLD)), ago(keep));
        let (old, version) = horizon(&system.store, at)?;
        if new > old {
            let batch = Batch::default().guard(HORIZON, version);
            session.commit(&batch.put(HORIZON, new.to_string()), session.deadline())?;
        }
    }
    let (below, _) = horizon(&system.store, system.published())?;
    let mut next = (!below.is_zero()).then(|| (Bytes::new(), Timestamp::ZERO));
    while let Some(from) = next.filter(|_| !host.standing.is_leaving() && !host.disk.is_full()) {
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
    Ok(())
}
