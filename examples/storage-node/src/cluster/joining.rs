//! A node with an empty directory finds out whether it founds a cluster or replaces a member.
//!
//! Until then it takes no part in Raft. It may have had a directory before, whose votes and
//! acknowledgements the others still count on. See `replica/leadership.rs` for the rest.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::info;

use crate::host::Host;
use crate::net::Body;
use crate::replica::INPUT;
use crate::storage::{DiskWrite, Membership};

/// How long a majority of empty nodes waits for the rest, one of which may have the data.
const PATIENCE_TICKS: u32 = 20;

const NO_MAJORITY: &str = "the directory is empty, and too few nodes answer to form a cluster";
const FORMING: &str = "the directory is empty, and a new cluster is forming";
const NOT_ALL_ANSWER: &str = "the directory is empty, and rejoining needs every node to answer";
const NO_AGREEMENT: &str = "the directory is empty, and no majority has one cluster's data";

/// Where this node stands in its cluster.
#[derive(Default)]
pub(crate) struct Standing {
    membership: OnceLock<Membership>,
    cluster: OnceLock<u64>,
    /// The highest term of any range. It is raised before a message of that term is sent.
    highest_term: AtomicU64,
    waits_because: Mutex<Option<&'static str>>,
    is_leaving: AtomicBool,
}

impl Standing {
    /// The node's membership, or why it has none.
    pub fn membership(&self) -> Result<Membership, &'static str> {
        let reason = || self.waits_because.lock().unwrap_or(NO_MAJORITY);
        self.membership.get().copied().ok_or_else(reason)
    }

    pub fn set_membership(&self, membership: Membership) {
        self.saw_term(membership.first_term);
        self.learn_cluster(membership.cluster);
        self.membership.get_or_init(|| membership);
    }

    pub fn cluster(&self) -> Option<u64> {
        self.cluster.get().copied()
    }

    pub fn learn_cluster(&self, cluster: Option<u64>) {
        if let Some(id) = cluster
            && self.cluster.set(id).is_ok()
        {
            info!("this is cluster {id:016x}");
        }
    }

    pub fn saw_term(&self, term: u64) {
        self.highest_term.fetch_max(term, Relaxed);
    }

    pub fn leave(&self) {
        self.is_leaving.store(true, Relaxed);
    }

    /// True once the node has been told to stop.
    pub fn is_leaving(&self) -> bool {
        self.is_leaving.load(Relaxed)
    }
}

/// Lets the ranges start, now that `membership` is durable.
pub(crate) fn take_part(host: &Host, membership: Membership) {
    host.standing.set_membership(membership);
    host.scheduler
        .schedule_many(&host.ranges.processors(), INPUT);
}

/// A node's answer to an empty one.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Status {
    /// The asker's. It shows that the answer is younger than the loss of the directory.
    incarnation: u64,
    cluster: Option<u64>,
    highest_term: u64,
}

impl Status {
    pub fn of(host: &Host, incarnation: u64) -> Self {
        Self {
            incarnation,
            cluster: host.standing.cluster(),
            highest_term: host.standing.highest_term.load(Relaxed),
        }
    }

    /// A founder counts as empty until its first election, which takes a majority of founders.
    /// So it never turns away the nodes that it needs.
    fn is_empty(&self) -> bool {
        self.highest_term == 0
    }
}

pub(super) struct Joining {
    /// The latest from each node.
    answers: Vec<Option<Status>>,
    ticks_with_empty_majority: u32,
}

impl Joining {
    pub fn new(nodes: u64) -> Self {
        Self {
            answers: vec![None; nodes as usize],
            ticks_with_empty_majority: 0,
        }
    }

    pub fn hear(&mut self, host: &Host, from: u64, status: Status) {
        if status.incarnation == host.incarnation {
            self.answers[from as usize - 1] = Some(status);
        }
    }

    pub fn ask(&mut self, host: &Host) {
        self.ticks_with_empty_majority += 1;
        let incarnation = host.incarnation;
        for node in host.identity.others() {
            host.send(node, Body::AskStatus { incarnation });
        }
    }

    /// Stores the node's membership if the answers settle it, and says whether they did.
    pub fn try_finish(&mut self, host: &Host) -> bool {
        let membership = match self.decide(host.identity.quorum()) {
            Ok(membership) => membership,
            Err(reason) => {
                if host.standing.waits_because.lock().replace(reason) != Some(reason) {
                    info!("waiting: {reason}");
                }
                return false;
            }
        };
        match membership.cluster {
            Some(_) => info!("rejoining; each range votes once it has caught up"),
            None => info!("founding a cluster"),
        }
        host.disk.push(DiskWrite {
            membership: Some(membership),
            must_sync: true,
            ..DiskWrite::default()
        });
        true
    }

    fn decide(&mut self, quorum: usize) -> Result<Membership, &'static str> {
        #[cfg(test)]
        if crate::simulation::is_planted(crate::simulation::Bug::EmptyNodeVotes) {
            return Ok(Membership::default());
        }
        let answers: Vec<Status> = self.answers.iter().flatten().copied().collect();
        let all_answer = answers.len() + 1 == self.answers.len();
        let all_are_empty = answers.iter().all(Status::is_empty);
        if all_are_empty && answers.len() + 1 >= quorum {
            let may_found = all_answer || self.ticks_with_empty_majority > PATIENCE_TICKS;
            return may_found.then(Membership::default).ok_or(FORMING);
        }
        self.ticks_with_empty_majority = 0;
        if all_are_empty {
            return Err(NO_MAJORITY);
        }
        // A majority is not enough: the one that is missing may be a candidate that holds the old
        // directory's vote, in a term that no other node has seen.
        if !all_answer {
            return Err(NOT_ALL_ANSWER);
        }
        let clusters = || answers.iter().filter_map(|answer| answer.cluster);
        let cluster = clusters().find(|&id| clusters().filter(|&it| it == id).count() >= quorum);
        let highest_term = answers.iter().fold(0, |max, it| it.highest_term.max(max));
        Ok(Membership {
            first_term: highest_term + 1,
            cluster: Some(cluster.ok_or(NO_AGREEMENT)?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the last node decides. The others answer with their cluster and term, or not at all.
    fn decision(
        answers: &[Option<(Option<u64>, u64)>],
        ticks: u32,
    ) -> Result<Membership, &'static str> {
        let status = |(cluster, highest_term)| Status {
            incarnation: 0,
            cluster,
            highest_term,
        };
        let answers = answers.iter().map(|answer| answer.map(status));
        let mut joining = Joining {
            answers: answers.chain([None]).collect(),
            ticks_with_empty_majority: ticks,
        };
        joining.decide(joining.answers.len() / 2 + 1)
    }

    #[test]
    fn empty_nodes_found_a_cluster_only_as_a_majority_that_sees_no_data() {
        let (empty, founder) = (Some((None, 0)), Ok(Membership::default()));
        assert_eq!(decision(&[], 0), founder);
        assert_eq!(decision(&[empty, empty], 0), founder);
        assert_eq!(decision(&[empty, None], 0), Err(FORMING));
        assert_eq!(decision(&[empty, None], 99), founder);
        assert_eq!(decision(&[None, None], 99), Err(NO_MAJORITY));
        assert_eq!(
            decision(&[empty, Some((Some(7), 3))], 99),
            Err(NO_AGREEMENT)
        );
    }

    #[test]
    fn an_empty_node_rejoins_above_the_terms_of_all_the_others() {
        let member = |cluster, term| Some((Some(cluster), term));
        let rejoined = Membership {
            first_term: 6,
            cluster: Some(7),
        };
        assert_eq!(decision(&[member(7, 5), member(7, 3)], 0), Ok(rejoined));
        assert_eq!(decision(&[member(7, 5), None], 99), Err(NOT_ALL_ANSWER));
        assert_eq!(
            decision(&[member(7, 5), member(8, 5)], 0),
            Err(NO_AGREEMENT)
        );
    }
}
