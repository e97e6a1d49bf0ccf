//! Catches up a follower whose entries the leader has dropped.
//!
//! Versions never change, so a snapshot is the range's versions up to a timestamp, and the follower
//! lacks only those above its own. It holds Raft's message back, pulls them a piece at a time
//! straight into its store, and then lets Raft have the message. The sender keeps no state, and a
//! download that breaks off leaves only committed versions behind.
//!
//! The splits that it missed come first, in the same way. The versions then cover all the keys that
//! it had before those, so that the new ranges begin whole.
//!
//! The sender may have deleted a version that the follower's log goes on from. So it also sends the
//! versions above the snapshot, and its horizon. Whatever the follower's conditional writes then
//! decide for lack of a version is replaced at or below that horizon, where nobody reads.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use bytes::Bytes;
use raft::eraftpb::Message;
use raft::{ProgressState, SnapshotStatus};
use serde::{Deserialize, Serialize};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};
use tracing::{info, warn};
use turnwheel::kv::{Span, Timestamp};
use turnwheel::{Context, Events};

use super::{BATCH_BYTES, Group, INPUT};
use crate::host::{Host, fatal};
use crate::net::{Body, RangeMessage};
use crate::ranges::RangeId;
use crate::storage::{
    Applied, DiskWrite, Row, Split, StoredTimestamp, split_keys, stored_span, stored_system_span,
};

const REPEAT_PULL_TICKS: u32 = 5;
/// A follower gives its turn to another range after this long without a piece.
const GIVE_UP_TICKS: u32 = 40;
/// A leader makes its offer again after this long without a pull.
const REPEAT_OFFER_TICKS: u32 = 20;

/// Asks a replica that has got to `up_to` for its first stored rows in `keys` that are `above`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pull {
    pub keys: Range<Bytes>,
    #[serde(with = "StoredTimestamp")]
    above: Timestamp,
    #[serde(with = "StoredTimestamp")]
    up_to: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Piece {
    answers: Pull,
    pub rows: Vec<Row>,
    /// Where the next piece begins. `None` after the last.
    resume: Option<Bytes>,
    #[serde(with = "StoredTimestamp")]
    horizon: Timestamp,
}

pub(super) struct Download {
    /// The newest leader's `MsgSnapshot`, and the closed timestamp of its snapshot.
    offer: (Message, Timestamp),
    next: Pull,
    /// Whether `next` asks for splits, and those that have come.
    pulls_splits: bool,
    splits: Vec<Split>,
    turn: Turn,
    silent_ticks: u32,
}

/// Only a few of a node's ranges download at once, which bounds the pieces in memory.
enum Turn {
    Waiting(Pin<Box<dyn Future<Output = Result<OwnedSemaphorePermit, AcquireError>> + Send>>),
    Held { _permit: OwnedSemaphorePermit },
}

impl Group {
    pub(super) fn take_offer(&mut self, mut message: Message) {
        let Ok(applied) = postcard::from_bytes::<Applied>(&message.get_snapshot().data) else {
            return;
        };
        message.set_snapshot(self.node.store().snapshot_at(applied));
        let above = self.node.store().applied().closed;
        if applied.closed <= above {
            let _ = self.node.step(message);
        } else if let Some(download) = &mut self.download {
            if message.term > download.offer.0.term {
                download.offer = (message, applied.closed);
            }
        } else if message.term >= self.node.raft.term {
            info!(
                range = self.range,
                from = message.from,
                "fetching a snapshot"
            );
            let turn = match self.is_liveness_range() {
                // The node hears of no other until this is done, so it waits behind no range.
                true => Arc::new(Semaphore::new(1)).acquire_owned(),
                false => Arc::clone(&self.host.downloads).acquire_owned(),
            };
            self.download = Some(Box::new(Download {
                offer: (message, applied.closed),
                next: self.first_pull(above, applied.closed),
                pulls_splits: !self.is_liveness_range(),
                splits: Vec::new(),
                turn: Turn::Waiting(Box::pin(turn)),
                silent_ticks: 0,
            }));
        }
    }

    fn first_pull(&self, above: Timestamp, up_to: Timestamp) -> Pull {
        let keys = match self.is_liveness_range() {
            true => stored_system_span(),
            false => split_keys(self.range, above),
        };
        Pull { keys, above, up_to }
    }

    pub(super) fn start_download(&mut self, cx: &Context<'_>) {
        if let Some(download) = &mut self.download
            && let Turn::Waiting(turn) = &mut download.turn
            && let waker = cx.handle().waker(cx.id(), INPUT)
            && let Poll::Ready(Ok(permit)) =
                turn.as_mut().poll(&mut task::Context::from_waker(&waker))
        {
            download.turn = Turn::Held { _permit: permit };
            self.pull();
        }
    }

    fn pull(&self) {
        if let Some(download) = self.download.as_ref().filter(|_| !self.host.disk.is_full()) {
            let pull = RangeMessage::Pull(download.next.clone());
            let source = download.offer.0.from;
            self.host.send(source, Body::Range(self.range, pull));
        }
    }

    pub(super) fn take_piece(&mut self, piece: Piece) {
        let Some(mut download) = self.download.take_if(|it| it.next == piece.answers) else {
            return;
        };
        if download.pulls_splits {
            let splits = piece.rows.iter().map(|row| postcard::from_bytes(&row.1));
            let splits = splits.map(|it| it.unwrap_or_else(|error| fatal(error)));
            let is_offered = |split: &Split| split.timestamp <= download.next.up_to;
            download.splits.extend(splits.filter(is_offered));
        } else {
            if !self.is_liveness_range() {
                self.host.store.horizon.give_up_below(piece.horizon);
            }
            self.host.disk.push(DiskWrite {
                snapshot_rows: piece.rows,
                ..DiskWrite::new(self.range)
            });
        }
        let (complete, offered) = (download.next.up_to, download.offer.1);
        match piece.resume {
            Some(key) => download.next.keys.start = key,
            None if download.pulls_splits => {
                let span = Span::new(self.shared.start.clone(), self.end.clone());
                download.next.keys = stored_span(&span.expect("a range has keys"));
                download.pulls_splits = false;
            }
            // A new leader has offered a later snapshot meanwhile.
            None if complete < offered => {
                download.next = self.first_pull(complete, offered);
                download.pulls_splits = !self.is_liveness_range();
            }
            None => {
                self.fetched_splits = download.splits;
                let _ = self.node.step(download.offer.0);
                return;
            }
        }
        download.silent_ticks = 0;
        self.download = Some(download);
        self.pull();
    }

    pub(super) fn serve_pull(&mut self, to: u64, pull: Pull, cx: &Context<'_>) {
        self.ticks_since_pull = 0;
        let (host, range) = (Arc::clone(&self.host), self.range);
        let job = move |_: &_| send_piece(&host, range, to, pull);
        // If the lane is full, the follower asks again.
        let _ = cx.handle().spawn_blocking(cx.id(), Events::empty(), job);
    }

    pub(super) fn tick_snapshots(&mut self) {
        if let Some(download) = &mut self.download
            && let Turn::Held { .. } = download.turn
        {
            download.silent_ticks += u32::from(!self.host.disk.is_full());
            if download.silent_ticks >= GIVE_UP_TICKS {
                warn!(range = self.range, "a snapshot's sender has gone silent");
                self.download = None;
            } else if download.silent_ticks % REPEAT_PULL_TICKS == 0 && download.silent_ticks > 0 {
                self.pull();
            }
        }
        self.ticks_since_pull += 1;
        if self.ticks_since_pull >= REPEAT_OFFER_TICKS && self.is_leader() {
            self.ticks_since_pull = 0;
            for node in self.host.identity.others() {
                let state = self.node.raft.prs().get(node).map(|it| it.state);
                if state == Some(ProgressState::Snapshot) {
                    self.node.report_snapshot(node, SnapshotStatus::Failure);
                }
            }
        }
    }
}

fn send_piece(host: &Host, range: RangeId, to: u64, pull: Pull) {
    // What the range has applied may still be in the disk's queue.
    let published = match &host.range(range).feed {
        Some(feed) => feed.progress().applied.closed,
        None => host.system.published(),
    };
    if published < pull.up_to {
        return;
    }
    let keys = &pull.keys.start[..]..&pull.keys.end[..];
    let wanted = |timestamp| pull.above < timestamp;
    let read = host.store.snapshot_piece(keys, wanted, BATCH_BYTES);
    let (rows, resume) = read.unwrap_or_else(|error| fatal(error));
    let piece = RangeMessage::Piece(Piece {
        answers: pull,
        rows,
        resume,
        horizon: host.store.horizon.complete(),
    });
    host.send(to, Body::Range(range, piece));
    host.peers.flush();
}
