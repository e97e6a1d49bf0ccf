//! Who may vote and who should lead: elections, rejoining, and moving a leader.
//!
//! A node that lost its directory rejoins in a term above all that there were. That voids its old
//! votes and acknowledgements, and makes the others elect a leader without it. An entry of that
//! leader's comes after all that was ever committed, so a replica that has one may vote.

use raft::eraftpb::{Message, MessageType};
use raft::{INVALID_ID, Progress, ProgressState};
use turnwheel::Context;

use super::{ELECTION_TICKS, Group};

/// A leader takes no writes while its successor catches up, so that must not be far behind.
const MAX_SUCCESSOR_LAG: u64 = 256;
/// A founder's first requests for votes may reach nodes that are not yet founders.
const FIRST_ELECTION_TICKS: usize = 3;

impl Group {
    /// Begins to take part in Raft, if the node has become a member.
    pub(super) fn try_start(&mut self) {
        let Ok(membership) = self.host.standing.membership() else {
            return;
        };
        self.first_term = Some(membership.first_term);
        if self.node.raft.term < membership.first_term {
            let raft = &mut self.node.raft;
            raft.become_follower(membership.first_term, INVALID_ID);
        }
        if !self.may_vote() {
            self.announce_first_term();
        } else if self.host.identity.nodes == 1 || self.should_lead_first() {
            let _ = self.node.campaign();
        }
    }

    pub(super) fn may_vote(&self) -> bool {
        let last_term = || self.node.raft.raft_log.last_term();
        self.first_term
            .is_some_and(|first| first == 0 || last_term() >= first)
    }

    /// A new cluster deals its leaders out evenly, and a split leaves both halves to the leader.
    /// Neither need wait for a timeout.
    fn should_lead_first(&self) -> bool {
        let term = self.node.raft.term;
        self.inherited_term == Some(term)
            || (term == 0 && self.host.identity.should_lead(self.range))
    }

    /// Advances Raft's timers by one tick.
    pub(super) fn tick_raft(&mut self) {
        if !self.may_vote() {
            self.node.raft.election_elapsed += 1;
            if self.node.raft.election_elapsed >= ELECTION_TICKS {
                self.announce_first_term();
            }
            return;
        }
        if self.should_lead_first() && self.node.raft.election_elapsed >= FIRST_ELECTION_TICKS {
            self.node.raft.election_elapsed = 0;
            let _ = self.node.campaign();
        }
        // Raft's own choice is not seeded, so a simulation could not repeat it.
        let raft = &mut self.node.raft;
        if raft.election_elapsed == 0 {
            self.election_timeout = self.random.usize(ELECTION_TICKS..2 * ELECTION_TICKS);
        }
        raft.set_randomized_election_timeout(self.election_timeout);
        self.node.tick();
    }

    /// The others may be asleep, sure that this replica has the whole log.
    fn announce_first_term(&mut self) {
        let raft = &mut self.node.raft;
        raft.election_elapsed = 0;
        for to in self.host.identity.others() {
            let message = Message {
                msg_type: MessageType::MsgAppendResponse,
                from: raft.id,
                to,
                term: raft.term,
                ..Message::default()
            };
            raft.msgs.push(message);
        }
    }

    /// Whether to drop a message about votes or leaders before Raft sees it.
    pub(super) fn refuses(&self, message: &Message) -> bool {
        use MessageType::*;
        match message.msg_type {
            MsgRequestPreVote | MsgRequestVote => !self.may_vote(),
            MsgTimeoutNow => !self.may_vote() || self.host.standing.is_leaving(),
            // A follower would forward it, and panic over its term.
            MsgTransferLeader => {
                message.term != self.node.raft.term || !self.can_succeed(message.from)
            }
            _ => false,
        }
    }

    /// Called when a follower's higher term has deposed this leader. If that follower is
    /// rejoining, there is no other leader, and no timeout to wait for.
    pub(super) fn stand_again(&mut self, follower_may_vote: bool) {
        let msg_type = match follower_may_vote {
            true => MessageType::MsgHup,
            false => MessageType::MsgTimeoutNow,
        };
        let _ = self.node.raft.step(Message {
            msg_type,
            ..Message::default()
        });
    }

    /// A leader on a node that is leaving hands over. Elsewhere, a follower asks to lead.
    pub(super) fn move_leader(&mut self, cx: &Context<'_>) {
        let (raft, is_leaving) = (&self.node.raft, self.host.standing.is_leaving());
        if !is_leaving && !self.is_leader() {
            self.node.transfer_leader(self.host.identity.id);
        } else if is_leaving && self.is_leader() && raft.lead_transferee.is_none() {
            let matched = |node| raft.prs().get(node).map(|progress| progress.matched);
            let others = self.host.identity.others();
            let live = others.filter(|&node| self.host.liveness.is_alive(node));
            // Ties go by chance, which spreads the ranges.
            let successor = live.max_by_key(|&node| (matched(node), self.random.u32(..)));
            if let Some(successor) = successor {
                self.node.transfer_leader(successor);
                self.set_asleep(false, cx);
            }
        }
    }

    fn can_succeed(&self, node: u64) -> bool {
        let raft = &self.node.raft;
        let is_close_behind = |progress: &Progress| {
            let lag = raft.raft_log.last_index() - progress.matched;
            lag == 0 || (lag <= MAX_SUCCESSOR_LAG && progress.state == ProgressState::Replicate)
        };
        self.is_leader() && raft.prs().get(node).is_some_and(is_close_behind)
    }
}
