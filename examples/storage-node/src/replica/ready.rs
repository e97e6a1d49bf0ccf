//! Passes on what Raft produced: messages to send, entries to store and commands to apply.

use std::sync::atomic::Ordering::Relaxed;

use raft::eraftpb::{Entry, Message, MessageType, Snapshot};
use raft::{ProgressState, Ready};
use tracing::info;
use turnwheel::kv::{Timestamp, Version};

use super::command::{Action, Command, Write};
use super::{Group, Outcome};
use crate::host::fatal;
use crate::net::RaftMessage;
use crate::storage::{Applied, DiskWrite, Mutation, Split};
use crate::system;

/// The most log entries that one run deletes.
const MAX_TRUNCATION: u64 = 1024;

/// Whether messages of this kind fill a follower's disk queue, or vouch for what is on its disk.
///
/// The others never wait for the disk, which is why a stalled one delays no heartbeat.
pub(super) fn needs_disk(kind: MessageType) -> bool {
    use MessageType::*;
    !matches!(
        kind,
        MsgHeartbeat | MsgHeartbeatResponse | MsgReadIndex | MsgReadIndexResp
    )
}

impl Group {
    pub(super) fn handle_ready(&mut self) {
        let mut ready = self.node.ready();
        let mut write = DiskWrite::new(self.range);
        let log = self.node.store();
        let before = (log.unapplied_bytes(), log.stored_entries());
        if ready.hs().is_some() || ready.ss().is_some() {
            self.publish_role();
        }
        if self.is_leader() {
            self.replicated = self.replicated.max(self.needed_by_nobody());
        }
        self.route_messages(&mut ready, &mut write);
        self.store_log(&mut ready, &mut write);

        let committed = ready.take_committed_entries();
        for entry in &committed {
            self.apply(entry, &mut write);
        }
        let log = self.node.mut_store();
        if let Some(last) = committed.last() {
            log.applied_to(last.index);
            let limit = log.state.truncated_index + MAX_TRUNCATION;
            write.truncated = log.truncate_to(self.replicated.min(last.index).min(limit));
            write.state = Some(log.state);
        }
        let (applied, counters) = (log.applied(), &self.host.counters);
        self.host.standing.learn_cluster(applied.cluster);
        for (gauge, now, before) in [
            (&counters.unapplied_bytes, log.unapplied_bytes(), before.0),
            (&counters.log_entries, log.stored_entries(), before.1),
        ] {
            gauge.fetch_add(now.wrapping_sub(before), Relaxed);
        }

        for state in ready.read_states() {
            self.requests.read_confirmed(state);
        }
        // Reads queue behind the versions that they must see.
        write.reads = self.requests.take_reads_up_to(applied.index);

        let number = ready.number();
        write.must_sync = ready.must_sync();
        if write.must_sync || !write.messages.is_empty() {
            write.ready = Some(number);
            self.unsynced = Some(number);
        }
        self.host.disk.push(write);
        self.node.advance_append_async(ready);
        if self.unsynced.is_none() {
            self.node.on_persist_ready(number);
        }
        // Not `advance_apply_to`, which refuses a snapshot that is not yet synced.
        self.node.raft.raft_log.applied = applied.index;
    }

    /// A node that is down does not hold the log: it gets a snapshot when it returns.
    fn needed_by_nobody(&self) -> u64 {
        let raft = &self.node.raft;
        let waiting = raft.prs().iter().filter(|&(&node, progress)| {
            self.host.liveness.is_alive(node) || progress.state == ProgressState::Snapshot
        });
        let needs = waiting.map(|(_, progress)| progress.matched.max(progress.pending_snapshot));
        needs.fold(raft.raft_log.committed, u64::min)
    }

    fn route_messages(&mut self, ready: &mut Ready, write: &mut DiskWrite) {
        // A leader may replicate entries while it is still writing them itself.
        for message in ready.take_messages() {
            if message.msg_type == MessageType::MsgSnapshot {
                self.ticks_since_pull = 0;
            }
            self.host.send_raft(self.range, self.wrap(message));
        }
        let must_wait = ready.must_sync() || self.unsynced.is_some();
        for message in ready.take_persisted_messages() {
            if must_wait && needs_disk(message.msg_type) {
                write.messages.push(self.wrap(message));
            } else {
                self.host.send_raft(self.range, self.wrap(message));
            }
        }
    }

    fn store_log(&mut self, ready: &mut Ready, write: &mut DiskWrite) {
        if !ready.snapshot().is_empty() {
            self.restore(ready.snapshot(), write);
        }
        write.entries = ready.take_entries();
        let log = self.node.mut_store();
        let last_before = log.last();
        for entry in &write.entries {
            log.append(entry.clone());
        }
        if log.last() < last_before {
            write.overruled = log.last() + 1..last_before + 1;
        }
        if let Some(new) = ready.hs()
            && (new.term, new.vote) != (log.state.term, log.state.vote)
        {
            (log.state.term, log.state.vote) = (new.term, new.vote);
            write.state = Some(log.state);
        }
    }

    /// The snapshot's versions are ahead of this in the disk's queue.
    fn restore(&mut self, snapshot: &Snapshot, write: &mut DiskWrite) {
        let applied: Applied = postcard::from_bytes(&snapshot.data).expect("we encoded it");
        let log = self.node.mut_store();
        let missed = log.applied().closed.next()..=applied.closed;
        write.overruled = log.restore(applied);
        write.state = Some(log.state);
        write.ends_snapshot = true;
        self.requests.give_up_sent_writes();
        for split in std::mem::take(&mut self.fetched_splits) {
            if missed.contains(&split.timestamp) {
                self.split(split, None, write);
            }
        }
        self.note_write(applied.closed);
        self.host.counters.snapshots.fetch_add(1, Relaxed);
        info!(range = self.range, index = applied.index, "took a snapshot");
    }

    fn apply(&mut self, entry: &Entry, write: &mut DiskWrite) {
        if entry.data.is_empty() {
            // A new leader's first entry.
            return;
        }
        let Command { wall, action } = postcard::from_bytes(&entry.data)
            .unwrap_or_else(|error| fatal(format!("a log entry of range {}: {error}", self.range)));
        // Timestamps rise along the log, alike on every node. So applying a command also closes
        // its timestamp: no write will ever appear at or below it, whoever leads.
        let applied = &mut self.node.mut_store().state.applied;
        let timestamp = Timestamp::from_wall(wall).max(applied.closed.next());
        applied.closed = timestamp;

        match action {
            Action::Noop => {}
            Action::Announce { node, incarnation } => {
                applied.cluster.get_or_insert(incarnation);
                self.host.liveness.heard_from(node);
            }
            Action::Write(command) if self.range == self.host.ranges.liveness() => {
                let client = self.requests.take_client(command.request);
                let batch = command.value.unwrap_or_default();
                (write.system.batches).push(system::stamp(batch, &mut applied.closed, client));
            }
            // Its client has been passed on to the range that has the key now.
            Action::Write(command) if !self.holds(&command.key) => {}
            Action::Write(Write {
                request,
                key,
                new_range: Some(range),
                ..
            }) => {
                let client = self.requests.take_client(request);
                if key != self.shared.start {
                    info!(range = self.range, new_range = range, "split");
                    let term = entry.term;
                    self.split(
                        Split {
                            key,
                            range,
                            term,
                            timestamp,
                        },
                        client,
                        write,
                    );
                } else if let Some(client) = client {
                    let _ = client.send(Outcome::Written(timestamp));
                }
            }
            Action::Write(command) => {
                self.note_write(timestamp);
                let mut client = self.requests.take_client(command.request);
                if let Some(client) = client.take_if(|_| command.condition.is_none()) {
                    let _ = client.send(Outcome::Written(timestamp));
                }
                let version = Version {
                    key: command.key,
                    timestamp,
                    value: command.value,
                    provisional: false,
                };
                write.mutations.push(Mutation {
                    version,
                    condition: command.condition,
                    client,
                });
            }
        }
    }

    fn note_write(&self, timestamp: Timestamp) {
        if let Some(feed) = &self.shared.feed {
            feed.note_write(timestamp);
        }
    }

    fn wrap(&self, message: Message) -> RaftMessage {
        RaftMessage {
            replicated: self.replicated,
            committed: self.node.raft.raft_log.committed,
            leader_sleeps: self.asleep && message.msg_type == MessageType::MsgHeartbeat,
            sender_may_vote: self.may_vote(),
            message,
        }
    }

    /// Tells the rest of the node of a new term or role, before any message tells another node.
    fn publish_role(&mut self) {
        let now = self.position();
        *self.shared.position.lock() = now;
        self.shared.leader.store(self.node.raft.leader_id, Relaxed);
        self.host.standing.saw_term(now.term);
        let (counters, leads) = (&self.host.counters, self.is_leader());
        if leads && !self.counted_as_leader {
            info!(range = self.range, term = now.term, "won an election");
            counters.elections_won.fetch_add(1, Relaxed);
            counters.led_ranges.fetch_add(1, Relaxed);
        } else if !leads && self.counted_as_leader {
            info!(range = self.range, term = now.term, "no longer leads");
            counters.led_ranges.fetch_sub(1, Relaxed);
        }
        self.counted_as_leader = leads;
    }
}
