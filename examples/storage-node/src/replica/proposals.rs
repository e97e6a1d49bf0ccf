//! Gets writes into the leader's log, once each, and has reads confirmed.
//!
//! A write is proposed for one term, whose leader remembers what it has taken. It is proposed for
//! a later term only after an entry of that term is applied. By then it has either been applied or
//! never will be.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use turnwheel::kv::Clock;

use super::Group;
use super::command::{Action, Command, RequestId};
use super::requests::Leader;
use crate::net::{Body, RangeMessage};
use crate::storage::encode;

/// An action on its way to the leader of `term`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Proposal {
    term: u64,
    /// The sender is done with its writes below this sequence number.
    oldest: u64,
    pub action: Action,
}

/// The writes of other nodes that a leader has put in its log.
#[derive(Default)]
pub(super) struct Taken {
    term: u64,
    /// One for each start of a node during the term.
    senders: Vec<Sender>,
}

struct Sender {
    incarnation: u64,
    oldest: u64,
    sequences: BTreeSet<u64>,
}

impl Taken {
    /// Notes a write, and says whether it is new.
    fn insert(&mut self, term: u64, oldest: u64, id: RequestId) -> bool {
        if self.term != term {
            (self.term, self.senders) = (term, Vec::new());
        }
        let mut incarnations = self.senders.iter().map(|sender| sender.incarnation);
        let position = incarnations.position(|it| it == id.incarnation);
        let position = position.unwrap_or_else(|| {
            self.senders.push(Sender {
                incarnation: id.incarnation,
                oldest,
                sequences: BTreeSet::new(),
            });
            self.senders.len() - 1
        });
        let sender = &mut self.senders[position];
        sender.oldest = sender.oldest.max(oldest);
        while sender
            .sequences
            .first()
            .is_some_and(|&it| it < sender.oldest)
        {
            sender.sequences.pop_first();
        }
        id.sequence >= sender.oldest && sender.sequences.insert(id.sequence)
    }
}

impl Group {
    /// Hands the requests that are due to the leader.
    pub(super) fn submit(&mut self) {
        let raft = &self.node.raft;
        if self.requests.is_empty()
            || raft.leader_id == raft::INVALID_ID
            || !raft.apply_to_current_term()
        {
            return;
        }
        let leader = Leader {
            term: raft.term,
            is_local: self.is_leader(),
        };
        while let Some(write) = self.requests.due_write(leader) {
            let id = write.request;
            if !self.propose(Action::Write(write)) {
                break;
            }
            self.requests.write_sent(id, leader.term);
        }
        while let Some(id) = self.requests.take_due_read(leader) {
            let context = self.unique_read_context(&encode(&id));
            self.node.read_index(context);
        }
    }

    /// False if there is no room for it now, in the log or in the queue to the leader.
    pub(super) fn propose(&mut self, action: Action) -> bool {
        if self.is_leader() {
            return self.append(action);
        }
        let proposal = RangeMessage::Propose(Proposal {
            term: self.node.raft.term,
            oldest: self.requests.oldest_write(),
            action,
        });
        let leader = self.node.raft.leader_id;
        self.host.send(leader, Body::Range(self.range, proposal))
    }

    /// What is dropped here is sent again.
    pub(super) fn take_proposal(&mut self, proposal: Proposal) {
        let (raft, term) = (&self.node.raft, proposal.term);
        let can_append = self.is_leader() && raft.term == term && raft.lead_transferee.is_none();
        if !can_append || self.host.is_overloaded() {
            return;
        }
        let is_new = match &proposal.action {
            Action::Write(write) => self.taken.insert(term, proposal.oldest, write.request),
            Action::Noop | Action::Announce { .. } => true,
        };
        if is_new {
            self.append(proposal.action);
        }
    }

    fn append(&mut self, action: Action) -> bool {
        if self.node.raft.lead_transferee.is_some() {
            return false;
        }
        // A promise to close a timestamp either sees this entry, or is seen by the clock.
        let mut position = self.shared.position.lock();
        let wall = self.host.clock.now().wall;
        let command = encode(&Command { wall, action });
        let appended = self.node.propose(Vec::new(), command);
        *position = self.position();
        appended.is_ok()
    }

    /// Raft matches the replies to a heartbeat with the reads by their context alone. If a context
    /// came twice, through a retry or a repeated message, a late reply to the first would confirm
    /// every read that is queued before the second. So each gets a new number at every replica.
    pub(super) fn unique_read_context(&mut self, context: &[u8]) -> Vec<u8> {
        #[cfg(test)]
        if crate::simulation::is_planted(crate::simulation::Bug::ReusedReadContext) {
            return context.to_vec();
        }
        self.read_contexts += 1;
        [context, &self.read_contexts.to_be_bytes()].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leader_takes_a_write_once_even_after_it_has_forgotten_it() {
        let id = |incarnation, sequence| RequestId {
            incarnation,
            sequence,
        };
        let mut taken = Taken::default();
        assert!(taken.insert(1, 0, id(7, 1)) && taken.insert(1, 0, id(7, 0)));
        assert!(!taken.insert(1, 0, id(7, 1)));
        assert!(taken.insert(1, 0, id(8, 1)));
        assert!(taken.insert(1, 2, id(7, 2)));
        assert_eq!(taken.senders[0].sequences.len(), 1);
        assert!(!taken.insert(1, 0, id(7, 1)));
        assert!(taken.insert(2, 2, id(7, 2)));
    }
}
