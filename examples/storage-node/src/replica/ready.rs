//! Passes on what Raft produced: messages to send, entries to store and commands to apply.

use std::sync::atomic::Ordering::Relaxed;

use raft::eraftpb::{Entry, Message, MessageType};
use turnwheel::kv::{Timestamp, Version};

use super::Group;
use super::command::{Action, Command};
use crate::host::fatal;
use crate::storage::DiskWrite;
use crate::transport::Envelope;

/// The most log entries that one run deletes.
const MAX_TRUNCATION: u64 = 1024;

/// Whether messages of this kind fill a follower's disk queue, or vouch for what is on its disk.
///
/// The others never wait for the disk, which is why a stalled one delays no heartbeat.
pub(super) fn needs_disk(kind: MessageType) -> bool {
    use MessageType::*;
    !matches!(
        kind,
        MsgHeartbeat | MsgHeartbeatResponse | MsgPropose | MsgReadIndex | MsgReadIndexResp
    )
}

impl Group {
    pub(super) fn handle_ready(&mut self) {
        let mut ready = self.node.ready();
        let mut write = DiskWrite::new(self.range);
        let unapplied_before = self.node.store().unapplied_bytes();
        if ready.ss().is_some() {
            self.count_leader();
        }
        if self.is_leader() {
            let matched = self.node.raft.prs().iter().map(|(_, node)| node.matched);
            let committed = self.node.raft.raft_log.committed;
            self.replicated = self.replicated.max(matched.fold(committed, u64::min));
        }

        // A leader may replicate entries while it is still writing them itself.
        for message in ready.take_messages() {
            self.host.peers.send(&self.envelope(message));
        }
        let must_wait = ready.must_sync() || self.unsynced.is_some();
        for message in ready.take_persisted_messages() {
            if must_wait && needs_disk(message.get_msg_type()) {
                write.messages.push(self.envelope(message));
            } else {
                self.host.peers.send(&self.envelope(message));
            }
        }

        write.entries = ready.take_entries();
        let log = self.node.mut_store();
        let last_before = log.last();
        for entry in &write.entries {
            log.append(entry.clone());
        }
        write.overruled = log.last() + 1..last_before + 1;
        if let Some(new) = ready.hs()
            && (new.term, new.vote) != (log.state.term, log.state.vote)
        {
            (log.state.term, log.state.vote) = (new.term, new.vote);
            write.state = Some(log.state);
        }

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
        let applied = log.state.applied;
        let unapplied = &self.host.counters.unapplied_bytes;
        unapplied.fetch_add(log.unapplied_bytes(), Relaxed);
        unapplied.fetch_sub(unapplied_before, Relaxed);

        for state in ready.read_states() {
            self.requests.read_confirmed(state);
        }
        // Reads queue behind the versions that they must see.
        write.reads = self.requests.take_reads_up_to(applied);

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
        self.node.advance_apply_to(applied);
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
        let closed = &mut self.node.mut_store().state.closed;
        let timestamp = Timestamp::from_wall(wall).max(closed.next());
        *closed = timestamp;
        write.closed = Some(timestamp);

        match action {
            Action::Noop { node } if self.is_liveness_range() => {
                self.host.liveness.heard_from(node);
            }
            Action::Write {
                request,
                term,
                key,
                value,
            } if term == entry.term => {
                self.requests.write_applied(request, timestamp);
                write.versions.push(Version {
                    key,
                    timestamp,
                    value,
                    provisional: false,
                });
            }
            Action::Noop { .. } | Action::Write { .. } => {}
        }
    }

    fn envelope(&self, message: Message) -> Envelope {
        Envelope {
            range: self.range,
            replicated: self.replicated,
            leader_sleeps: self.asleep && message.get_msg_type() == MessageType::MsgHeartbeat,
            message,
        }
    }

    fn count_leader(&mut self) {
        let (counters, leads) = (&self.host.counters, self.is_leader());
        if leads && !self.counted_as_leader {
            counters.elections_won.fetch_add(1, Relaxed);
            counters.led_ranges.fetch_add(1, Relaxed);
        } else if !leads && self.counted_as_leader {
            counters.led_ranges.fetch_sub(1, Relaxed);
        }
        self.counted_as_leader = leads;
    }
}
