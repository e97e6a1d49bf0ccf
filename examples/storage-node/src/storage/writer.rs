//! Group commit: one thread writes what all the ranges have queued, with one fsync.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use turnwheel::kv::Version;

use super::{DiskWrite, Store};
use crate::host::Host;
use crate::replica::{Input, Outcome, WriteReply};
use crate::{cluster, system};

/// Called on the disk thread before each fsync, so that a test can stall the disk.
pub type FsyncHook = Arc<dyn Fn() + Send + Sync>;

/// The body of the disk thread.
pub(crate) fn write_until_closed(
    host: &Arc<Host>,
    before_fsync: Option<FsyncHook>,
) -> anyhow::Result<()> {
    while host.disk.wait() {
        let batch = Batch::commit(host)?;
        if let Some(hook) = before_fsync.as_ref().filter(|_| batch.must_sync()) {
            hook();
        }
        batch.finish(host)?;
    }
    host.store.sync()
}

/// Writes that can be read, and are not yet durable.
#[must_use]
pub(crate) struct Batch {
    writes: Vec<DiskWrite>,
    bytes: usize,
}

impl Batch {
    /// Takes all that is queued, writes it, and tells those who wait to read it.
    pub fn commit(host: &Arc<Host>) -> anyhow::Result<Self> {
        let mut writes = host.disk.take();
        let bytes = writes.iter().map(DiskWrite::size).sum();
        let mut outcomes = decide_conditions(&host.store, &mut writes)?;
        outcomes.extend(system::decide_guards(&host.system.store, &mut writes)?);
        host.store.commit(&writes, host.clock.floor())?;
        for write in &mut writes {
            let applied = write.mutations.len() + write.snapshot_rows.len();
            host.counters.writes_applied.fetch_add(applied, Relaxed);
            let deleted = write.garbage.len();
            host.counters.versions_deleted.fetch_add(deleted, Relaxed);
            for new_range in std::mem::take(&mut write.new_ranges) {
                host.split_off(write.range, new_range)?;
            }
            match write.range == host.ranges.liveness() {
                true => host.system.publish(write)?,
                false => host.feeds.publish(write)?,
            }
            for request in write.moved.drain(..) {
                // It has passed a mailbox's limits once.
                let range = host.ranges.containing(request.key().unwrap_or_default());
                let _ = range.mailbox.send_control(request);
            }
            for read in write.reads.drain(..) {
                let _ = read.send(());
            }
        }
        for (client, outcome) in outcomes {
            let _ = client.send(outcome);
        }
        Ok(Self { writes, bytes })
    }

    pub fn must_sync(&self) -> bool {
        self.writes.iter().any(|write| write.must_sync)
    }

    /// Syncs if anything needs it, and does what had to wait for that.
    pub fn finish(self, host: &Host) -> anyhow::Result<()> {
        if self.must_sync() {
            host.store.sync()?;
            host.counters.fsyncs.fetch_add(1, Relaxed);
        }
        for write in self.writes {
            // First, so that the range hears of its own disk before any reply to the messages.
            // A control message passes the mailbox's limits, and fails only during shutdown.
            if let Some(ready) = write.ready {
                let _ = host.mailbox(write.range).send_control(Input::Synced(ready));
            }
            for message in write.messages {
                host.send_raft(write.range, message);
            }
            if let Some(membership) = write.membership {
                cluster::take_part(host, membership);
            }
            if let Some(request) = write.promise {
                request.answer(host);
            }
        }
        host.peers.flush();
        host.disk.release(self.bytes);
        Ok(())
    }
}

/// Removes the mutations whose conditions fail, and returns what to tell the waiting clients.
///
/// Every replica decides alike, from the versions below the mutation's own timestamp.
fn decide_conditions(
    store: &Store,
    writes: &mut [DiskWrite],
) -> anyhow::Result<Vec<(WriteReply, Outcome)>> {
    let mut outcomes = Vec::new();
    let mut mutations = writes.iter().flat_map(|write| &write.mutations);
    if mutations.all(|mutation| mutation.condition.is_none()) {
        return Ok(outcomes);
    }
    // What the store does not show yet. A snapshot's rows need no place here: a range applies
    // nothing after a snapshot until that is synced.
    let mut in_this_batch = HashMap::new();
    for write in writes {
        for mut mutation in std::mem::take(&mut write.mutations) {
            let Version { key, timestamp, .. } = &mutation.version;
            let holds = match &mutation.condition {
                None => true,
                Some(condition) => {
                    // A snapshot can leave versions in the store that are ahead of this batch's.
                    let stored = store.users.last(key, timestamp.prev())?;
                    let stored = stored.map(|it| (it.timestamp, it.value.is_some()));
                    let latest = stored.max(in_this_batch.get(key).copied());
                    condition.holds(latest.and_then(|(at, exists)| exists.then_some(at)))
                }
            };
            let outcome = match holds {
                true => Outcome::Written(*timestamp),
                false => Outcome::ConditionFailed,
            };
            outcomes.extend(mutation.client.take().zip(Some(outcome)));
            if holds {
                let exists = mutation.version.value.is_some();
                in_this_batch.insert(key.clone(), (*timestamp, exists));
                write.mutations.push(mutation);
            }
        }
    }
    Ok(outcomes)
}
