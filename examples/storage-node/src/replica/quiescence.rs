//! Idle groups sleep: no ticks, so no heartbeats, no election timeouts and no runs.
//!
//! An idle leader says so in a last heartbeat. A follower that misses it times out and asks for
//! votes, which wakes the leader, so it only costs some messages when the two disagree.

use std::sync::atomic::Ordering::Relaxed;

use raft::eraftpb::MessageType;
use turnwheel::Context;

use super::Group;

impl Group {
    pub(super) fn set_asleep(&mut self, asleep: bool, cx: &Context<'_>) {
        if self.asleep == asleep {
            return;
        }
        self.asleep = asleep;
        // This fails only during shutdown.
        let _ = cx.handle().set_ticks(cx.id(), !asleep);
        if asleep {
            self.host.counters.awake_ranges.fetch_sub(1, Relaxed);
            self.node.raft.maybe_free_inflight_buffers();
            self.node.mut_store().release_memory();
            self.requests.release_memory();
        } else {
            self.host.counters.awake_ranges.fetch_add(1, Relaxed);
        }
    }

    /// True if nobody waits here, and every live node has the whole log.
    pub(super) fn is_idle_leader(&self) -> bool {
        let raft = &self.node.raft;
        let last = raft.raft_log.last_index();
        let mut nodes = raft.prs().iter();
        self.is_leader()
            && self.is_idle_at(last)
            && raft.pending_read_count() == 0
            && raft.lead_transferee.is_none()
            && nodes.all(|(&id, node)| node.matched == last || !self.host.liveness.is_alive(id))
    }

    pub(super) fn put_group_to_sleep(&mut self, cx: &Context<'_>) {
        self.set_asleep(true, cx);
        // The heartbeats of a sleeping leader go out marked.
        self.node.ping();
    }

    /// Called after each message. `sleep_at` is the term and commit index of a marked heartbeat.
    pub(super) fn sleep_or_wake_after(
        &mut self,
        kind: MessageType,
        sleep_at: Option<(u64, u64)>,
        cx: &Context<'_>,
    ) {
        use MessageType::{MsgAppendResponse, MsgHeartbeatResponse};

        if let Some((term, commit)) = sleep_at
            && self.may_vote()
            && term == self.node.raft.term
            && self.is_idle_at(commit)
        {
            // The leader expects no reply.
            let outgoing = &mut self.node.raft.msgs;
            outgoing.pop_if(|reply| reply.get_msg_type() == MsgHeartbeatResponse);
            self.set_asleep(true, cx);
        } else if matches!(kind, MsgAppendResponse | MsgHeartbeatResponse) && self.is_leader() {
            self.wake_if_needed(cx);
        } else {
            self.set_asleep(false, cx);
        }
    }

    /// Wakes a follower whose leader is gone, or a leader with a live follower that is behind.
    pub(super) fn wake_if_needed(&mut self, cx: &Context<'_>) {
        let may_sleep = if self.is_leader() {
            self.asleep && self.is_idle_leader()
        } else {
            self.host.liveness.is_alive(self.node.raft.leader_id)
        };
        if !may_sleep {
            self.set_asleep(false, cx);
        }
    }

    fn is_idle_at(&self, index: u64) -> bool {
        let log = &self.node.raft.raft_log;
        !self.is_liveness_range()
            && self.requests.is_empty()
            && self.download.is_none()
            && (log.committed, log.last_index()) == (index, index)
    }
}
